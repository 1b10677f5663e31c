//! Tells a pool that is refilling, as after every `run`, from one that is stuck.

use jiff::{SignedDuration, Timestamp};

use super::{Quantity, container_of, pool, revision};
use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    apply::{
        health,
        wait::{State, View},
    },
    cluster::{Abilities, local::images},
    host::invocation::quoted,
    object::{Object, kinds, text},
};

/// Its image may have to be pulled.
const STARTS_WITHIN: SignedDuration = SignedDuration::from_mins(5);
const ANSWERS_WITHIN: SignedDuration = SignedDuration::from_mins(1);
/// Of a node's CPU, what the cluster's own pods are taken to need.
const SPARE: f64 = 0.2;

fn age(object: &Object, now: Timestamp) -> SignedDuration {
    object.meta.creation_timestamp.as_ref().map_or(SignedDuration::ZERO, |born| now.duration_since(born.0))
}

/// A released sandbox holds its CPU until its pod has ended.
fn makes_room(view: &View, now: Timestamp) -> bool {
    let mut deadlines = view.all(kinds::POD).filter_map(|pod| pod.meta.deletion_timestamp.as_ref());
    deadlines.any(|deadline| now.duration_since(deadline.0) < ANSWERS_WITHIN)
}

/// Whether a sandbox that is not ready is only new.
pub(super) fn is_starting(sandbox: &Object, view: &View, now: Timestamp) -> bool {
    let Some(pod) = pool::pod_of(sandbox, view) else { return false };
    match pool::sandbox_state(sandbox, view) {
        State::Waiting(..) if pod.text("/status/phase") == "Running" => age(pod, now) < ANSWERS_WITHIN,
        State::Waiting(..) => age(pod, now) < STARTS_WITHIN,
        State::Stuck(_) => health::is_unschedulable(pod) && makes_room(view, now),
        State::Met | State::Vanished(_) => false,
    }
}

pub(super) fn template_of<'a>(pool: &Object, view: &'a View) -> Option<&'a Object> {
    view.get(&api::TEMPLATE.at(PROFILE_NAMESPACE, pool.text("/spec/sandboxTemplateRef/name")))
}

/// Whether a pool that is not full has all its sandboxes on their way.
pub(super) fn is_refilling(pool: &Object, view: &View, now: Timestamp) -> bool {
    let Some(template) = template_of(pool, view) else { return false };
    let members = Vec::from_iter(pool::members(pool, view));
    let is_sound = |member: &&Object| {
        let is_ready = pool::sandbox_state(member, view) == State::Met;
        revision(member) == revision(template) && (is_ready || is_starting(member, view, now))
    };
    members.len() as i64 >= pool.number("/spec/replicas") && members.iter().all(is_sound)
}

/// The flags of `sandbox up` with which the pool would fit, if it is short of CPU and a lower `--cpu` can help.
pub(super) fn flags_that_fit(pool: &Object, view: &View, abilities: &Abilities) -> Option<String> {
    let lacks_cpu = |pod: &Object| {
        health::is_unschedulable(pod)
            && pod.condition("PodScheduled").is_some_and(|it| text(&it["message"]).contains("cpu"))
    };
    pool::members(pool, view).filter_map(|member| pool::pod_of(member, view)).find(|pod| lacks_cpu(pod))?;
    let cores = |amount: &serde_json::Value| text(amount).parse::<Quantity>().map_or(0.0, |quantity| quantity.value);
    let request = |blueprint: &Object| cores(&container_of(blueprint)["resources"]["requests"]["cpu"]);
    let template = template_of(pool, view)?;
    let wanted: i64 = view.all(api::POOL).map(|pool| pool.number("/spec/replicas")).sum();
    let mut share = request(template) / 2.0;
    if !abilities.nodes.is_empty() {
        let offered: f64 = abilities.nodes.iter().map(|node| cores(node.at("/status/allocatable/cpu"))).sum();
        let in_use: f64 = view.all(api::SANDBOX).filter(|it| !api::POOL.controls(&it.meta)).map(request).sum();
        // One more, for the sandbox that a `run` takes.
        share = share.min((offered * (1.0 - SPARE) - in_use) / (wanted + 1) as f64).min(1.0);
    }
    let millicores = (share * 100.0).floor() * 10.0;
    (millicores >= 10.0).then(|| format!("--cpu {millicores}m{}", other_flags(pool, template)))
}

/// A flag that is left out goes back to its default.
fn other_flags(pool: &Object, template: &Object) -> String {
    let container = container_of(template);
    let mut flags = format!(" --replicas {}", pool.number("/spec/replicas"));
    if let Ok(memory) = text(&container["resources"]["limits"]["memory"]).parse::<Quantity>() {
        flags += &format!(" --memory {}", memory.text);
    }
    let image = text(&container["image"]);
    if !images::is_runtime(image) {
        flags += &format!(" --image {}", quoted(image));
    }
    if template.at("/spec/podTemplate/metadata/labels")[keys::CORES] == "any" && pool.id.name != api::GPU_POOL {
        flags += " --cores any";
    }
    flags
}
