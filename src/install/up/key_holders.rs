//! The sandboxes for whose sake the profile's NetworkPolicy must not change: all default pools share it, so it reaches
//! those that are claimed. Pure.

use k8s_openapi::api::core::v1::{Container, Pod};

use super::options::Options;
use crate::{
    api,
    api::{PROFILE_NAMESPACE, Sandbox, keys},
    apply::Plan,
    finding::{Finding, Reason},
    id::{Id, Kind},
    k8s::{ContainerExt, Meta, Object, PodExt, Wait, controller_of, kinds},
    ownership::{Installation, judge},
};

/// What `KeyHolders::of` needs among the related objects.
pub(super) const KINDS: [Kind; 3] = [api::CLAIM, api::SANDBOX, kinds::POD];

pub(crate) struct KeyHolders<'a> {
    /// The claims, and others' Sandboxes, which will not go unaided.
    pub(crate) in_use: Vec<&'a Object>,
    /// The pods that need the Secret of version 0.2, warm ones too.
    pods: Vec<&'a Object>,
}

impl<'a> KeyHolders<'a> {
    /// `opens` is whether the pools are to be public.
    pub(crate) fn of(live: &'a Installation, opens: bool, is_local: bool) -> Self {
        let needs_secret = |container: &Container| has_key(container) || (!opens && reads_models_name(container));
        // A local node's firewall lets nothing out, whatever the policy says.
        let was_shut_in = |container: &Container| container.variable(keys::NETWORK_VARIABLE).is_some() && !is_local;
        let holds = |sandbox: Sandbox| {
            let template = &sandbox.spec.blueprint.pod_template;
            let is_selected = template.metadata.labels.contains_key(keys::SHARES_POLICY);
            let containers = template.spec.read().ok()?.containers;
            Some(containers.iter().any(|it| needs_secret(it) || (opens && is_selected && was_shut_in(it))))
        };
        // One that cannot be read may have the key.
        let sandboxes = live
            .all_of(api::SANDBOX)
            .filter(|it| !it.meta.terminating() && it.read().ok().and_then(holds).unwrap_or(true));
        let is_holding = |pod: Pod| api::SANDBOX.controls(&pod.metadata) && pod.containers().iter().any(needs_secret);
        Self {
            in_use: sandboxes.filter_map(|sandbox| user_of(sandbox, live)).collect(),
            pods: live.all_of(kinds::POD).filter(|pod| pod.read().is_ok_and(is_holding)).collect(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_use.is_empty() && self.pods.is_empty()
    }

    /// The warm ones go once their template has changed.
    pub(crate) fn gone(&self) -> Option<Wait> {
        Wait::gone(self.pods.iter().map(|pod| (pod.id.clone(), pod.meta.uid().into())).collect(), false)
    }

    pub(super) fn keeping(&self, id: &Id) -> Option<Finding> {
        let why = format!("kept for {}, which an earlier `--remote` made", self.in_use.first()?.id);
        Some(Finding::about(id, Reason::InUse, why))
    }

    pub(crate) fn refusal(&self, options: &Options) -> Plan {
        let why = "was made to reach only the model, and could then reach any public address";
        let problems = self.in_use.iter().map(|holder| Finding::about(&holder.id, Reason::InUse, why)).collect();
        let mut plan = Plan::refusal("remote mode must stay on while its sandboxes are in use", problems);
        let kept = self.in_use.iter().filter(|holder| holder.id.kind == api::CLAIM && judge(holder).title().is_some());
        let names = Vec::from_iter(kept.map(|claim| claim.id.name.as_str()));
        if !names.is_empty() {
            plan = plan
                .way_out(format!("k3d-gpu sandbox rm {}", names.join(" ")), "give them up, and run the command again");
        }
        plan.way_out(options.command(), "stay with the endpoint")
    }
}

fn has_key(container: &Container) -> bool {
    let mut secrets = container.env_from.iter().flatten().filter_map(|source| source.secret_ref.as_ref());
    secrets.any(|secret| secret.name == api::REMOTE_SECRET)
}

fn reads_models_name(container: &Container) -> bool {
    let mut secrets = container.env.iter().flatten().filter_map(|it| it.value_from.as_ref()?.secret_key_ref.as_ref());
    secrets.any(|secret| secret.name == api::REMOTE_SECRET)
}

/// `None` for one that is warm in a pool of ours, or whose claim is going.
fn user_of<'a>(sandbox: &'a Object, live: &'a Installation) -> Option<&'a Object> {
    match controller_of(&sandbox.meta) {
        Some(owner) if api::CLAIM.is_named_by(owner) => {
            live.object(&api::CLAIM.at(PROFILE_NAMESPACE, &owner.name)).filter(|claim| !claim.meta.terminating())
        }
        Some(owner)
            if api::POOL.is_named_by(owner) && live.title(&api::POOL.at(PROFILE_NAMESPACE, &owner.name)).is_some() =>
        {
            None
        }
        _ => Some(sandbox),
    }
}
