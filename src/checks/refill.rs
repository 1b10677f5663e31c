//! Tells a pool that is refilling, as after every `run`, from one that is stuck.

use jiff::{SignedDuration, Timestamp};

use crate::{
    api::{self, Blueprint, Sandbox, SandboxWarmPool},
    cluster::abilities::Abilities,
    k8s::{
        health, kinds,
        meta::created_at,
        node::NodeFacts,
        pod::{ContainerFacts, Phase, PodFacts},
        quantity::Quantity,
        readiness::Readiness,
        view::View,
    },
    profile::pools::{self, members, pod_of, template_of},
};

/// Its image may have to be pulled.
const STARTS_WITHIN: SignedDuration = SignedDuration::from_mins(5);
const ANSWERS_WITHIN: SignedDuration = SignedDuration::from_mins(1);
/// Of a node's CPU, what the cluster's own pods are taken to need.
const SPARE: f64 = 0.2;

/// A released sandbox holds its CPU until its pod has ended.
fn makes_room(view: &View, now: Timestamp) -> bool {
    let mut deadlines = view.all(kinds::POD).filter_map(|pod| pod.meta.deletion_timestamp.as_ref());
    deadlines.any(|deadline| now.duration_since(deadline.0) < ANSWERS_WITHIN)
}

/// Whether a sandbox that is not ready is only new.
pub(super) fn is_starting(sandbox: &Sandbox, view: &View, now: Timestamp) -> bool {
    let Some(pod) = pod_of(sandbox, view) else { return false };
    let age = created_at(&pod.metadata).map_or(SignedDuration::ZERO, |born| now.duration_since(born));
    match pools::sandbox_state(sandbox, view) {
        Readiness::Waiting(..) if pod.phase() == Phase::Running => age < ANSWERS_WITHIN,
        Readiness::Waiting(..) => age < STARTS_WITHIN,
        Readiness::Stuck(_) => pod.is_unschedulable() && makes_room(view, now),
        Readiness::Met | Readiness::Vanished(_) => false,
    }
}

/// Whether a pool that is not full has all its sandboxes on their way.
pub(super) fn is_refilling(pool: &SandboxWarmPool, view: &View, now: Timestamp) -> bool {
    let Some(template) = template_of(pool, view) else { return false };
    let is_sound = |member| pools::sandbox_state(member, view) == Readiness::Met || is_starting(member, view, now);
    let has_enough = members(pool, view).count() as i32 >= pool.spec.replicas;
    has_enough && pools::outdated(pool, template, view) == 0 && members(pool, view).all(is_sound)
}

fn cores(amount: Option<&str>) -> f64 {
    amount.and_then(|amount| amount.parse::<Quantity>().ok()).map_or(0.0, |quantity| quantity.value)
}

fn cores_asked_by(blueprint: &Blueprint) -> f64 {
    blueprint.own_container().map_or(0.0, |container| cores(container.request_of("cpu")))
}

/// The flag of `sandbox up` with which the pool would fit, if it is short of CPU and a lower `--cpu` can help.
pub(super) fn flags_that_fit(pool: &SandboxWarmPool, view: &View, abilities: &Abilities) -> Option<String> {
    members(pool, view).filter_map(|member| pod_of(member, view)).find(|pod| health::finds_no_room_for(pod, "cpu"))?;
    let blueprint = &template_of(pool, view)?.spec.blueprint;
    let mut share = cores_asked_by(blueprint) / 2.0;
    if !abilities.nodes.is_empty() {
        let offered: f64 = abilities.typed_nodes().iter().map(|node| cores(node.allocatable("cpu"))).sum();
        let in_use = view.every::<Sandbox>().filter(|sandbox| !api::POOL.controls(&sandbox.metadata));
        let in_use: f64 = in_use.map(|sandbox| cores_asked_by(&sandbox.spec.blueprint)).sum();
        let warm: f64 = view.every::<SandboxWarmPool>().map(|pool| f64::from(pool.spec.replicas)).sum();
        // One more, for the sandbox that a `run` takes.
        share = share.min((offered * (1.0 - SPARE) - in_use) / (warm + 1.0)).min(1.0);
    }
    let millicores = (share * 100.0).floor() * 10.0;
    (millicores >= 10.0).then(|| format!("--cpu {millicores}m"))
}
