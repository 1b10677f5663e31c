//! The plan of `sandbox down`: the steps in which a `Removal` is safe. Pure.

use std::collections::HashSet;

use super::{
    inventory::Snapshot,
    removal::{DownOptions, Observed, Removal},
};
use crate::{
    api,
    api::PROFILE_NAMESPACE,
    apply::{Plan, Scope, Step, Write},
    id::{Id, Kind},
    k8s::{Meta, Wait, kinds},
    ownership::{Cascade, ObjectSummary, Title},
    pool::profile::{ids_of_pool, shared_ids},
};

const ASK_FOR_PERMISSIONS: &str = "if permissions are missing, ask the cluster's administrator for those named here";

/// Puts marks right, removes the profile while its controller still runs, and then, behind the fence, the manifest and the
/// namespaces.
pub(crate) fn plan_down(cluster: &str, manifest: &[Id], snapshot: &Snapshot, options: &DownOptions) -> Plan {
    let Snapshot { live, inventory, profile } = snapshot;
    let problems = Vec::from_iter(inventory.failures().cloned());
    if !inventory.beside_profile.failures.is_empty() {
        return Plan::refusal(format!("k3d-gpu cannot see who uses the profile; {ASK_FOR_PERMISSIONS}"), problems);
    }
    let observed = Observed::new(manifest, profile, live, inventory, options);
    let removal = Removal::of(&observed);

    let mut plan = Plan::default();
    plan.write(Write::loan_endings(live));
    plan.write(Write::labels(&to_label_first(&observed, &removal), live));
    remove_profile(&mut plan, &observed, &removal);
    remove_manifest(&mut plan, &observed, &removal);

    let summary = if !problems.is_empty() {
        format!("a read failed, so the controller and the CRDs stay; {ASK_FOR_PERMISSIONS}")
    } else if removal.kept.is_empty() {
        format!("nothing of agent-sandbox is left on {cluster}")
    } else {
        format!("k3d-gpu has removed all that it safely can from {cluster}")
    };
    Plan { summary: Some(summary), kept: removal.kept, problems, ..plan }
}

/// What may be ours only by the company of what is about to go, whether it goes too or stays.
fn to_label_first(observed: &Observed, removal: &Removal) -> Vec<Id> {
    let Removal { users, parts, crds, rest, namespaces, .. } = removal;
    if !crds.is_empty() || !rest.is_empty() {
        [observed.manifest, observed.profile].concat()
    } else if !users.is_empty() || !parts.is_empty() || !namespaces.is_empty() {
        observed.profile.to_vec()
    } else {
        Vec::new()
    }
}

/// Each step waits while the controller still runs, since only it may be able to release a finalizer.
fn remove_profile(plan: &mut Plan, observed: &Observed, removal: &Removal) {
    plan.write(not_terminating(observed, &removal.users).map(Write::Delete));
    plan.wait(gone(&removal.users));

    // The garbage collector notices a new CRD only after half a minute. We step in only below our own titles.
    let below = Cascade::new(&observed.beside.objects, &[], &removal.users);
    let titles_to = |kind: Kind| {
        Vec::from_iter(observed.beside.objects.iter().filter(|it| it.id.kind == kind).filter_map(|it| below.title(it)))
    };
    let sandboxes = titles_to(api::SANDBOX);
    plan.write(not_terminating(observed, &sandboxes).map(Write::Collect));
    plan.wait(gone(&sandboxes));
    let pods = titles_to(kinds::POD);
    plan.write(not_terminating(observed, &pods).map(Write::Collect));
    // The wait for a namespace covers its pods.
    if removal.namespaces.iter().all(|namespace| namespace.id().name != PROFILE_NAMESPACE) {
        plan.wait(gone(&pods));
    }

    // The next run finds a pool or the gateway by its policy.
    let (policies, others): (Vec<_>, Vec<_>) =
        not_terminating(observed, &removal.parts).partition(|part| part.id().kind == kinds::NETWORK_POLICY);
    for parts in [others, policies] {
        plan.write(parts.into_iter().map(Write::Delete));
    }
    plan.wait(gone(&removal.parts));
}

fn remove_manifest(plan: &mut Plan, observed: &Observed, Removal { crds, rest, namespaces, .. }: &Removal) {
    let mut scope = Scope::default();
    if not_terminating(observed, crds).next().is_some() {
        scope.kinds = api::KINDS.into();
    }
    scope.namespaces = not_terminating(observed, namespaces).map(|title| title.id().name.clone()).collect();
    let is_fenced = scope != Scope::default();
    if is_fenced {
        plan.steps.push(Step::Fence(scope));
    }
    for titles in [crds, rest, namespaces] {
        plan.write(not_terminating(observed, titles).map(Write::Delete));
    }
    // Until a CRD is gone, a server that has not heard of its deletion would still accept objects.
    plan.wait(gone(crds));
    if is_fenced {
        plan.steps.push(Step::Lift);
    }
    plan.wait(gone(namespaces.iter().chain(rest)));
}

fn not_terminating<'a>(observed: &'a Observed, titles: &'a [Title]) -> impl Iterator<Item = Title> + 'a {
    let going = observed.beside.objects.iter().filter(|object| object.terminating);
    let going = HashSet::<_>::from_iter(going.map(|object| object.uid.as_str()));
    let is_terminating = move |title: &Title| match observed.live.object(title.id()) {
        Some(object) => object.meta.terminating(),
        None => going.contains(title.uid()),
    };
    titles.iter().filter(move |title| !is_terminating(title)).cloned()
}

fn gone<'a>(titles: impl IntoIterator<Item = &'a Title>) -> Option<Wait> {
    Wait::gone(titles.into_iter().map(|title| (title.id().clone(), title.uid().into())).collect(), false)
}

/// All that the pool may consist of.
pub(super) fn ids_to_remove(pool: &str) -> Vec<Id> {
    let is_of_flags = [api::CPU_POOL, api::GPU_POOL].contains(&pool);
    ids_of_pool(pool).into_iter().chain(shared_ids().into_iter().filter(|_| is_of_flags)).collect()
}

pub(super) fn plan_pool_down(cluster: &str, pool: &str, snapshot: &Snapshot, options: &DownOptions) -> Plan {
    let Snapshot { live, inventory, profile } = snapshot;
    let problems = Vec::from_iter(inventory.failures().cloned());
    if !problems.is_empty() {
        return Plan::refusal(format!("k3d-gpu cannot see who uses pool {pool}; {ASK_FOR_PERMISSIONS}"), problems);
    }
    let shares =
        |it: &ObjectSummary| it.id.kind == api::TEMPLATE && it.ours && !it.is_from_pool_file && it.id.name != pool;
    let mut ids = profile.clone();
    if inventory.beside_profile.objects.iter().any(shares) {
        ids.retain(|id| !shared_ids().contains(id));
    }
    let needs_gateway = |it: &ObjectSummary| it.has_network && it.id.name != pool;
    if inventory.beside_profile.objects.iter().any(needs_gateway) {
        ids.retain(|id| !api::gateway_ids().contains(id));
    }
    let observed = Observed::new(&[], &ids, live, inventory, options);
    let removal = Removal::of_pool(&observed, pool);

    let mut plan = Plan::default();
    plan.write(Write::labels(&to_label_first(&observed, &removal), live));
    remove_profile(&mut plan, &observed, &removal);
    let summary = if removal.kept.is_empty() {
        format!("nothing of pool {pool} is left on {cluster}")
    } else {
        format!("k3d-gpu has removed all that it safely can of pool {pool} from {cluster}")
    };
    Plan { summary: Some(summary), kept: removal.kept, ..plan }
}
