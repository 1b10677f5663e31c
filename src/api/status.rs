//! Shorthand for the optional fields of the four kinds.

use k8s_openapi::api::core::v1::Container;

use super::{
    extensions::{SandboxClaim, SandboxWarmPool},
    keys,
    sandbox::{Blueprint, Condition, ConditionStatus, Sandbox, Time},
};
use crate::k8s::ContainerExt;

pub(crate) const READY: &str = "Ready";
pub(crate) const FINISHED: &str = "Finished";
pub(crate) const POD_SCHEDULED: &str = "PodScheduled";

pub(crate) trait HasConditions {
    fn conditions(&self) -> &[Condition];

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.name == name)
    }

    fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition.status == ConditionStatus::True)
    }
}

impl HasConditions for Sandbox {
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

impl HasConditions for SandboxClaim {
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

impl SandboxClaim {
    /// The Sandbox that its status names.
    pub(crate) fn sandbox_name(&self) -> Option<&str> {
        self.status.as_ref()?.sandbox.as_ref()?.name.as_deref().filter(|name| !name.is_empty())
    }

    pub(crate) fn shutdown_time(&self) -> Option<&Time> {
        self.spec.lifecycle.as_ref()?.shutdown_time.as_ref()
    }
}

impl SandboxWarmPool {
    pub(crate) fn ready_replicas(&self) -> i32 {
        self.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0)
    }
}

/// Admission may have put others before it.
pub(crate) fn own_container(containers: &[Container]) -> Option<&Container> {
    containers.iter().find(|container| container.variable(keys::PROFILE_VARIABLE).is_some()).or(containers.first())
}

impl Blueprint {
    /// `None` also if the pod's spec cannot be read.
    pub(crate) fn own_container(&self) -> Option<Container> {
        own_container(&self.pod_template.spec.read().ok()?.containers).cloned()
    }
}
