//! What a local cluster's state folder records of it. `docs/clusters.md` describes the format.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::host::cpuset::CpuSet;

pub(super) const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(super) format: u64,
    pub name: String,
    /// The API's port on the host's loopback.
    pub port: u16,
    pub cgroups: Vec<PathBuf>,
    pub efficient_cpus: Option<String>,
    pub gpus: usize,
    /// To how many pods each GPU is offered, if to more than one.
    pub(crate) gpu_share: Option<u16>,
    /// It has a way out. One that an earlier release made has none.
    #[serde(default)]
    pub(crate) online: bool,
    /// The runtime image that was last loaded.
    pub images: Option<String>,
    /// It has been ready once, so it may hold someone's objects.
    pub complete: bool,
    /// Which `NODE_REVISION` its services were last started with.
    #[serde(default)]
    pub(crate) node_revision: u32,
}

impl Record {
    pub(crate) fn new(name: &str) -> Self {
        Self { format: FORMAT, name: name.into(), online: true, ..Self::default() }
    }

    pub(crate) fn efficient(&self) -> Option<CpuSet> {
        self.efficient_cpus.as_ref()?.parse().ok()
    }

    pub(crate) fn pods_on_a_gpu(&self) -> usize {
        self.gpu_share.unwrap_or(1).into()
    }

    pub(crate) fn gpus_on_offer(&self) -> usize {
        self.gpus.saturating_mul(self.pods_on_a_gpu())
    }

    pub(crate) fn node(&self) -> String {
        format!("k3d-{}-local", self.name.to_lowercase())
    }
}
