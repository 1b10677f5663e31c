//! Whether a kept sandbox still has its files. A pod that replaces another has the same name and is just as ready.

use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::handle::Handle;
use crate::{
    api::{WORK_FOLDERS, keys},
    image::builtin,
    k8s::{
        meta::{Meta, created_at},
        pod::{ContainerFacts, PodFacts, StatusFacts},
    },
};

/// The node's clock may be ahead of the controller's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);
const POD_DELETED: &str = "they were lost when its pod was deleted";
const CONTAINER_RESTARTED: &str = "they were lost when its container restarted";

/// Each has a sentence for the user.
pub(super) enum Loss {
    All(String),
    Part(String),
}

/// The annotations that tie a claim to what holds its files now. A persistent volume outlasts both pod and container.
pub(super) fn record(sandbox: &Handle) -> Value {
    if sandbox.pod.volumes().iter().any(|volume| volume.persistent_volume_claim.is_some()) {
        return json!({});
    }
    let mut annotations = json!({keys::KEPT_POD: sandbox.pod.metadata.uid()});
    let mounts = sandbox.container().and_then(|container| container.volume_mounts.as_deref()).unwrap_or_default();
    let is_mounted = |(folder, _): &(&str, &str)| mounts.iter().any(|mount| mount.mount_path == *folder);
    if !WORK_FOLDERS.iter().all(is_mounted) {
        annotations[keys::KEPT_CONTAINER] = json!(sandbox.status().and_then(|status| status.container_id.as_ref()));
    }
    annotations
}

pub(super) fn of(claim: &ObjectMeta, sandbox: Option<&Handle>) -> Option<Loss> {
    let name = claim.name.as_deref().unwrap_or_default();
    if let Some(why) = why_all_is_lost(claim, sandbox) {
        return Some(Loss::All(format!(
            "the files of sandbox {name} are gone: {why}. `k3d-gpu sandbox rm {name}` removes it, and \
             `k3d-gpu sandbox run --keep` gives you another"
        )));
    }
    let sandbox = sandbox?;
    // In the built-in image, nothing but the work folders can be written.
    if claim.annotation(keys::KEPT_POD).is_some() && builtin::is_runtime(sandbox.container()?.image()) {
        return None;
    }
    let started = restart_of(claim, sandbox)?;
    Some(Loss::Part(format!(
        "sandbox {name} restarted at {started}; files written before then outside a volume are gone"
    )))
}

fn first_ready(claim: &ObjectMeta) -> Option<Timestamp> {
    claim.annotation(keys::FIRST_READY)?.parse().ok()
}

/// When its container started, if that was after the hand-over.
fn restart_of(claim: &ObjectMeta, sandbox: &Handle) -> Option<Timestamp> {
    let started = sandbox.status()?.started_at()?;
    (started.duration_since(first_ready(claim)?) > CLOCK_SLACK).then_some(started)
}

/// For a claim with no record of its pod, as the SDK's.
fn why_lost_by_the_times(claim: &ObjectMeta, sandbox: &Handle) -> Option<String> {
    let holders = record(sandbox);
    if holders.get(keys::KEPT_POD).is_some() && created_at(&sandbox.pod.metadata)? > first_ready(claim)? {
        return Some(POD_DELETED.into());
    }
    let has_lost_container = holders.get(keys::KEPT_CONTAINER).is_some() && restart_of(claim, sandbox).is_some();
    has_lost_container.then(|| CONTAINER_RESTARTED.into())
}

fn why_all_is_lost(claim: &ObjectMeta, sandbox: Option<&Handle>) -> Option<String> {
    let Some(kept_pod) = claim.annotation(keys::KEPT_POD) else { return why_lost_by_the_times(claim, sandbox?) };
    let Some(sandbox) = sandbox.filter(|it| it.pod.metadata.uid() == kept_pod && !it.pod.metadata.terminating()) else {
        return Some(POD_DELETED.into());
    };
    if let Some(why) = sandbox.pod.why_stopped() {
        return Some(why);
    }
    let kept_container = claim.annotation(keys::KEPT_CONTAINER)?;
    let container = sandbox.status()?.container_id.as_deref()?;
    (container != kept_container).then(|| CONTAINER_RESTARTED.into())
}
