//! What a cluster cannot give the pools of a file. Pure.

use crate::{
    api::{self, PROFILE_NAMESPACE, abilities::PROCESSES_IN_A_POD},
    apply::plan::Plan,
    cluster::abilities::{Abilities, no_gpu},
    finding::{Finding, Reason},
    profile::{serving::Server, wanted::WantedPool},
};

/// For pools that would never start, or would start as something else.
pub(super) fn refusal(cluster: &str, pools: &[WantedPool], abilities: &Abilities) -> Option<Plan> {
    if !pools.is_empty() && abilities.has_earlier_images() {
        let problem = Finding::new(Reason::Unhealthy, "an earlier k3d-gpu loaded its built-in images");
        let renewal = if abilities.is_local() { "k3d-gpu up" } else { "k3d-gpu image import --builtin" };
        let refusal = Plan::refusal(format!("{cluster} cannot run a pool from a file yet"), vec![problem]);
        return Some(refusal.way_out(renewal, "load this release's, as whoever made the cluster"));
    }
    let mut problems = Vec::new();
    for pool in pools {
        let id = api::POOL.at(PROFILE_NAMESPACE, &pool.name);
        if pool.gpu && abilities.gpus() == 0 {
            problems.push(Finding { object: Some(id.clone()), ..no_gpu(cluster) });
        }
        if let Some(class) = &pool.runtime_class
            && !abilities.has_class(class)
            && abilities.denied.is_none()
        {
            let why = format!("runtimeClass: there is no RuntimeClass {class}; `kubectl get runtimeclass` lists them");
            problems.push(Finding::about(&id, Reason::Unhealthy, why));
        }
    }
    if problems.is_empty() {
        return None;
    }
    Some(Plan::refusal(
        format!("{cluster} cannot run these pools; change the file, and run the command again"),
        problems,
    ))
}

/// For each field that will not hold as it is written.
pub(super) fn warnings(pool: &WantedPool, abilities: &Abilities) -> Vec<String> {
    let mut warnings = Vec::new();
    let gpus = abilities.gpus();
    if pool.gpu && pool.replicas.is_some_and(|replicas| u32::from(replicas) > gpus) {
        warnings
            .push(format!("it keeps {gpus} warm, one for each GPU on offer; `k3d-gpu up --gpu-share N` offers more"));
    }
    if pool.processes != Some(PROCESSES_IN_A_POD) && !abilities.guards_processes() {
        let why =
            if abilities.is_local() { "until the cluster is restarted" } else { "as only a local cluster can set it" };
        warnings.push(format!("kubelet's limit holds in place of processes, {why}"));
    }
    match Server::of(pool.image.as_deref(), abilities) {
        Server::Upstreams if pool.shell => {
            warnings.push("upstream's image has no shell behind the SDK's /execute".into())
        }
        Server::Absent => warnings
            .push("the SDK works only if its image is from `image build`, as the cluster has no runtime to add".into()),
        _ => {}
    }
    warnings.into_iter().map(|warning| format!("pool {}: {warning}", pool.name)).collect()
}
