//! The profile's rows of `status`.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, future::try_join_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::{confinement, limits, network, nodes, refill};
use crate::{
    api::{self, Blueprint, OperatingMode, Sandbox, SandboxTemplate, SandboxWarmPool, keys},
    cluster::abilities::Abilities,
    finding::{Check, State},
    install::options::UP,
    k8s::{connection::Connection, meta::Meta, object::Object, pod::PodFacts, typed::Typed, view::View},
    ownership::verdict::{LABEL, US},
    profile::{
        description::Description,
        pools::{self, members, pod_of, template_of},
    },
};

/// Just after a hand-over, a pool has no new sandbox yet, or no room for it.
const PATIENCE: Duration = Duration::from_secs(5);
const SANDBOXES_AT_ONCE: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moment {
    /// What is not ready now is being claimed or replaced by someone else's job.
    JustFilled,
    Any,
}

pub(crate) async fn rows(cluster: &Connection, abilities: &Abilities, moment: Moment) -> Result<Vec<Check>> {
    let view = match moment {
        Moment::JustFilled => read(cluster).await?,
        Moment::Any => read_patiently(cluster, abilities).await?,
    };
    let mut checks = Vec::new();
    for pool in view.every::<SandboxWarmPool>() {
        checks.push(failing_only_if(moment == Moment::Any, of_pool(pool, &view, abilities, cluster.now())));
    }
    if view.all(api::POOL).next().is_none() {
        checks.push(Check::new(State::Warn, "profile", "not installed").fix(UP));
    }
    let sandboxes = living(&view).map(|sandbox| of_sandbox(cluster, abilities, sandbox, &view, moment));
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
    checks.extend(networks.into_iter().map(|check| failing_only_if(moment == Moment::Any, check)));
    checks.extend(limits);
    checks.extend(nodes::withdrawn_gpus(abilities));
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

fn failing_only_if(counts: bool, check: Check) -> Check {
    Check { state: if check.state == State::Fail && !counts { State::Warn } else { check.state }, ..check }
}

async fn read(cluster: &Connection) -> Result<View> {
    let sources = pools::sources();
    Ok(try_join_all(sources.iter().map(|source| cluster.list_whole(source))).await?.into_iter().flatten().collect())
}

/// A view in which nothing of ours fails, unless it goes on failing.
async fn read_patiently(cluster: &Connection, abilities: &Abilities) -> Result<View> {
    let began = Instant::now();
    loop {
        let view = read(cluster).await?;
        let pools = view.every().map(|pool| of_pool(pool, &view, abilities, cluster.now()));
        let sandboxes = living(&view).map(|sandbox| readiness(sandbox, &view, cluster.now()));
        let has_failure = pools.chain(sandboxes).any(|check| check.state == State::Fail);
        if !has_failure || began.elapsed() >= PATIENCE.min(cluster.timeout() / 2) {
            return Ok(view);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn of_pool(pool: &SandboxWarmPool, view: &View, abilities: &Abilities, now: Timestamp) -> Check {
    let count = format!("{} of {} ready", pool.ready_replicas(), pool.spec.replicas);
    let mut health = pools::state(&pool.id(), view).health(&count);
    if health.is_err() && refill::is_refilling(pool, view, now) {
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
    match refill::flags_that_fit(pool, view, abilities) {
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
    } else if refill::is_starting(sandbox, view, now) {
        Ok(format!("starting, {role}"))
    } else {
        pools::sandbox_state(sandbox, view).health(format!("ready, {role}"))
    };
    failing_only_if(is_of_profile(&sandbox.spec.blueprint), Check::of(&sandbox.id(), health))
}

async fn of_sandbox(
    cluster: &Connection,
    abilities: &Abilities,
    sandbox: &Sandbox,
    view: &View,
    moment: Moment,
) -> Check {
    let check = failing_only_if(moment == Moment::Any, readiness(sandbox, view, cluster.now()));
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

/// One row for the pools of the flags, and one for each pool from a file.
async fn of_limits(cluster: &Connection, abilities: &Abilities, view: &View) -> Vec<Check> {
    let ours = view.every::<SandboxTemplate>().filter(|template| is_of_profile(&template.spec.blueprint));
    let (from_files, of_flags): (Vec<_>, Vec<_>) = ours.partition(|it| api::is_from_pool_file(&it.metadata));
    if from_files.is_empty() && of_flags.is_empty() {
        return Vec::new();
    }
    let runs_sandboxes = |node: &&Object| view.every::<Pod>().any(|pod| pod.node_name() == node.id.name);
    let node = abilities.nodes.iter().find(runs_sandboxes).or(abilities.nodes.first());
    let of_kubelet = limits::of_kubelet(cluster, node).await;
    let row = |name: String, template: &SandboxTemplate| {
        Some(limits::check(name, abilities, &Description::of(view.get(&template.id())?), of_kubelet))
    };
    let first = of_flags.first().and_then(|template| row("limits".into(), template));
    let others = from_files.iter().filter_map(|template| row(format!("limits of {}", template.name()), template));
    first.into_iter().chain(others).collect()
}
