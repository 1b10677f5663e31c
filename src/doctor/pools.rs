//! The rows of `status` about pools and their sandboxes. A pool that refills, as after every `run`, is not stuck.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;

use super::{confinement, machine, machine::failing_only_if, network};
use crate::{
    api,
    api::{Blueprint, OperatingMode, Sandbox, SandboxTemplate, SandboxWarmPool, keys},
    cluster::{abilities::Abilities, advice::UP},
    finding::{Check, State},
    k8s::{
        Connection, ContainerExt, Meta, NodeExt, Object, Phase, PodExt, Readiness, Typed, View, amount, created_at,
        health, kinds,
    },
    ownership::{LABEL, US},
    pool::{
        description::Description,
        readiness,
        readiness::{members, pod_of, template_of},
    },
};

/// Just after a hand-over, a pool has no new sandbox yet, or no room for it.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
const SANDBOXES_AT_ONCE: usize = 8;
/// Its image may have to be pulled.
const STARTS_WITHIN: SignedDuration = SignedDuration::from_mins(5);
const ANSWERS_WITHIN: SignedDuration = SignedDuration::from_mins(1);
/// Of a node's CPU, what the cluster's own pods are taken to need.
const SPARE: f64 = 0.2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CheckTime {
    /// What is not ready now is being claimed or replaced by someone else's job.
    JustFilled,
    Any,
}

pub(crate) async fn rows(cluster: &Connection, abilities: &Abilities, time: CheckTime) -> Result<Vec<Check>> {
    let view = match time {
        CheckTime::JustFilled => cluster.view(&readiness::sources()).await?,
        CheckTime::Any => read_until_healthy(cluster, abilities).await?,
    };
    let mut checks = Vec::new();
    for pool in view.every::<SandboxWarmPool>() {
        checks.push(failing_only_if(time == CheckTime::Any, of_pool(pool, &view, abilities, cluster.now())));
    }
    if view.all(api::POOL).next().is_none() {
        checks.push(Check::new(State::Warn, "profile", "not installed").fix(UP));
    }
    let sandboxes = living(&view).map(|sandbox| of_sandbox(cluster, abilities, sandbox, &view, time));
    let (sandboxes, isolation, networks, limits) = tokio::join!(
        futures::stream::iter(sandboxes).buffered(SANDBOXES_AT_ONCE).collect::<Vec<_>>(),
        confinement::isolation(cluster, &view),
        network::rows(cluster, abilities, &view),
        of_limits(cluster, abilities, &view)
    );
    checks.extend(sandboxes);
    for (id, why) in view.unreadable::<SandboxWarmPool>().chain(view.unreadable::<Sandbox>()) {
        checks.push(failing_only_if(false, Check::of(id, Err(format!("{why:#}")))));
    }
    if our_template(&view).is_some() {
        checks.push(confinement::efficiency_cores(abilities));
        checks.push(isolation);
    }
    checks.extend(networks.into_iter().map(|check| failing_only_if(time == CheckTime::Any, check)));
    checks.extend(limits);
    checks.extend(machine::withdrawn_gpus(abilities));
    checks.extend(view.all(api::TEMPLATE).filter_map(with_key_inside));
    Ok(checks)
}

/// For a template of version 0.2's remote mode that has no gateway.
fn with_key_inside(template: &Object) -> Option<Check> {
    let host = template
        .meta
        .annotation(keys::OLD_REMOTE_HOST)
        .filter(|_| template.meta.annotation(keys::NETWORK).is_none())?;
    Some(Check::new(State::Warn, format!("remote {host}"), "its sandboxes can read the key").fix(UP))
}

/// A colleague's pool or sandbox is shown, but its trouble is not ours.
fn is_of_profile(blueprint: &Blueprint) -> bool {
    blueprint.pod_template.metadata.labels.contains_key(keys::CORES)
}

fn our_template(view: &View) -> Option<&SandboxTemplate> {
    view.every::<SandboxTemplate>().find(|template| is_of_profile(&template.spec.blueprint))
}

fn living(view: &View) -> impl Iterator<Item = &Sandbox> {
    view.every::<Sandbox>().filter(|sandbox| !sandbox.metadata.terminating())
}

/// A view in which nothing of ours fails, unless it goes on failing.
async fn read_until_healthy(cluster: &Connection, abilities: &Abilities) -> Result<View> {
    let began = Instant::now();
    loop {
        let view = cluster.view(&readiness::sources()).await?;
        let pools = view.every().map(|pool| of_pool(pool, &view, abilities, cluster.now()));
        let sandboxes = living(&view).map(|sandbox| readiness(sandbox, &view, cluster.now()));
        let has_failure = pools.chain(sandboxes).any(|check| check.state == State::Fail);
        if !has_failure || began.elapsed() >= GRACE_PERIOD.min(cluster.timeout() / 2) {
            return Ok(view);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn of_pool(pool: &SandboxWarmPool, view: &View, abilities: &Abilities, now: Timestamp) -> Check {
    let count = format!("{} of {} ready", pool.ready_replicas(), pool.spec.replicas);
    let mut health = readiness::state(&pool.id(), view).health(&count);
    if health.is_err() && is_refilling(pool, view, now) {
        health = Ok(format!("{count}, refilling"));
    }
    let check = Check::of(&pool.id(), health);
    let has_our_template = template_of(pool, view).is_some_and(|template| is_of_profile(&template.spec.blueprint));
    if pool.metadata.label(LABEL) != Some(US) && !has_our_template {
        return failing_only_if(false, check);
    }
    // `sandbox up` mends it only with its file, and the cluster does not know where that is.
    if api::is_from_pool_file(&pool.metadata) {
        return check;
    }
    let mut pods = members(pool, view).filter_map(|member| pod_of(member, view));
    match flags_that_fit(pool, view, abilities) {
        Some(flags) => check.fix(format!("{UP} {flags}")),
        // The same again would not fit either, and the row says what makes room.
        None if pods.any(|pod| pod.is_unschedulable()) => check,
        None => check.fix(UP),
    }
}

fn readiness(sandbox: &Sandbox, view: &View, now: Timestamp) -> Check {
    let role = if api::POOL.controls(&sandbox.metadata) { "warm" } else { "in use" };
    let health = if sandbox.spec.operating_mode == OperatingMode::Suspended {
        Ok("suspended".into())
    } else if is_starting(sandbox, view, now) {
        Ok(format!("starting, {role}"))
    } else {
        readiness::sandbox_state(sandbox, view).health(format!("ready, {role}"))
    };
    failing_only_if(is_of_profile(&sandbox.spec.blueprint), Check::of(&sandbox.id(), health))
}

async fn of_sandbox(
    cluster: &Connection,
    abilities: &Abilities,
    sandbox: &Sandbox,
    view: &View,
    time: CheckTime,
) -> Check {
    let check = failing_only_if(time == CheckTime::Any, readiness(sandbox, view, cluster.now()));
    let wants_pinning = |pod: &&Pod| pod.is_ready() && pod.metadata.label(keys::CORES) == Some("efficient");
    let pod = pod_of(sandbox, view);
    let mut check = match pod.filter(wants_pinning) {
        Some(pod) if check.state == State::Ok => confinement::with_cores(check, cluster, abilities, pod).await,
        _ => check,
    };
    if let Some(class) = pod.and_then(|pod| pod.spec.as_ref()?.runtime_class_name.as_ref()) {
        check.detail += &format!("; runtime class {class}");
    }
    check
}

/// One row for the default pools, and one for each pool from a file.
async fn of_limits(cluster: &Connection, abilities: &Abilities, view: &View) -> Vec<Check> {
    let ours = view.every::<SandboxTemplate>().filter(|template| is_of_profile(&template.spec.blueprint));
    let (from_files, of_flags): (Vec<_>, Vec<_>) = ours.partition(|it| api::is_from_pool_file(&it.metadata));
    if from_files.is_empty() && of_flags.is_empty() {
        return Vec::new();
    }
    let runs_sandboxes = |node: &&Object| view.every::<Pod>().any(|pod| pod.node_name() == node.id.name);
    let node = abilities.nodes.iter().find(runs_sandboxes).or(abilities.nodes.first());
    let pids_limit = confinement::pod_pids_limit(cluster, node).await;
    let row = |name: String, template: &SandboxTemplate| {
        Some(confinement::limits(name, abilities, &Description::of(view.get(&template.id())?), pids_limit))
    };
    let first = of_flags.first().and_then(|template| row("limits".into(), template));
    let others = from_files.iter().filter_map(|template| row(format!("limits of {}", template.name()), template));
    first.into_iter().chain(others).collect()
}

/// A released sandbox holds its CPU until its pod has ended.
fn makes_room(view: &View, now: Timestamp) -> bool {
    let mut deadlines = view.all(kinds::POD).filter_map(|pod| pod.meta.deletion_timestamp.as_ref());
    deadlines.any(|deadline| now.duration_since(deadline.0) < ANSWERS_WITHIN)
}

/// Whether a sandbox that is not ready is only new.
fn is_starting(sandbox: &Sandbox, view: &View, now: Timestamp) -> bool {
    let Some(pod) = pod_of(sandbox, view) else { return false };
    let age = created_at(&pod.metadata).map_or(SignedDuration::ZERO, |born| now.duration_since(born));
    match readiness::sandbox_state(sandbox, view) {
        Readiness::Waiting(..) if pod.phase() == Phase::Running => age < ANSWERS_WITHIN,
        Readiness::Waiting(..) => age < STARTS_WITHIN,
        Readiness::Stuck(_) => pod.is_unschedulable() && makes_room(view, now),
        Readiness::Met | Readiness::Vanished(_) => false,
    }
}

/// Whether a pool that is not full has all its sandboxes on their way.
fn is_refilling(pool: &SandboxWarmPool, view: &View, now: Timestamp) -> bool {
    let Some(template) = template_of(pool, view) else { return false };
    let is_sound = |member| readiness::sandbox_state(member, view) == Readiness::Met || is_starting(member, view, now);
    let has_enough = members(pool, view).count() as i32 >= pool.spec.replicas;
    has_enough && readiness::outdated(pool, template, view) == 0 && members(pool, view).all(is_sound)
}

fn cores_asked_by(blueprint: &Blueprint) -> f64 {
    blueprint.own_container().map_or(0.0, |container| amount(container.request_of("cpu")))
}

/// The flag of `sandbox up` with which the pool would fit, if it is short of CPU and a lower `--cpu` can help.
fn flags_that_fit(pool: &SandboxWarmPool, view: &View, abilities: &Abilities) -> Option<String> {
    members(pool, view)
        .filter_map(|member| pod_of(member, view))
        .find(|pod| health::is_unschedulable_for(pod, "cpu"))?;
    let blueprint = &template_of(pool, view)?.spec.blueprint;
    let mut share = cores_asked_by(blueprint) / 2.0;
    if !abilities.nodes.is_empty() {
        let offered: f64 = abilities.typed_nodes().iter().map(|node| amount(node.allocatable("cpu"))).sum();
        let in_use = view.every::<Sandbox>().filter(|sandbox| !api::POOL.controls(&sandbox.metadata));
        let in_use: f64 = in_use.map(|sandbox| cores_asked_by(&sandbox.spec.blueprint)).sum();
        let warm: f64 = view.every::<SandboxWarmPool>().map(|pool| f64::from(pool.spec.replicas)).sum();
        // One more, for the sandbox that a `run` takes.
        share = share.min((offered * (1.0 - SPARE) - in_use) / (warm + 1.0)).min(1.0);
    }
    let millicores = (share * 100.0).floor() * 10.0;
    (millicores >= 10.0).then(|| format!("--cpu {millicores}m"))
}
