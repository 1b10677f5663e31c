//! Whether a kept sandbox still has its files. A pod that replaces another has the same name and is just as ready.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::SandboxPod;
use crate::{
    api::{WORK_FOLDERS, keys},
    apply::health,
    cluster::local::images,
    object::{Meta, Object, items, text},
};

/// The node's clock may be ahead of the controller's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);

/// Each has a sentence for the user.
pub(super) enum Loss {
    All(String),
    Part(String),
}

/// The annotations that tie a claim to what holds its files now. A persistent volume outlasts both pod and container.
pub(super) fn record(pod: &SandboxPod) -> Value {
    if pod.0.items("/spec/volumes").iter().any(|volume| volume["persistentVolumeClaim"].is_object()) {
        return json!({});
    }
    let mut annotations = json!({keys::KEPT_POD: pod.0.meta.uid()});
    let mounts = items(&pod.container()["volumeMounts"]);
    let is_mounted = |(folder, _): &(&str, &str)| mounts.iter().any(|mount| mount["mountPath"] == *folder);
    if !WORK_FOLDERS.iter().all(is_mounted) {
        annotations[keys::KEPT_CONTAINER] = pod.container_status()["containerID"].clone();
    }
    annotations
}

pub(super) fn of(claim: &Object, pod: Option<&SandboxPod>) -> Option<Loss> {
    let name = &claim.id.name;
    if let Some(why) = why_all_is_lost(claim, pod) {
        return Some(Loss::All(format!(
            "the files of sandbox {name} are gone: {why}. `k3d-gpu sandbox rm {name}` removes it, and \
             `k3d-gpu sandbox run --keep` gives you another"
        )));
    }
    let pod = pod?;
    // In the built-in image, nothing but the work folders can be written.
    if claim.meta.annotation(keys::KEPT_POD).is_some() && images::is_runtime(text(&pod.container()["image"])) {
        return None;
    }
    let first_ready: Timestamp = claim.meta.annotation(keys::FIRST_READY)?.parse().ok()?;
    let started: Timestamp = text(&pod.container_status()["state"]["running"]["startedAt"]).parse().ok()?;
    let message = format!("sandbox {name} restarted at {started}; files written before then outside a volume are gone");
    (started.duration_since(first_ready) > CLOCK_SLACK).then_some(Loss::Part(message))
}

fn why_all_is_lost(claim: &Object, pod: Option<&SandboxPod>) -> Option<String> {
    let kept_pod = claim.meta.annotation(keys::KEPT_POD)?;
    let Some(pod) = pod.filter(|pod| pod.0.meta.uid() == kept_pod && !pod.0.meta.terminating()) else {
        return Some("they were lost when its pod was deleted".into());
    };
    if let Some(why) = health::why_stopped(&pod.0) {
        return Some(why);
    }
    let kept_container = claim.meta.annotation(keys::KEPT_CONTAINER)?;
    let container = pod.container_status()["containerID"].as_str()?;
    (container != kept_container).then(|| "they were lost when its container restarted".into())
}
