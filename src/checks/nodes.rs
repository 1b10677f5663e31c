//! `doctor`'s rows about a running cluster's nodes and add-ons.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;

use crate::{
    api::abilities::GPUS_WITHDRAWN,
    api::abilities::{GPU, gpus_of},
    cluster::{
        abilities::Abilities,
        k3d::{
            add_ons::is_device_plugin,
            balloons::{self, is_resource_policy},
        },
    },
    finding::{Check, State},
    k8s::{
        connection::Connection, kinds, meta::Meta, node::NodeFacts, object::Object, source::Source, typed::Typed,
        workload::Workload,
    },
};

pub(super) async fn rows(cluster: &Connection) -> Result<Vec<Check>> {
    let sets = Source::all(&kinds::DAEMON_SET);
    let (abilities, sets) = tokio::try_join!(Abilities::read(cluster), cluster.list_whole(&sets))?;
    let mut checks = vec![Check::ok("cluster", format!("{} answers at {}", cluster.name, cluster.server()))];
    for node in &abilities.typed_nodes() {
        checks.push(Check::of(
            &node.id(),
            node_health(node).map_err(|why| why + "; `k3d-gpu logs` shows the node's log"),
        ));
    }
    checks.extend(withdrawn_gpus(&abilities));
    let plugins = sets.iter().filter(|set| is_device_plugin(set));
    checks.extend(of_addon("device plugins", plugins, "the node image needs the NVIDIA toolkit; see K3D_GPU_IMAGE"));
    let policies = sets.iter().filter(|set| is_resource_policy(set));
    checks.extend(of_addon("NRI policies", policies, "the node needs /var/run/nri/nri.sock, which containerd 2 makes"));
    match balloons::check(cluster, &sets).await {
        Ok(Some(of_chart)) => checks.push(of_chart),
        Ok(None) if abilities.is_hybrid() && !abilities.is_local() && !sets.iter().any(is_resource_policy) => {
            checks.push(Check::new(State::Warn, "NRI policies", "none runs, so sandboxes run on any core"));
        }
        Ok(None) => {}
        Err(error) => checks.push(Check::new(State::Warn, "NRI policies", format!("not checked: {error:#}"))),
    }
    Ok(checks)
}

pub(super) fn withdrawn_gpus(abilities: &Abilities) -> Option<Check> {
    let why = abilities.nodes.iter().find_map(|node| node.meta.annotation(GPUS_WITHDRAWN))?;
    Some(Check::new(State::Warn, "GPUs on offer", format!("the GPUs are withdrawn until their driver works: {why}")))
}

/// One of a kind must run, with all of its pods ready.
fn of_addon<'a>(what: &str, sets: impl Iterator<Item = &'a Object>, likely_cause: &str) -> Vec<Check> {
    let mut checks = Vec::new();
    for set in sets {
        let Workload { ready, wanted, .. } = Workload::of_live(set);
        if wanted == 0 {
            continue;
        }
        let count = format!("{ready} of {wanted} ready");
        checks.push(Check::of(
            &set.id,
            if ready >= wanted { Ok(count) } else { Err(format!("{count}; {likely_cause}")) },
        ));
    }
    if checks.len() > 1 {
        checks.push(Check::new(State::Fail, what, format!("{} run at once; remove all but one", checks.len())));
    }
    checks
}

fn node_health(node: &Node) -> Result<String, String> {
    if let Some(why) = node.why_not_ready() {
        return Err(format!("not ready: {why}"));
    }
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if conditions.any(|condition| condition.type_ == "DiskPressure" && condition.status == "True") {
        return Err("its disk is nearly full, so it starts no pod; free some space there".into());
    }
    let capacity = node.status.iter().flat_map(|status| status.capacity.iter().flatten());
    let mut devices = capacity.filter(|(name, count)| name.contains('/') && count.0 != "0").map(|(name, _)| name);
    match devices.find(|name| node.allocatable(name) == Some("0")) {
        Some(name) => Err(format!("has {name}, but none can be allocated")),
        None => Ok(format!("ready, with {} {GPU}", gpus_of(node))),
    }
}
