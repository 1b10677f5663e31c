//! `doctor`: checks of this machine and of its cluster. A fix is a line that can be pasted; other advice is in the detail.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::{
    api::abilities::{GPU, GPUS_WITHDRAWN, gpus_of},
    apply::Report,
    cluster::{
        abilities::Abilities,
        access::Grant,
        disk::Disk,
        existing::{Existing, Found},
        k3d,
        k3d::{add_ons::is_device_plugin, balloons, balloons::is_resource_policy, docker::Engine},
        local,
        target::Target,
    },
    finding::{Check, State},
    k8s::{Connection, Meta, NodeExt, Object, Source, Typed, Workload, kinds},
    sys::{child, child::Limit, cpus, cpus::Efficiency, gpus, gpus::Gpu, invocation::sudo, variables},
};

pub(crate) const SETUP_SCRIPT: &str = include_str!("../../scripts/setup");

pub(crate) async fn run(target: &Target) -> Report {
    let mut report = Report::default();
    let k3d = k3d::requirements::checks();
    let local = local::requirements::of_machine();
    let works = |driver: &[Check]| driver.iter().all(|check| check.state != State::Fail);
    let uses_k3d = works(&k3d);
    // One driver is enough, and a user of root's cluster needs none.
    let is_granted = matches!(Grant::find(&target.cluster), Ok(Some(_)));
    let needs_local = !uses_k3d && !is_granted;
    let local = local::requirements::of_user().into_iter().chain(local).collect();
    report.add_checks(of_driver("k3d", k3d, false));
    report.add_checks(of_driver("local", local, needs_local));
    if cfg!(target_os = "linux") {
        report.add_checks([local::requirements::of_image()]);
    }

    let short_disk = Disk::if_short_for(target);
    let cluster_is_on_full_disk = short_disk.as_ref().is_some_and(Disk::is_full);
    report.add_checks(short_disk.or_else(Disk::of_state_folder).map(|disk| disk.check()));

    let cpus = cpus::of_host();
    report.add_checks([match &cpus {
        Efficiency::Cpus(cpus) => Check::ok("efficiency cores", cpus.to_string()),
        Efficiency::Uniform => Check::ok("efficiency cores", none_of("hybrid", "none; all cores are alike")),
        Efficiency::Unknown => Check::new(State::Warn, "efficiency cores", "unknown"),
    }]);
    if cpus == Efficiency::Unknown {
        report.warn("if this machine has efficiency cores, name them with --efficient-cpus of `k3d-gpu up`".into());
    }
    let found = gpus::ask_driver();
    report.add_checks([of_gpus(&found)]);
    let found = found.unwrap_or_default();
    if !found.is_empty() && uses_k3d {
        report.add_checks([of_gpu_in_docker()]);
    }
    let efficient = if let Efficiency::Cpus(cpus) = cpus { Some(cpus.to_string()) } else { None };
    report.details.insert("host".into(), json!({"efficiencyCpus": efficient, "gpus": found}));

    if cluster_is_on_full_disk {
        // Whatever it answered would mislead.
        return report;
    }
    let wait_for_k3d = if uses_k3d { Limit::Query } else { Limit::Optional };
    let of_cluster = of_target(target, wait_for_k3d).await;
    report
        .add_checks(of_cluster.unwrap_or_else(|error| vec![Check::new(State::Fail, "cluster", format!("{error:#}"))]));
    report
}

fn of_driver(driver: &str, checks: Vec<Check>, needed: bool) -> Vec<Check> {
    let named = |check: Check| Check { name: format!("{driver} driver: {}", check.name), ..check };
    checks.into_iter().map(|check| failing_only_if(needed, named(check))).collect()
}

pub(super) fn failing_only_if(counts: bool, check: Check) -> Check {
    Check { state: if check.state == State::Fail && !counts { State::Warn } else { check.state }, ..check }
}

/// Why there is none of a kind of hardware.
fn none_of(vendor: &str, not_found: &str) -> String {
    if variables::vendor_choice(vendor) == Some(false) {
        return format!("none, as {} turns them off", variables::VENDORS);
    }
    not_found.into()
}

fn of_gpus(found: &Result<Vec<Gpu>>) -> Check {
    const NAME: &str = "NVIDIA GPUs";
    match found {
        Ok(gpus) if gpus.is_empty() => Check::ok(NAME, none_of("nvidia", "none")),
        Ok(gpus) => Check::ok(NAME, Vec::from_iter(gpus.iter().map(|gpu| &*gpu.name)).join(", ")),
        Err(error) if child::was_cut_short(error) => Check::new(State::Fail, NAME, format!("{error:#}")),
        Err(error) => {
            let unload = sudo("modprobe -r nvidia_uvm nvidia_drm nvidia_modeset nvidia");
            let detail = format!("{error:#}; load the driver afresh, or reboot if it is in use");
            Check::new(State::Fail, NAME, detail).fix(format!("{unload} && {}", sudo("modprobe nvidia")))
        }
    }
}

fn of_gpu_in_docker() -> Check {
    const NAME: &str = "k3d driver: GPUs";
    match Engine::read().map(|engine| engine.why_no_gpu()) {
        Ok(None) => Check::ok(NAME, "a new cluster gets them"),
        Ok(Some(why)) => Check::new(State::Warn, NAME, format!("a cluster gets none, as {why}")),
        Err(error) => Check::new(State::Fail, NAME, format!("{error:#}")),
    }
}

async fn of_target(target: &Target, wait_for_k3d: Limit) -> Result<Vec<Check>> {
    let name = &target.cluster;
    let mut checks = Vec::new();
    if target.is_by_name() {
        let found = Found::look_up(name, wait_for_k3d)?;
        if let Some(start_command) = found.start_command(name) {
            return Ok(vec![Check::new(State::Fail, "cluster", format!("{name} is stopped")).fix(start_command)]);
        }
        match found {
            Found::Nothing => {
                return Ok(vec![Check::ok("cluster", format!("there is none named {name}; `k3d-gpu up` makes it"))]);
            }
            Found::Managed(Existing::Local(folder)) => {
                checks.extend(local::requirements::outdated_services(&folder, name));
            }
            _ => {}
        }
    }
    let cluster = Target { timeout: target.timeout.or(Some(Duration::from_secs(5))), ..target.clone() }.connect()?;
    Ok([rows(&cluster).await?, checks].concat())
}

async fn rows(cluster: &Connection) -> Result<Vec<Check>> {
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
