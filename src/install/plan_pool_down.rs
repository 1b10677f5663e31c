//! The plan of `sandbox down --pool`: the first half of `down`, for one pool. Pure.

use super::{
    inventory::Survey,
    marks::labels,
    other_users::Caller,
    plan_down::{ASK_FOR_RIGHTS, losing_their_company, remove_profile},
    removal::{Removal, Scene},
};
use crate::{
    api,
    apply::plan::Plan,
    id::Id,
    ownership::dependents::Resident,
    profile::definition::{ids_of_pool, shared_ids},
};

/// All that the pool may consist of.
pub(super) fn ids(pool: &str) -> Vec<Id> {
    let is_of_flags = [api::CPU_POOL, api::GPU_POOL].contains(&pool);
    ids_of_pool(pool).into_iter().chain(shared_ids().into_iter().filter(|_| is_of_flags)).collect()
}

pub(super) fn plan_pool_down(cluster: &str, pool: &str, survey: &Survey, caller: &Caller) -> Plan {
    let Survey { live, inventory, profile } = survey;
    let problems = Vec::from_iter(inventory.failures().cloned());
    if !problems.is_empty() {
        return Plan::refusal(format!("k3d-gpu cannot see who uses pool {pool}; {ASK_FOR_RIGHTS}"), problems);
    }
    let shares =
        |it: &Resident| it.id.kind == api::TEMPLATE && it.ours && !it.is_from_pool_file() && it.id.name != pool;
    let mut ids = profile.clone();
    if inventory.beside_profile.residents.iter().any(shares) {
        ids.retain(|id| !shared_ids().contains(id));
    }
    let needs_gateway = |it: &Resident| it.has_network() && it.id.name != pool;
    if inventory.beside_profile.residents.iter().any(needs_gateway) {
        ids.retain(|id| !api::gateway_ids().contains(id));
    }
    let scene = Scene::new(&[], &ids, live, inventory, caller);
    let removal = Removal::of_pool(&scene, pool);

    let mut plan = Plan::default();
    plan.write(labels(&losing_their_company(&scene, &removal), live));
    remove_profile(&mut plan, &scene, &removal);
    let summary = if removal.kept.is_empty() {
        format!("nothing of pool {pool} is left on {cluster}")
    } else {
        format!("k3d-gpu has removed all that it safely can of pool {pool} from {cluster}")
    };
    Plan { summary: Some(summary), kept: removal.kept, ..plan }
}
