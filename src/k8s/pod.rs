//! Shorthand for the optional fields of pods, containers and nodes.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, EnvVar, Node, NodeCondition, Pod,
    PodCondition, Volume,
};

use super::object::Meta;

/// On a pod that a local node has ended: why.
pub(crate) const STOPPED_FOR: &str = "k3d-gpu.io/stopped-for";
pub(super) const PULL_FAILURES: [&str; 2] = ["ErrImagePull", "ImagePullBackOff"];

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
pub(crate) enum Phase {
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Pending,
}

pub(crate) trait PodExt {
    fn containers(&self) -> &[Container];
    fn init_containers(&self) -> &[Container];
    fn volumes(&self) -> &[Volume];
    fn node_name(&self) -> &str;
    fn phase(&self) -> Phase;
    fn condition(&self, name: &str) -> Option<&PodCondition>;
    fn container_statuses(&self) -> &[ContainerStatus];
    /// Those of the init containers first.
    fn all_statuses(&self) -> impl Iterator<Item = &ContainerStatus>;
    /// Why its node has ended it for good, as by an eviction.
    fn why_stopped(&self) -> Option<String>;
    fn passed_disk_limit(&self) -> bool;

    fn has_ended(&self) -> bool {
        matches!(self.phase(), Phase::Succeeded | Phase::Failed)
    }

    fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    fn is_unschedulable(&self) -> bool {
        self.condition("PodScheduled").is_some_and(|it| it.reason.as_deref() == Some("Unschedulable"))
    }

    fn cannot_pull(&self) -> bool {
        let mut reasons = self.all_statuses().filter_map(|status| status.waiting()?.reason.as_deref());
        reasons.any(|reason| PULL_FAILURES.contains(&reason))
    }

    fn status_of(&self, container: &str) -> Option<&ContainerStatus> {
        self.container_statuses().iter().find(|status| status.name == container)
    }
}

impl PodExt for Pod {
    fn containers(&self) -> &[Container] {
        self.spec.as_ref().map_or(&[], |spec| &spec.containers)
    }

    fn init_containers(&self) -> &[Container] {
        self.spec.as_ref().and_then(|spec| spec.init_containers.as_deref()).unwrap_or_default()
    }

    fn volumes(&self) -> &[Volume] {
        self.spec.as_ref().and_then(|spec| spec.volumes.as_deref()).unwrap_or_default()
    }

    fn node_name(&self) -> &str {
        self.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
    }

    fn phase(&self) -> Phase {
        match self.status.as_ref().and_then(|status| status.phase.as_deref()) {
            Some("Running") => Phase::Running,
            Some("Succeeded") => Phase::Succeeded,
            Some("Failed") => Phase::Failed,
            _ => Phase::Pending,
        }
    }

    fn condition(&self, name: &str) -> Option<&PodCondition> {
        self.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == name)
    }

    fn container_statuses(&self) -> &[ContainerStatus] {
        self.status.as_ref().and_then(|status| status.container_statuses.as_deref()).unwrap_or_default()
    }

    fn all_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        let of_init = self.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        of_init.chain(self.container_statuses())
    }

    /// kubelet has no code for why it evicts a pod, and names the resource only in its message.
    fn passed_disk_limit(&self) -> bool {
        let evicted = self.status.as_ref().filter(|status| status.reason.as_deref() == Some("Evicted"));
        let message = evicted.and_then(|status| status.message.as_deref()).unwrap_or_default();
        self.metadata.annotation(STOPPED_FOR).is_some() || message.contains("ephemeral")
    }

    fn why_stopped(&self) -> Option<String> {
        if let Some(why) = self.metadata.annotation(STOPPED_FOR) {
            return Some(why.into());
        }
        let status = self.status.as_ref().filter(|_| self.phase() == Phase::Failed)?;
        let reason = status.reason.as_deref().filter(|reason| !reason.is_empty())?;
        Some(format!("{reason}: {}", status.message.as_deref().unwrap_or_default().trim()))
    }
}

pub(crate) trait ContainerExt {
    fn image(&self) -> &str;
    fn request_of(&self, resource: &str) -> Option<&str>;
    fn limit_of(&self, resource: &str) -> Option<&str>;
    fn variable(&self, name: &str) -> Option<&EnvVar>;
}

impl ContainerExt for Container {
    fn image(&self) -> &str {
        self.image.as_deref().unwrap_or_default()
    }

    fn request_of(&self, resource: &str) -> Option<&str> {
        Some(&self.resources.as_ref()?.requests.as_ref()?.get(resource)?.0)
    }

    fn limit_of(&self, resource: &str) -> Option<&str> {
        Some(&self.resources.as_ref()?.limits.as_ref()?.get(resource)?.0)
    }

    fn variable(&self, name: &str) -> Option<&EnvVar> {
        self.env.iter().flatten().find(|variable| variable.name == name)
    }
}

pub(crate) trait ContainerStatusExt {
    fn waiting(&self) -> Option<&ContainerStateWaiting>;
    /// `None` unless it runs.
    fn started_at(&self) -> Option<Timestamp>;
    fn terminated(&self) -> Option<&ContainerStateTerminated>;
    fn last_terminated(&self) -> Option<&ContainerStateTerminated>;
}

impl ContainerStatusExt for ContainerStatus {
    fn waiting(&self) -> Option<&ContainerStateWaiting> {
        self.state.as_ref()?.waiting.as_ref()
    }

    fn started_at(&self) -> Option<Timestamp> {
        Some(self.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0)
    }

    fn terminated(&self) -> Option<&ContainerStateTerminated> {
        self.state.as_ref()?.terminated.as_ref()
    }

    fn last_terminated(&self) -> Option<&ContainerStateTerminated> {
        self.last_state.as_ref()?.terminated.as_ref()
    }
}

/// The runtime and kubelet each have a word for an end that nobody saw.
pub(crate) fn was_lost_with_node(end: &ContainerStateTerminated) -> bool {
    matches!(end.reason.as_deref(), Some("Unknown" | "ContainerStatusUnknown"))
}

pub(crate) trait NodeExt {
    fn ready_condition(&self) -> Option<&NodeCondition>;
    fn allocatable(&self, resource: &str) -> Option<&str>;

    /// What kubelet says, unless the node is ready.
    fn why_not_ready(&self) -> Option<&str> {
        match self.ready_condition() {
            Some(ready) if ready.status == "True" => None,
            other => Some(other.and_then(|ready| ready.message.as_deref()).unwrap_or_default()),
        }
    }
}

impl NodeExt for Node {
    fn ready_condition(&self) -> Option<&NodeCondition> {
        self.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")
    }

    fn allocatable(&self, resource: &str) -> Option<&str> {
        Some(&self.status.as_ref()?.allocatable.as_ref()?.get(resource)?.0)
    }
}
