//! When a pool is ready: by its sandboxes' pods, and not only by its count.

use k8s_openapi::api::core::v1::{EnvVar, Pod};

use crate::{
    api,
    api::{Blueprint, HasConditions, PROFILE_NAMESPACE, READY, Sandbox, SandboxTemplate, SandboxWarmPool, keys},
    id::Id,
    k8s::{ContainerExt, Meta, PodExt, Readiness, Source, Typed, View, Wait, health, kinds},
};

const MAKING_ROOM: &str = "A lower --cpu, --memory or --replicas makes room, as does removing a kept sandbox";
const MAKING_ROOM_BY_FILE: &str =
    "Check its pool file: lower cpuRequest or replicas make room, as does removing a kept sandbox";

/// What a view must hold for the functions here.
pub(crate) fn sources() -> Vec<Source> {
    let pods = Source { labels: keys::NAME_HASH.into(), ..Source::within(&kinds::POD, PROFILE_NAMESPACE) };
    [api::POOL, api::TEMPLATE, api::SANDBOX]
        .iter()
        .map(|kind| Source::within(kind, PROFILE_NAMESPACE))
        .chain([pods])
        .collect()
}

pub(crate) fn pod_of<'a>(sandbox: &Sandbox, view: &'a View) -> Option<&'a Pod> {
    let is_owned = |pod: &&Pod| pod.metadata.controller() == Some(sandbox.metadata.uid());
    let namesake = view.read(&kinds::POD.at(PROFILE_NAMESPACE, sandbox.name()));
    namesake.filter(is_owned).or_else(|| view.every().find(is_owned))
}

pub(crate) fn members<'a>(pool: &SandboxWarmPool, view: &'a View) -> impl Iterator<Item = &'a Sandbox> {
    let is_member = |it: &&Sandbox| it.metadata.controller() == Some(pool.metadata.uid());
    view.every().filter(is_member).filter(|member| !member.metadata.terminating())
}

pub(super) fn template_id(pool: &SandboxWarmPool) -> Id {
    api::TEMPLATE.at(PROFILE_NAMESPACE, &pool.spec.sandbox_template_ref.name)
}

pub(crate) fn template_of<'a>(pool: &SandboxWarmPool, view: &'a View) -> Option<&'a SandboxTemplate> {
    view.read(&template_id(pool))
}

/// How many of the pool's members were made from another revision of the template.
pub(crate) fn outdated(pool: &SandboxWarmPool, template: &SandboxTemplate, view: &View) -> usize {
    let revision = |blueprint: &Blueprint| -> Option<EnvVar> {
        blueprint.own_container()?.variable(keys::PROFILE_VARIABLE).cloned()
    };
    let wanted = revision(&template.spec.blueprint);
    // Members are mostly alike, and a wait asks this after every change.
    let members = Vec::from_iter(members(pool, view).map(|member| &member.spec.blueprint));
    let alike = members.chunk_by(|one, other| one.pod_template.spec == other.pod_template.spec);
    alike.filter(|run| revision(run[0]) != wanted).map(<[_]>::len).sum()
}

pub(crate) fn sandbox_state(sandbox: &Sandbox, view: &View) -> Readiness {
    let message = sandbox.condition(READY).map_or("no controller has seen it", |ready| &ready.message);
    let Some(pod) = pod_of(sandbox, view) else {
        return Readiness::Waiting(sandbox.id(), format!("it has no pod: {message}"));
    };
    match health::of_pod(pod) {
        Readiness::Stuck(mut finding) if pod.is_unschedulable() => {
            let advice = if api::is_from_pool_file(&pod.metadata) { MAKING_ROOM_BY_FILE } else { MAKING_ROOM };
            finding.evidence += &format!(" {advice}");
            Readiness::Stuck(finding)
        }
        Readiness::Met if !sandbox.is(READY) => Readiness::Waiting(sandbox.id(), message.into()),
        state => state,
    }
}

pub(crate) fn state(id: &Id, view: &View) -> Readiness {
    let waiting = |why: String| Readiness::Waiting(id.clone(), why);
    let Some(pool) = view.read::<SandboxWarmPool>(id) else { return Readiness::Vanished(id.clone()) };
    let Some(template) = template_of(pool, view) else { return waiting(format!("{} is missing", template_id(pool))) };
    let outdated = outdated(pool, template, view);
    if outdated > 0 {
        return waiting(format!("{outdated} of its sandboxes are from an older template"));
    }
    let states = Vec::from_iter(members(pool, view).map(|member| sandbox_state(member, view)));
    let ready = states.iter().filter(|state| **state == Readiness::Met).count() as i32;
    let wanted = pool.spec.replicas;
    // The built-in controller lets a pool grow while claims wait.
    let is_current = pool.status.as_ref().and_then(|status| status.observed_generation) == pool.metadata.generation;
    if pool.ready_replicas() == ready && (ready == wanted || (ready > wanted && is_current)) {
        return Readiness::Met;
    }
    let makes_room = view.all(kinds::POD).any(|pod| pod.meta.terminating());
    match Readiness::worst(states) {
        Some(Readiness::Stuck(finding)) if makes_room => waiting(finding.to_string()),
        Some(unready) => unready,
        None => waiting(format!("{ready} of {wanted} ready")),
    }
}

pub(crate) fn filled(pools: Vec<Id>) -> Option<Wait> {
    if pools.is_empty() {
        return None;
    }
    let names = Vec::from_iter(pools.iter().map(|pool| pool.name.as_str())).join(" and ");
    Some(Wait::new(format!("pool {names}"), sources(), move |view| {
        Readiness::worst(pools.iter().map(|pool| state(pool, view))).unwrap_or(Readiness::Met)
    }))
}
