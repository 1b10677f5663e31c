//! A sandbox that was given the remote endpoint's key may reach that endpoint and no other. All sandboxes share one
//! NetworkPolicy, so it stays as it is while any such sandbox lives.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Container, EnvFromSource, Pod};
use serde_json::json;

use super::{options::Options, setup::Install};
use crate::{
    api::{self, PROFILE_NAMESPACE, Sandbox, SandboxTemplate},
    apply::{
        plan::{Plan, Step},
        write::Write,
    },
    finding::{Finding, Reason},
    id::Id,
    k8s::{
        kinds,
        meta::{Meta, controller_of},
        object::Object,
        pod::PodFacts,
        readiness::Readiness,
        source::Source,
        typed::Typed,
        view::View,
        wait::Wait,
    },
    ownership::{installation::Installation, judge::judge},
    profile::remote::{self, Endpoint},
};

const CONTAINERS: &str = "/spec/podTemplate/spec/containers";

/// Refuses a plan that would let a sandbox in use take the key elsewhere. Warm ones are first replaced by ones with no key.
pub(super) async fn guard(install: &Install, options: &Options, live: &Installation, mut plan: Plan) -> Result<Plan> {
    let changes_profile = |step: &Step| matches!(step, Step::Write(writes) if writes.iter().any(is_change_to_profile));
    let Some(position) = plan.steps.iter().position(changes_profile) else { return Ok(plan) };
    if !leaves_endpoint(options, live) {
        return Ok(plan);
    }
    let sources = [api::SANDBOX, api::CLAIM, kinds::POD].map(|kind| Source::within(&kind, PROFILE_NAMESPACE));
    let lists = try_join_all(sources.iter().map(|source| install.cluster.list_if_defined(source))).await?;
    let view: View = lists.into_iter().flatten().collect();
    let our_pools = install.profile.ids();
    let in_use = holders(&view, &our_pools);
    if !in_use.is_empty() {
        return Ok(refusal(&in_use, options));
    }
    let mut withdrawals = Vec::new();
    for template in live.all_of(api::TEMPLATE) {
        withdrawals.extend(withdraw_key(template, live)?);
    }
    if withdrawals.is_empty() && any_with_key(&view).is_none() {
        return Ok(plan);
    }
    // If one is claimed meanwhile, the next plan refuses.
    let drained =
        Wait::new("the sandboxes that have the key to go", sources.into(), move |view| match any_with_key(view) {
            Some(id) if holders(view, &our_pools).is_empty() => Readiness::Waiting(id, "still has it".into()),
            _ => Readiness::Met,
        });
    plan.steps.splice(position..position, [Step::Write(withdrawals), Step::Wait(drained), Step::Replan]);
    Ok(plan)
}

fn is_change_to_profile(write: &Write) -> bool {
    write.id().is_in(PROFILE_NAMESPACE) && !matches!(write, Write::Label(..))
}

fn leaves_endpoint(options: &Options, live: &Installation) -> bool {
    let template = api::TEMPLATE.at(PROFILE_NAMESPACE, api::CPU_POOL);
    let current = live.title(&template).and(live.object(&template)).and_then(Endpoint::of_template);
    match (current, &options.profile.remote) {
        (Some(current), Some(wanted)) => current.host != wanted.host || current.port != wanted.port,
        (Some(_), None) => options.leave_remote,
        // Someone deleted the template, and nothing shows which endpoint the key is for.
        (None, _) => live.title(&remote::secret_id()).is_some(),
    }
}

fn is_key(source: &EnvFromSource) -> bool {
    source.secret_ref.as_ref().is_some_and(|secret| secret.name == api::REMOTE_SECRET)
}

fn gives_key(containers: &[Container]) -> bool {
    containers.iter().flat_map(|container| container.env_from.iter().flatten()).any(is_key)
}

/// One that cannot be read may have it.
fn sandboxes_with_key(view: &View) -> impl Iterator<Item = &Object> {
    let lacks_key = |sandbox: &Sandbox| {
        sandbox.spec.blueprint.pod_template.spec.read().is_ok_and(|pod| !gives_key(&pod.containers))
    };
    view.all(api::SANDBOX)
        .filter(move |sandbox| !sandbox.meta.terminating() && !view.read(&sandbox.id).is_some_and(lacks_key))
}

/// A pod outlives its Sandbox for a moment.
fn any_with_key(view: &View) -> Option<Id> {
    let sandboxes = sandboxes_with_key(view).map(|sandbox| sandbox.id.clone());
    let pods = view.every::<Pod>().filter(|pod| api::SANDBOX.controls(&pod.metadata) && gives_key(pod.containers()));
    sandboxes.chain(pods.map(|pod| pod.id())).next()
}

/// The claims, and others' Sandboxes, that have the key and will not go unaided.
fn holders<'a>(view: &'a View, ours: &[Id]) -> Vec<&'a Object> {
    let holder = |sandbox: &'a Object| match controller_of(&sandbox.meta) {
        Some(owner) if api::CLAIM.is_named_by(owner) => {
            view.get(&api::CLAIM.at(PROFILE_NAMESPACE, &owner.name)).filter(|claim| !claim.meta.terminating())
        }
        Some(owner) if api::POOL.is_named_by(owner) && ours.contains(&api::POOL.at(PROFILE_NAMESPACE, &owner.name)) => {
            None
        }
        _ => Some(sandbox),
    };
    sandboxes_with_key(view).filter_map(holder).collect()
}

fn withdraw_key(template: &Object, live: &Installation) -> Result<Option<Write>> {
    let Some(title) = live.title(&template.id) else { return Ok(None) };
    let pod = template.read::<SandboxTemplate>()?.spec.blueprint.pod_template.spec.read()?;
    if !gives_key(&pod.containers) {
        return Ok(None);
    }
    // A merge patch replaces the whole list, so that is edited as it came.
    let mut containers = template.items(CONTAINERS).to_vec();
    for (container, typed) in containers.iter_mut().zip(&pod.containers) {
        let others = Vec::from_iter(typed.env_from.iter().flatten().filter(|source| !is_key(source)));
        json_patch::merge(container, &json!({"envFrom": Some(others).filter(|others| !others.is_empty())}));
    }
    Ok(Some(Write::Patch(title.clone(), json!({"spec": {"podTemplate": {"spec": {"containers": containers}}}}))))
}

fn refusal(holders: &[&Object], options: &Options) -> Plan {
    let why = "has the key, and could then send it to other hosts";
    let problems = holders.iter().map(|holder| Finding::about(&holder.id, Reason::InUse, why)).collect();
    let mut plan = Plan::refusal("remote mode must keep its endpoint while sandboxes have its key", problems);
    let kept = holders.iter().filter(|holder| holder.id.kind == api::CLAIM && judge(holder).title().is_some());
    let names = Vec::from_iter(kept.map(|claim| claim.id.name.as_str()));
    if !names.is_empty() {
        plan =
            plan.way_out(format!("k3d-gpu sandbox rm {}", names.join(" ")), "give them up, and run the command again");
    }
    plan.way_out(options.command(), "stay with the endpoint")
}
