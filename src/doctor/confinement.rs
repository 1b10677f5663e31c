//! Whether sandboxes keep to their cores, their limits and their network, as tried from inside one where possible.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use crate::{
    api,
    api::{keys, own_container},
    cluster::{abilities::Abilities, advice::UP},
    finding::{Check, State},
    image::builtin,
    k8s::{Connection, ContainerExt, Meta, Object, PodExt, Typed, View},
    pool::description::Description,
    sandbox::{
        handle::Handle,
        runner::{capture, with_lent_tools},
    },
    sys::cpus::CpuSet,
};

const CONNECT: &str = "import socket, sys
try: socket.create_connection((sys.argv[1], int(sys.argv[2])), 1)
except OSError: print('refused')
else: print('connected')";
const KUBELET_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

pub(super) fn efficiency_cores(abilities: &Abilities) -> Check {
    const NAME: &str = "efficiency cores";
    match (abilities.efficient_cpus(None), &abilities.denied) {
        (Some(cpus), _) => Check::ok(NAME, cpus.to_string()),
        (None, Some(denial)) => Check::new(State::Warn, NAME, format!("not checked: {denial}")),
        (None, None) if abilities.is_hybrid() => Check::ok(NAME, "as each sandbox's kernel lists them"),
        (None, None) => Check::ok(NAME, "none on this cluster's nodes, so sandboxes use any core"),
    }
}

/// Adds to the row of a ready sandbox whether its pod is on the efficiency cores.
pub(super) async fn with_cores(check: Check, cluster: &Connection, abilities: &Abilities, pod: &Pod) -> Check {
    let sandbox = Handle::new(cluster, pod.clone(), None);
    let Cpus { allowed, efficient } = match cpus(abilities, &sandbox).await {
        Ok(Some(cpus)) => cpus,
        Ok(None) => return check,
        // It was claimed and released while we looked.
        Err(_) if sandbox.lost().await.is_some() => return check,
        Err(error) => {
            return Check { state: State::Fail, detail: format!("its CPUs could not be read: {error:#}"), ..check };
        }
    };
    if allowed.0.is_subset(&efficient.0) {
        return Check { detail: format!("{}, on CPUs {allowed}", check.detail), ..check };
    }
    let why = if abilities.is_local() {
        "it was started without the current `efficient` runtime class"
    } else {
        "the NRI balloons policy is down or has no efficiency core left"
    };
    let strays = format!("may run on CPUs {allowed}, but the efficiency cores are {efficient}: {why}");
    if sandbox.is_from_pool_file() {
        let advice = "`k3d-gpu sandbox up -f FILE` replaces warm sandboxes, `cores: any` in that file allows any core, and `k3d-gpu doctor` checks the node";
        return Check { state: State::Fail, detail: format!("{strays}; {advice}"), ..check };
    }
    let advice = "`k3d-gpu sandbox up` replaces warm sandboxes, and `k3d-gpu doctor` checks the node";
    Check { state: State::Fail, detail: format!("{strays}; {advice}"), ..check }.fix(format!("{UP} --cores any"))
}

struct Cpus {
    allowed: CpuSet,
    efficient: CpuSet,
}

/// `None` if its node has no efficiency cores.
async fn cpus(abilities: &Abilities, sandbox: &Handle) -> Result<Option<Cpus>> {
    let script = with_lent_tools(r#"cat "$0""#);
    let read = async |file| {
        // The image of a pool from a file has a shell, and any other has been taken to have cat.
        let command = if sandbox.is_from_pool_file() { vec!["sh", "-c", &script, file] } else { vec!["cat", file] };
        capture(sandbox, &command, &[]).await.map(|(_, text)| text)
    };
    let efficient = match abilities.efficient_cpus(Some(sandbox.pod.node_name())) {
        None if abilities.is_hybrid() => read("/sys/devices/cpu_atom/cpus").await?.parse().ok(),
        recorded => recorded,
    };
    let Some(efficient) = efficient else { return Ok(None) };
    let allowed = CpuSet::allowed(&read("/proc/self/status").await?).context("it shows no Cpus_allowed_list")?;
    Ok(Some(Cpus { allowed, efficient }))
}

/// The target is ready, so its port is known to be open.
pub(super) async fn isolation(cluster: &Connection, view: &View) -> Check {
    let is_ready =
        |pod: &&Pod| pod.metadata.label(keys::CORES).is_some() && pod.is_ready() && !pod.metadata.terminating();
    let ready = Vec::from_iter(view.every::<Pod>().filter(is_ready));
    let serves = |pod: &Pod| own_container(pod.containers()).is_some_and(|it| it.readiness_probe.is_some());
    // A pool from a file may run any image.
    let is_built_in = |pod: &Pod| own_container(pod.containers()).is_some_and(|it| builtin::is_runtime(it.image()));
    let has_python = |pod: &&&Pod| !api::is_from_pool_file(&pod.metadata) || is_built_in(pod);
    let from = ready.iter().find(has_python).copied();
    let to = ready.iter().copied().find(|pod| serves(pod) && from.is_some_and(|from| from.name() != pod.name()));
    let (Some(from), Some(to)) = (from, to) else {
        if let Some(pod) = ready.iter().find(|pod| pod.metadata.annotation(keys::OPEN_NETWORK).is_some()) {
            let why = format!("not checked: {} started under --allow-open-network", pod.name());
            return Check::new(State::Warn, "isolation", why);
        }
        let lack =
            if ready.len() < 2 { "two sandboxes (--replicas 2)" } else { "a sandbox with Python, and one that serves" };
        return Check::ok("isolation", format!("not checked: it needs {lack}"));
    };
    let address = to.status.as_ref().and_then(|status| status.pod_ip.as_deref()).unwrap_or_default();
    let command = ["python3", "-I", "-S", "-c", CONNECT, address, &api::RUNTIME_PORT.to_string()];
    let answer = capture(&Handle::new(cluster, from.clone(), None), &command, &[]).await.map(|(_, printed)| printed);
    let [source, target] = [from, to].map(|pod| pod.name());
    match answer.as_deref().map(str::trim) {
        Ok("refused") => Check::ok("isolation", format!("enforced: {source} cannot connect to {target}")),
        Ok("connected") => not_enforced("isolation".into(), from, &format!("to {target}")),
        _ => Check::new(State::Warn, "isolation", format!("not checked: {source} could not run python3")),
    }
}

/// The row for a sandbox that reached what its pool forbids. It is a failure unless the pool was allowed an open network.
pub(super) fn not_enforced(name: String, pod: &Pod, what: &str) -> Check {
    let state = if pod.metadata.annotation(keys::OPEN_NETWORK).is_some() { State::Warn } else { State::Fail };
    let advice = "use a network plugin that enforces NetworkPolicy; k3s needs the kernel's ipset modules";
    Check::new(state, name, format!("not enforced: {} can connect {what}; {advice}", pod.name()))
}

pub(super) fn limits(name: String, abilities: &Abilities, pool: &Description, pids_limit: Option<i64>) -> Check {
    let amount = |limit: &Option<String>| limit.clone().unwrap_or("not limited".into());
    let has_disk_limit = pool.disk.is_some();
    let how = match (has_disk_limit, abilities.guards_disk()) {
        (false, _) => "",
        (true, true) => " (enforced)",
        (true, false) => " (kubelet looks about once a minute)",
    };
    let processes = pool.processes.filter(|_| abilities.guards_processes()).map(i64::from).or(pids_limit);
    let of_processes = match processes {
        Some(count @ 1..) => count.to_string(),
        Some(_) if abilities.is_local() => "not limited until the cluster is restarted".into(),
        Some(_) => "not limited, as kubelet has no podPidsLimit".into(),
        None => "not checked, as kubelet's settings cannot be read".into(),
    };
    let all_hold = has_disk_limit && processes.is_none_or(|count| count > 0);
    let detail = format!(
        "cpu {}, memory {}, disk {}{how}, processes {of_processes}",
        amount(&pool.cpu),
        amount(&pool.memory),
        amount(&pool.disk)
    );
    Check::new(if all_hold { State::Ok } else { State::Warn }, name, detail)
}

/// The limit on the processes of each pod. `node` is one that runs sandboxes.
pub(super) async fn pod_pids_limit(cluster: &Connection, node: Option<&Object>) -> Option<i64> {
    let path = node?.id.path() + "/proxy/configz";
    let answer = cluster.within(KUBELET_ANSWERS_WITHIN).fetch(&path).await.ok()?;
    serde_json::from_slice::<Value>(&answer).ok()?["kubeletconfig"]["podPidsLimit"].as_i64()
}
