//! The profile's rows of `status`.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, future::try_join_all};
use jiff::Timestamp;

use super::{limits, pool, refill, remote};
use crate::{
    api::{self, keys},
    apply::{Connection, health, wait::View},
    client::{SandboxPod, capture},
    cluster::Abilities,
    finding::{Check, State},
    host::cpuset::CpuSet,
    object::{Meta, Object, kinds},
};

const UP: &str = "k3d-gpu sandbox up";
/// Just after a hand-over, a pool has no new sandbox yet, or no room for it.
const PATIENCE: Duration = Duration::from_secs(5);
const CONNECT: &str = "import socket, sys
try: socket.create_connection((sys.argv[1], int(sys.argv[2])), 1)
except OSError: print('refused')
else: print('connected')";

/// A colleague's pool or sandbox is shown, but its trouble is not ours.
fn is_of_profile(blueprint: &Object) -> bool {
    blueprint.at("/spec/podTemplate/metadata/labels")[keys::CORES].is_string()
}

fn failing_only_if(counts: bool, check: Check) -> Check {
    Check { state: if check.state == State::Fail && !counts { State::Warn } else { check.state }, ..check }
}

async fn read(cluster: &Connection) -> Result<View> {
    let sources = pool::sources();
    Ok(try_join_all(sources.iter().map(|source| cluster.list_whole(source))).await?.into_iter().flatten().collect())
}

/// A view in which nothing of ours fails, unless it goes on failing.
async fn read_patiently(cluster: &Connection, abilities: &Abilities) -> Result<View> {
    let began = Instant::now();
    loop {
        let view = read(cluster).await?;
        let pools = view.all(api::POOL).map(|pool| of_pool(pool, &view, abilities, cluster.now()));
        let sandboxes = view.all(api::SANDBOX).filter(|sandbox| !sandbox.meta.terminating());
        let sandboxes = sandboxes.map(|sandbox| readiness(sandbox, &view, cluster.now()));
        let has_failure = pools.chain(sandboxes).any(|check| check.state == State::Fail);
        if !has_failure || began.elapsed() >= PATIENCE.min(cluster.timeout() / 2) {
            return Ok(view);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn of_pool(pool: &Object, view: &View, abilities: &Abilities, now: Timestamp) -> Check {
    let count = format!("{} of {} ready", pool.number("/status/readyReplicas"), pool.number("/spec/replicas"));
    let mut health = pool::state(&pool.id, view).health(&count);
    if health.is_err() && refill::is_refilling(pool, view, now) {
        health = Ok(format!("{count}, refilling"));
    }
    let check = Check::of(&pool.id, health);
    if !crate::ownership::labelled(pool) && !refill::template_of(pool, view).is_some_and(is_of_profile) {
        return failing_only_if(false, check);
    }
    let mut pods = pool::members(pool, view).filter_map(|member| pool::pod_of(member, view));
    match refill::flags_that_fit(pool, view, abilities) {
        Some(flags) => check.fix(format!("{UP} {flags}")),
        // The same again would not fit either, and the row says what makes room.
        None if pods.any(health::is_unschedulable) => check,
        None => check.fix(UP),
    }
}

fn readiness(sandbox: &Object, view: &View, now: Timestamp) -> Check {
    let role = if api::POOL.controls(&sandbox.meta) { "warm" } else { "in use" };
    let health = if sandbox.text("/spec/operatingMode") == "Suspended" {
        Ok("suspended".into())
    } else if refill::is_starting(sandbox, view, now) {
        Ok(format!("starting, {role}"))
    } else {
        pool::sandbox_state(sandbox, view).health(format!("ready, {role}"))
    };
    failing_only_if(is_of_profile(sandbox), Check::of(&sandbox.id, health))
}

/// When the pools were `just_filled`, what is not ready now is being claimed or replaced by someone else's job.
pub async fn run(cluster: &Connection, abilities: &Abilities, just_filled: bool) -> Result<Vec<Check>> {
    let view = if just_filled { read(cluster).await? } else { read_patiently(cluster, abilities).await? };
    let mut checks = Vec::new();
    for pool in view.all(api::POOL) {
        checks.push(failing_only_if(!just_filled, of_pool(pool, &view, abilities, cluster.now())));
    }
    if view.all(api::POOL).next().is_none() {
        checks.push(Check::new(State::Warn, "profile", "not installed").fix(UP));
    }
    let sandboxes = view.all(api::SANDBOX).filter(|sandbox| !sandbox.meta.terminating());
    let rows =
        futures::stream::iter(sandboxes.map(|sandbox| of_sandbox(cluster, abilities, sandbox, &view, just_filled)))
            .buffered(8)
            .collect::<Vec<_>>();
    let (rows, isolation, limits, remote) = tokio::join!(
        rows,
        isolation(cluster, &view),
        of_limits(cluster, abilities, &view),
        of_remote(abilities, &view)
    );
    checks.extend(rows);
    if view.all(api::TEMPLATE).any(is_of_profile) {
        checks.push(match (abilities.efficient_cpus(None), &abilities.denied) {
            (Some(cpus), _) => Check::ok("efficiency cores", cpus.to_string()),
            (None, Some(denial)) => Check::new(State::Warn, "efficiency cores", format!("not checked: {denial}")),
            (None, None) if abilities.is_hybrid() => {
                Check::ok("efficiency cores", "as each sandbox's kernel lists them")
            }
            (None, None) => Check::ok("efficiency cores", "none on this cluster's nodes, so sandboxes use any core"),
        });
        checks.push(isolation);
    }
    checks.extend(limits);
    checks.extend(remote);
    Ok(checks)
}

async fn of_sandbox(
    cluster: &Connection,
    abilities: &Abilities,
    sandbox: &Object,
    view: &View,
    just_filled: bool,
) -> Check {
    let check = failing_only_if(!just_filled, readiness(sandbox, view, cluster.now()));
    let wants_pinning =
        |pod: &&Object| check.state == State::Ok && pod.is("Ready") && pod.meta.label(keys::CORES) == Some("efficient");
    let Some(pod) = pool::pod_of(sandbox, view).filter(wants_pinning) else { return check };
    match cores(cluster, abilities, &SandboxPod(pod.clone())).await {
        Ok(None) => check,
        Ok(Some((allowed, efficient))) if allowed.0.is_subset(&efficient.0) => {
            Check { detail: format!("{}, on CPUs {allowed}", check.detail), ..check }
        }
        Ok(Some((allowed, efficient))) => {
            let why = if abilities.is_local() {
                "it was started without the current `efficient` runtime class"
            } else {
                "the NRI balloons policy is down or has no efficiency core left"
            };
            let advice = "`k3d-gpu sandbox up` replaces warm sandboxes, and `k3d-gpu doctor` checks the node";
            let detail =
                format!("may run on CPUs {allowed}, but the efficiency cores are {efficient}: {why}; {advice}");
            Check::of(&sandbox.id, Err(detail)).fix(format!("{UP} --cores any"))
        }
        // It was claimed and released while we looked.
        Err(_) if SandboxPod(pod.clone()).lost(cluster).await.is_some() => check,
        Err(error) => Check { state: State::Fail, detail: format!("its CPUs could not be read: {error:#}"), ..check },
    }
}

async fn of_limits(cluster: &Connection, abilities: &Abilities, view: &View) -> Option<Check> {
    let template = view.all(api::TEMPLATE).find(|template| is_of_profile(template))?;
    let runs_sandboxes = |node: &&Object| view.all(kinds::POD).any(|pod| pod.text("/spec/nodeName") == node.id.name);
    let node = abilities.nodes.iter().find(runs_sandboxes).or(abilities.nodes.first());
    Some(limits::check(cluster, abilities, template, node).await)
}

/// The CPUs that the pod may use and its node's efficiency cores, if it has any.
async fn cores(cluster: &Connection, abilities: &Abilities, pod: &SandboxPod) -> Result<Option<(CpuSet, CpuSet)>> {
    let read = async |file| capture(cluster, pod, &["cat", file], &[]).await.map(|(_, text)| text);
    let efficient = match abilities.efficient_cpus(Some(pod.0.text("/spec/nodeName"))) {
        None if abilities.is_hybrid() => read("/sys/devices/cpu_atom/cpus").await?.parse().ok(),
        recorded => recorded,
    };
    let Some(efficient) = efficient else { return Ok(None) };
    let allowed = CpuSet::allowed(&read("/proc/self/status").await?)
        .ok_or_else(|| anyhow::anyhow!("it shows no Cpus_allowed_list"))?;
    Ok(Some((allowed, efficient)))
}

/// The target is ready, so its port is known to be open.
async fn isolation(cluster: &Connection, view: &View) -> Check {
    let mut ready = view
        .all(kinds::POD)
        .filter(|pod| pod.meta.label(keys::CORES).is_some() && pod.is("Ready") && !pod.meta.terminating());
    let (Some(from), Some(to)) = (ready.next(), ready.next()) else {
        return Check::ok("isolation", "not checked: it takes two sandboxes (--replicas 2)");
    };
    let command = ["python3", "-I", "-S", "-c", CONNECT, to.text("/status/podIP"), &api::RUNTIME_PORT.to_string()];
    let answer = capture(cluster, &SandboxPod(from.clone()), &command, &[]).await.map(|(_, printed)| printed);
    let (from, to) = (&from.id.name, &to.id.name);
    match answer.as_deref().map(str::trim) {
        Ok("refused") => Check::ok("isolation", format!("enforced: {from} cannot connect to {to}")),
        Ok("connected") => {
            let advice = "use a network plugin that enforces NetworkPolicy; k3s needs the kernel's ipset modules";
            Check::new(State::Warn, "isolation", format!("not enforced: {from} can connect to {to}; {advice}"))
        }
        _ => Check::new(State::Warn, "isolation", format!("not checked: {from} could not run python3")),
    }
}

async fn of_remote(abilities: &Abilities, view: &View) -> Option<Check> {
    let endpoint = view.all(api::TEMPLATE).find_map(remote::Endpoint::of_template)?;
    let (name, allowed) = (format!("remote {endpoint:?}"), remote::listed(&endpoint.addresses));
    let check = match remote::resolve(&endpoint.host).await {
        Err(error) => Check::new(State::Fail, name, format!("{error:#}")),
        Ok(now) if now != endpoint.addresses => Check::new(
            State::Fail,
            name,
            format!("has moved to {}; sandboxes may reach {allowed}", remote::listed(&now)),
        ),
        Ok(_) if abilities.is_local() => {
            return Some(Check::new(
                State::Warn,
                name,
                "a local cluster has no route out, so sandboxes cannot reach it",
            ));
        }
        Ok(_) => Check::ok(name, format!("sandboxes may reach {allowed} and nothing else")),
    };
    Some(check.fix(format!("{UP} --remote")))
}
