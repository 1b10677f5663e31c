//! Which of a pod's containers is the sandbox.

use k8s_openapi::api::core::v1::Container;

use super::{common::Blueprint, keys};
use crate::k8s::pod::ContainerFacts;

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
