//! One sandbox: its pod as it was found, its container, and whether it has since died or lost its files.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, Volume, VolumeMount};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    api,
    api::{
        USERS_VOLUME, WORK_FOLDERS,
        abilities::{DISK, KEEPS_FILES},
        keys, own_container,
    },
    daemons::node::requests::ExceededLimit,
    image::builtin,
    k8s::{Connection, ContainerExt, ContainerStatusExt, Meta, PodExt, Quantity, Typed, created_at},
};

const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
/// The node's clock may be ahead of the controller's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);
const POD_DELETED: &str = "they were lost when its pod was deleted";
const CONTAINER_RESTARTED: &str = "they were lost when its container restarted";

pub(crate) struct Termination {
    pub(crate) why: String,
    pub(crate) limit: Option<ExceededLimit>,
}

#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) cluster: Connection,
    pub(crate) pod: Pod,
    pub(crate) container: String,
}

impl Handle {
    /// `named` is what its Sandbox calls the container, if that is known.
    pub(crate) fn new(cluster: &Connection, pod: Pod, named: Option<&str>) -> Self {
        let by_name = pod.containers().iter().find(|container| Some(container.name.as_str()) == named);
        let container = by_name.or(own_container(pod.containers())).map(|it| it.name.clone()).unwrap_or_default();
        Self { cluster: cluster.clone(), pod, container }
    }

    pub(super) fn container(&self) -> Option<&Container> {
        self.pod.containers().iter().find(|container| container.name == self.container)
    }

    pub(super) fn mounts(&self) -> &[VolumeMount] {
        self.container().and_then(|container| container.volume_mounts.as_deref()).unwrap_or_default()
    }

    /// Whether its node holds its files as a layer, and so can copy them and run jobs beside it.
    pub(super) fn has_layer_on_node(&self) -> bool {
        self.pod.metadata.annotation(KEEPS_FILES) == Some("true")
    }

    pub(super) fn status(&self) -> Option<&ContainerStatus> {
        self.pod.status_of(&self.container)
    }

    pub(crate) fn limit(&self, resource: &str) -> Option<&str> {
        self.container()?.limit_of(resource)
    }

    /// In bytes.
    pub(crate) fn disk_limit(&self) -> Option<u64> {
        Some(self.limit(DISK)?.parse::<Quantity>().ok()?.value as u64)
    }

    /// The disk limit, unless it has a volume that this does not bound.
    pub(super) fn room_for_files(&self) -> Option<u64> {
        let is_bounded = |volume: &Volume| {
            let is_small = volume.config_map.is_some() || volume.secret.is_some() || volume.projected.is_some();
            is_small
                || self.mounts().iter().any(|mount| mount.name == volume.name && mount.read_only == Some(true))
                || volume.name == api::SHARED_MEMORY_VOLUME
                || volume
                    .empty_dir
                    .as_ref()
                    .is_some_and(|folder| folder.medium.as_deref().unwrap_or_default().is_empty())
        };
        self.disk_limit().filter(|_| self.pod.volumes().iter().all(is_bounded))
    }

    pub(crate) fn is_from_pool_file(&self) -> bool {
        api::is_from_pool_file(&self.pod.metadata)
    }

    pub(super) fn out_of_memory(&self) -> String {
        let setting = if self.is_from_pool_file() { "`memory` in its pool file" } else { "`sandbox up --memory`" };
        match self.limit("memory") {
            Some(limit) => format!("the sandbox passed its memory limit of {limit}, which {setting} sets"),
            None => "the sandbox's node ran out of memory".into(),
        }
    }

    /// As `lost`, for a sandbox that seems to have died: its status shows that only a moment later.
    pub(super) async fn await_termination(&self) -> Option<Termination> {
        let asking = async {
            for _ in 0..8 {
                if let Some(termination) = self.lost().await {
                    return Some(termination);
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            None
        };
        tokio::time::timeout(ANSWERS_WITHIN, asking).await.ok()?
    }

    /// Why the pod no longer runs as it did when it was found.
    pub(crate) async fn lost(&self) -> Option<Termination> {
        let now = self.cluster.within(ANSWERS_WITHIN).get_as::<Pod>(&self.pod.id()).await.ok()?;
        let Some(now) = now.filter(|now| now.metadata.uid == self.pod.metadata.uid && !now.metadata.terminating())
        else {
            return Some(Termination { why: "its pod was deleted".into(), limit: None });
        };
        if let Some(why) = now.why_stopped() {
            return Some(Termination { why, limit: now.passed_disk_limit().then_some(ExceededLimit::Disk) });
        }
        let status = now.status_of(&self.container);
        if status.and_then(|it| it.started_at()) == self.status().and_then(|it| it.started_at()) {
            return None;
        }
        let end = status.and_then(|status| status.terminated().or(status.last_terminated()));
        if end.is_some_and(|end| end.reason.as_deref() == Some("OOMKilled")) {
            return Some(Termination { why: self.out_of_memory(), limit: Some(ExceededLimit::Memory) });
        }
        Some(Termination { why: "its container ended".into(), limit: None })
    }
}

/// Each has a sentence for the user.
pub(super) enum Loss {
    All(String),
    Part(String),
}

/// The annotations that tie a claim to what holds its files now, since a pod that replaces another has the same name and
/// is just as ready. A persistent volume of its own outlasts both pod and container.
pub(super) fn file_holders(sandbox: &Handle) -> Value {
    let is_own = |volume: &Volume| volume.persistent_volume_claim.is_some() && !volume.name.starts_with(USERS_VOLUME);
    if sandbox.pod.volumes().iter().any(is_own) {
        return json!({});
    }
    let mut annotations = json!({keys::KEPT_POD: sandbox.pod.metadata.uid()});
    let is_mounted = |(folder, _): &(&str, &str)| sandbox.mounts().iter().any(|mount| mount.mount_path == *folder);
    if !WORK_FOLDERS.iter().all(is_mounted) {
        annotations[keys::KEPT_CONTAINER] = json!(sandbox.status().and_then(|status| status.container_id.as_ref()));
    }
    annotations
}

pub(super) fn loss_of(claim: &ObjectMeta, sandbox: Option<&Handle>) -> Option<Loss> {
    let name = claim.name.as_deref().unwrap_or_default();
    if let Some(why) = why_all_is_lost(claim, sandbox) {
        return Some(Loss::All(format!(
            "the files of sandbox {name} are gone: {why}. `k3d-gpu sandbox rm {name}` removes it, and \
             `k3d-gpu sandbox run --keep` gives you another"
        )));
    }
    let sandbox = sandbox?;
    // A pod of version 0.2 does not say. In its built-in image, nothing but the work folders can be written.
    let keeps_files = match sandbox.pod.metadata.annotation(KEEPS_FILES) {
        Some(stated) => stated == "true",
        None => claim.annotation(keys::KEPT_POD).is_some() && builtin::is_runtime(sandbox.container()?.image()),
    };
    if keeps_files {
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
    let holders = file_holders(sandbox);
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
