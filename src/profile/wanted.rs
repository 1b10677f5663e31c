//! A pool as data. Flags and pool files both resolve into this, and `render` makes the objects of it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;

use super::options::{Cores, Options};
use crate::{
    api,
    gateway::{endpoint::ModelEndpoint, entry::Entry, rules::Rules},
    image::requirements::Requirements,
    k8s::quantity::Quantity,
};

/// What is `None` or empty stays as the profile's template has it.
#[derive(Clone, Debug, Default)]
pub(crate) struct WantedPool {
    pub(crate) name: String,
    pub(crate) origin: PoolOrigin,
    pub(crate) image: Option<String>,
    /// With any, `image` names the image that holds them.
    pub(crate) packages: Requirements,
    pub(crate) replicas: Option<u16>,
    pub(crate) cpu: Option<Quantity>,
    pub(crate) cpu_request: Option<Quantity>,
    pub(crate) memory: Option<Quantity>,
    pub(crate) disk: Option<Quantity>,
    pub(crate) processes: Option<u32>,
    pub(crate) cores: Cores,
    pub(crate) gpu: bool,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) shell: bool,
    pub(crate) runtime_class: Option<String>,
    pub(crate) node_selector: BTreeMap<String, String>,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) network: WantedNetwork,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WantedNetwork {
    pub(crate) allow: Vec<Entry>,
    pub(crate) host_ports: Vec<u16>,
    pub(crate) model: Option<WantedModel>,
}

#[derive(Clone, Debug)]
pub(crate) struct WantedModel {
    pub(crate) endpoint: ModelEndpoint,
    /// The caller's variable that holds the key.
    pub(crate) key_from: Option<String>,
    pub(crate) name: Option<String>,
}

impl WantedNetwork {
    pub(crate) fn rules(&self) -> Rules {
        let model = self.model.as_ref().map(|model| model.endpoint.destination.to_string());
        Rules { allow: self.allow.clone(), host_ports: self.host_ports.clone(), model }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.host_ports.is_empty() && self.model.is_none()
    }

    pub(crate) fn reaches_machine(&self) -> bool {
        let is_on_machine = |model: &WantedModel| model.endpoint.destination.host.is_this_machine();
        !self.host_ports.is_empty() || self.model.as_ref().is_some_and(is_on_machine)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum PoolOrigin {
    /// It shares the profile's NetworkPolicy, and its image serves the runtime's port.
    #[default]
    Flags,
    /// It has a NetworkPolicy of its own, and its image need serve nothing.
    File,
}

impl WantedPool {
    pub(super) fn of_flags(name: &str, options: &Options) -> Self {
        Self {
            name: name.into(),
            image: options.image.clone(),
            replicas: options.replicas,
            cpu: options.cpu.clone(),
            cpu_request: options.cpu.clone(),
            memory: options.memory.clone(),
            cores: options.cores,
            gpu: name == api::GPU_POOL,
            ..Self::default()
        }
    }
}
