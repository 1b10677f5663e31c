//! The plan of `sandbox down`: the steps in which a `Removal` is safe. Pure.

use std::collections::HashSet;

use super::{
    inventory::Inventory,
    marks::{labels, loan_endings},
    other_users::Caller,
    removal::{Removal, Scene},
};
use crate::{
    api::{self, PROFILE_NAMESPACE},
    apply::{
        plan::{Plan, Scope, Step},
        write::Write,
    },
    id::{Id, Kind},
    k8s::{kinds, meta::Meta, wait::Wait},
    ownership::{dependents::Doomed, installation::Installation, verdict::Title},
};

pub(super) const ASK_FOR_RIGHTS: &str =
    "if it is a matter of rights, ask the cluster's administrator for those that it names";

/// Puts marks right, removes the profile while its controller still runs, and then, behind the fence, the manifest and the
/// namespaces.
pub(crate) fn plan_down(
    cluster: &str,
    manifest: &[Id],
    profile: &[Id],
    live: &Installation,
    inventory: &Inventory,
    caller: &Caller,
) -> Plan {
    let problems = Vec::from_iter(inventory.failures().cloned());
    if !inventory.beside_profile.failures.is_empty() {
        return Plan::refusal(format!("k3d-gpu cannot see who uses the profile; {ASK_FOR_RIGHTS}"), problems);
    }
    let scene = Scene::new(manifest, profile, live, inventory, caller);
    let removal = Removal::of(&scene);

    let mut plan = Plan::default();
    plan.write(loan_endings(live));
    plan.write(labels(&losing_their_company(&scene, &removal), live));
    remove_profile(&mut plan, &scene, &removal);
    sweep(&mut plan, &scene, &removal);

    let summary = if !problems.is_empty() {
        format!("a read failed, so the controller and the CRDs stay; {ASK_FOR_RIGHTS}")
    } else if removal.kept.is_empty() {
        format!("nothing of agent-sandbox is left on {cluster}")
    } else {
        format!("k3d-gpu has removed all that it safely can from {cluster}")
    };
    Plan { summary: Some(summary), kept: removal.kept, problems, ..plan }
}

/// What may be ours only by the company of what is about to go, whether it goes too or stays.
pub(super) fn losing_their_company(scene: &Scene, removal: &Removal) -> Vec<Id> {
    let Removal { users, parts, crds, rest, namespaces, .. } = removal;
    if !crds.is_empty() || !rest.is_empty() {
        [scene.manifest, scene.profile].concat()
    } else if !users.is_empty() || !parts.is_empty() || !namespaces.is_empty() {
        scene.profile.to_vec()
    } else {
        Vec::new()
    }
}

/// Each step waits while the controller still runs, since only it may be able to release a finalizer.
pub(super) fn remove_profile(plan: &mut Plan, scene: &Scene, removal: &Removal) {
    plan.write(standing(scene, &removal.users).map(Write::Delete));
    plan.wait(gone(&removal.users));

    // The garbage collector notices a new CRD only after half a minute. We step in only below our own titles.
    let below = Doomed::new(&scene.beside.residents, &[], &removal.users);
    let titles_to = |kind: Kind| {
        Vec::from_iter(scene.beside.residents.iter().filter(|it| it.id.kind == kind).filter_map(|it| below.title(it)))
    };
    let sandboxes = titles_to(api::SANDBOX);
    plan.write(standing(scene, &sandboxes).map(Write::Collect));
    plan.wait(gone(&sandboxes));
    let pods = titles_to(kinds::POD);
    plan.write(standing(scene, &pods).map(Write::Collect));
    // The wait for a namespace covers its pods.
    if removal.namespaces.iter().all(|namespace| namespace.id().name != PROFILE_NAMESPACE) {
        plan.wait(gone(&pods));
    }

    // The next run finds a pool or the gateway by its policy.
    let (policies, others): (Vec<_>, Vec<_>) =
        standing(scene, &removal.parts).partition(|part| part.id().kind == kinds::NETWORK_POLICY);
    for parts in [others, policies] {
        plan.write(parts.into_iter().map(Write::Delete));
    }
    plan.wait(gone(&removal.parts));
}

fn sweep(plan: &mut Plan, scene: &Scene, Removal { crds, rest, namespaces, .. }: &Removal) {
    let mut scope = Scope::default();
    if standing(scene, crds).next().is_some() {
        scope.kinds = api::KINDS.into();
    }
    scope.namespaces = standing(scene, namespaces).map(|title| title.id().name.clone()).collect();
    let is_fenced = scope != Scope::default();
    if is_fenced {
        plan.steps.push(Step::Fence(scope));
    }
    for titles in [crds, rest, namespaces] {
        plan.write(standing(scene, titles).map(Write::Delete));
    }
    // Until a CRD is gone, a server that has not heard of its deletion would still accept objects.
    plan.wait(gone(crds));
    if is_fenced {
        plan.steps.push(Step::Lift);
    }
    plan.wait(gone(namespaces.iter().chain(rest)));
}

/// Without those that are terminating already.
fn standing<'a>(scene: &'a Scene, titles: &'a [Title]) -> impl Iterator<Item = Title> + 'a {
    let going = scene.beside.residents.iter().filter(|resident| resident.terminating);
    let going = HashSet::<_>::from_iter(going.map(|resident| resident.uid.as_str()));
    let is_terminating = move |title: &Title| match scene.live.object(title.id()) {
        Some(object) => object.meta.terminating(),
        None => going.contains(title.uid()),
    };
    titles.iter().filter(move |title| !is_terminating(title)).cloned()
}

fn gone<'a>(titles: impl IntoIterator<Item = &'a Title>) -> Option<Wait> {
    Wait::gone(titles.into_iter().map(|title| (title.id().clone(), title.uid().into())).collect(), false)
}
