//! A pool as data. Flags and pool files both resolve into this, and `render` makes the objects of it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use serde::{Deserialize, Serialize};

use super::volumes::Volume;
use crate::{
    daemons::gateway::{endpoint::ModelEndpoint, entry::Entry, rules::Rules},
    image::requirements::Requirements,
    k8s::Quantity,
};

/// What is `None` or empty stays as the profile's template has it.
#[derive(Clone, Debug, Default)]
pub(crate) struct WantedPool {
    pub(crate) name: String,
    pub(crate) origin: PoolOrigin,
    pub(crate) user: String,
    pub(crate) image: Option<String>,
    /// With packages or `setup`, `image` names the image that holds them, and this the one that the file names.
    pub(crate) base_image: Option<String>,
    pub(crate) packages: Requirements,
    pub(crate) setup: Vec<String>,
    /// For a temporary pool: the pool whose `setup` it runs.
    pub(crate) sets_up: Option<String>,
    pub(crate) run_as: Option<RunAs>,
    pub(crate) workdir: Option<Workdir>,
    pub(crate) volumes: Vec<Volume>,
    pub(crate) replicas: Option<u16>,
    pub(crate) cpu: Option<Quantity>,
    /// By default, as much as `cpu`.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cores {
    #[default]
    Efficient,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RunAs {
    Id(u32),
    /// It may be root.
    Image,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Workdir {
    Path(String),
    Image,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WantedNetwork {
    /// The profile's NetworkPolicy lets it out. Any other pool has a policy of its own, which leads only to the gateway.
    pub(crate) is_public: bool,
    pub(crate) allow: Vec<Entry>,
    pub(crate) host_ports: Vec<u16>,
    pub(crate) model: Option<WantedModel>,
    /// Its sandboxes start even where nothing holds them to this.
    pub(crate) may_be_open: bool,
    /// What its sandboxes from version 0.2 were made with.
    pub(crate) first_rules: Rules,
}

#[derive(Clone, Debug)]
pub(crate) struct WantedModel {
    pub(crate) endpoint: ModelEndpoint,
    /// The caller's variable that holds the key.
    pub(crate) key_from: Option<String>,
    pub(crate) paths: Vec<String>,
}

impl WantedNetwork {
    pub(crate) fn rules(&self) -> Rules {
        Rules {
            allow: self.allow.clone(),
            host_ports: self.host_ports.clone(),
            model: self.model.as_ref().map(|model| model.endpoint.destination.to_string()),
            model_api: self.model.as_ref().map(|model| model.endpoint.api).unwrap_or_default(),
            model_paths: self.model.iter().flat_map(|model| model.paths.clone()).collect(),
            model_id: None,
        }
    }

    /// Whether it asks nothing of the gateway.
    pub(crate) fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.host_ports.is_empty() && self.model.is_none()
    }

    pub(crate) fn reaches_machine(&self) -> bool {
        let is_on_machine = |model: &WantedModel| model.endpoint.destination.host.is_this_machine();
        !self.host_ports.is_empty() || self.model.as_ref().is_some_and(is_on_machine)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum PoolOrigin {
    /// Its image brings the server behind the SDK. With the flags as JSON.
    Flags(String),
    /// Its image need serve nothing. With its project.
    File(String),
}

impl Default for PoolOrigin {
    fn default() -> Self {
        Self::File(String::new())
    }
}

impl WantedPool {
    pub(crate) fn may_be_root(&self) -> bool {
        matches!(self.run_as, Some(RunAs::Id(0) | RunAs::Image))
    }

    /// Whether its image can only be made in a sandbox.
    pub(crate) fn needs_setup(&self) -> bool {
        !self.setup.is_empty() || (self.base_image.is_some() && !self.packages.is_empty())
    }

    pub(crate) fn needs_image_built(&self) -> bool {
        !self.setup.is_empty() || !self.packages.is_empty()
    }

    pub(crate) fn is_from_file(&self) -> bool {
        matches!(self.origin, PoolOrigin::File(_))
    }
}
