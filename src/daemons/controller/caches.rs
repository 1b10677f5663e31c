//! The kinds that the controller watches, and what each is found by.

use super::{
    cache::{Cache, Cached},
    children::{Pod, Policy, Service, VolumeClaim},
};
use crate::{
    api,
    api::{Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, keys},
    k8s::Meta,
};

#[derive(Default)]
pub(super) struct Caches {
    pub(super) sandboxes: Cache<Sandbox>,
    pub(super) claims: Cache<SandboxClaim>,
    pub(super) pools: Cache<SandboxWarmPool>,
    pub(super) templates: Cache<SandboxTemplate>,
    pub(super) pods: Cache<Pod>,
    pub(super) services: Cache<Service>,
    pub(super) policies: Cache<Policy>,
}

impl Cached for Sandbox {
    fn group(&self) -> Option<&str> {
        self.metadata.controller().or(self.metadata.label(keys::WARM_POOL))
    }

    /// Keeps the names of other managers, for a hand-over to go by.
    fn trim(&mut self) {
        let Some(entries) = &mut self.metadata.managed_fields else { return };
        entries.retain(|entry| entry.manager.as_deref() != Some(api::CONTROLLER));
        entries.iter_mut().for_each(|entry| entry.fields_v1 = None);
    }

    fn share<'a>(&mut self, others: impl Iterator<Item = &'a Self>) -> bool {
        let own = &mut self.spec.blueprint.pod_template;
        let Some(same) = others.map(|other| &other.spec.blueprint.pod_template).find(|other| *other == own) else {
            return true;
        };
        *own = same.clone();
        false
    }
}

impl Cached for SandboxClaim {
    fn group(&self) -> Option<&str> {
        Some(&self.spec.warm_pool_ref.name)
    }
}

impl Cached for SandboxWarmPool {
    fn group(&self) -> Option<&str> {
        Some(&self.spec.sandbox_template_ref.name)
    }
}

impl Cached for SandboxTemplate {}

impl Cached for Service {
    const LABEL: Option<&str> = Some(keys::NAME_HASH);
}

impl Cached for Policy {}

/// Read when a pod is about to be made, and never watched.
impl Cached for VolumeClaim {}
