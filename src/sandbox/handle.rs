//! One sandbox: its pod as it was found, and which of that pod's containers is the sandbox.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, Volume};

use crate::{
    api::{self, abilities::DISK, containers::own_container},
    k8s::{
        connection::Connection,
        meta::Meta,
        pod::{ContainerFacts, PodFacts, StatusFacts},
        quantity::Quantity,
        typed::Typed,
    },
};

/// A limit that was passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Breach {
    Memory,
    Disk,
}

pub(crate) struct Death {
    pub(crate) why: String,
    pub(crate) limit: Option<Breach>,
}

#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) pod: Pod,
    pub(crate) container: String,
}

impl Handle {
    /// `named` is what its Sandbox calls the container, if that is known.
    pub(crate) fn new(pod: Pod, named: Option<&str>) -> Self {
        let by_name = pod.containers().iter().find(|container| Some(container.name.as_str()) == named);
        let container = by_name.or(own_container(pod.containers())).map(|it| it.name.clone()).unwrap_or_default();
        Self { pod, container }
    }

    pub(super) fn container(&self) -> Option<&Container> {
        self.pod.containers().iter().find(|container| container.name == self.container)
    }

    pub(super) fn status(&self) -> Option<&ContainerStatus> {
        self.pod.status_of(&self.container)
    }

    pub(crate) fn limit(&self, resource: &str) -> Option<&str> {
        self.container()?.limit_of(resource)
    }

    /// In bytes.
    pub(super) fn disk_limit(&self) -> Option<u64> {
        Some(self.limit(DISK)?.parse::<Quantity>().ok()?.value as u64)
    }

    /// The disk limit, unless it has a volume that this does not bound.
    pub(super) fn room_for_files(&self) -> Option<u64> {
        let is_bounded = |volume: &Volume| {
            let is_small = volume.config_map.is_some() || volume.secret.is_some() || volume.projected.is_some();
            is_small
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

    pub(crate) fn out_of_memory(&self) -> String {
        let setting = if self.is_from_pool_file() { "`memory` in its pool file" } else { "`sandbox up --memory`" };
        match self.limit("memory") {
            Some(limit) => format!("the sandbox passed its memory limit of {limit}, which {setting} sets"),
            None => "the sandbox's node ran out of memory".into(),
        }
    }

    /// Why the pod no longer runs as it did when it was found.
    pub(crate) async fn lost(&self, cluster: &Connection) -> Option<Death> {
        let now = cluster.get_as::<Pod>(&self.pod.id()).await.ok()?;
        let Some(now) = now.filter(|now| now.metadata.uid == self.pod.metadata.uid && !now.metadata.terminating())
        else {
            return Some(Death { why: "its pod was deleted".into(), limit: None });
        };
        if let Some(why) = now.why_stopped() {
            return Some(Death { why, limit: now.passed_disk_limit().then_some(Breach::Disk) });
        }
        let status = now.status_of(&self.container);
        if status.and_then(|it| it.started_at()) == self.status().and_then(|it| it.started_at()) {
            return None;
        }
        let end = status.and_then(|status| status.terminated().or(status.last_terminated()));
        if end.is_some_and(|end| end.reason.as_deref() == Some("OOMKilled")) {
            return Some(Death { why: self.out_of_memory(), limit: Some(Breach::Memory) });
        }
        Some(Death { why: "its container ended".into(), limit: None })
    }
}
