//! A Sandbox, and the objects that bear on it.

use std::rc::Rc;

use jiff::Timestamp;

use crate::{
    api::{OperatingMode, Sandbox, keys},
    daemons::controller::{
        cache::Cached,
        resources::{Pod, Service, VolumeClaim},
    },
    k8s::{Meta, Typed},
};

pub(crate) struct Observed {
    pub(crate) sandbox: Rc<Sandbox>,
    pub(crate) pods: Vec<Rc<Pod>>,
    /// A pod that has the wanted name and is not owned.
    pub(crate) unowned_pod: Option<Rc<Pod>>,
    pub(crate) service: Option<Rc<Service>>,
    /// Read only when there is no pod.
    pub(crate) volumes: Vec<Rc<VolumeClaim>>,
}

impl Observed {
    pub(super) fn owns(&self, child: &impl Cached) -> bool {
        child.meta().controller() == Some(self.sandbox.metadata.uid())
    }

    pub(super) fn suspended(&self) -> bool {
        self.sandbox.spec.operating_mode == OperatingMode::Suspended
    }

    pub(super) fn shutdown_time(&self) -> Option<Timestamp> {
        self.sandbox.spec.shutdown_time.as_ref()?.timestamp()
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.shutdown_time().is_some_and(|time| time <= now)
    }

    pub(super) fn only_pod(&self) -> Option<&Pod> {
        match self.pods.as_slice() {
            [pod] => Some(pod),
            _ => None,
        }
    }

    /// Unless it is terminating.
    pub(super) fn own_service(&self) -> Option<&Service> {
        self.service.as_deref().filter(|service| self.owns(*service) && !service.metadata.terminating())
    }

    pub(super) fn name_hash(&self) -> String {
        keys::hash(self.sandbox.name())
    }
}
