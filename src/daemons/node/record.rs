//! What a local cluster's state folder records of it and of its first process. `docs/reference/formats.md` describes the format.

use std::{fs, path::PathBuf};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs_core::{FromRead, process::Stat};
use serde::{Deserialize, Serialize};

use crate::sys::cpus::CpuSet;

pub(super) const FORMAT: u64 = 1;
/// Raised whenever a running cluster must be restarted to get a change to its services.
pub(crate) const NODE_REVISION: u32 = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(super) format: u64,
    pub(crate) name: String,
    /// The API's port on the host's loopback.
    pub(crate) port: u16,
    pub(crate) cgroups: Vec<PathBuf>,
    pub(crate) efficient_cpus: Option<String>,
    /// Without those in MIG mode.
    pub(crate) gpus: usize,
    /// The driver's numbers for those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) mig_gpus: Vec<usize>,
    /// To how many pods each GPU is offered, if to more than one.
    pub(crate) gpu_share: Option<u16>,
    /// It has a gateway. A record without this field is of an offline cluster.
    #[serde(default)]
    pub(crate) online: bool,
    /// The runtime image that was last loaded.
    pub(crate) images: Option<String>,
    /// It has been ready once, so it may hold someone's objects.
    pub(crate) complete: bool,
    /// Which `NODE_REVISION` its services were last started with.
    #[serde(default)]
    pub(crate) node_revision: u32,
}

impl Record {
    pub(crate) fn new(name: &str) -> Self {
        Self { format: FORMAT, name: name.into(), online: true, ..Self::default() }
    }

    /// Running services keep the settings that they started with, also after an upgrade.
    pub(crate) fn has_outdated_services(&self) -> bool {
        self.node_revision < NODE_REVISION
    }

    pub(crate) fn efficient(&self) -> Option<CpuSet> {
        self.efficient_cpus.as_ref()?.parse().ok()
    }

    pub(super) fn pods_on_a_gpu(&self) -> usize {
        self.gpu_share.unwrap_or(1).into()
    }

    pub(super) fn gpus_of_machine(&self) -> usize {
        self.gpus.saturating_add(self.mig_gpus.len())
    }

    pub(crate) fn gpus_on_offer(&self) -> usize {
        self.gpus.saturating_mul(self.pods_on_a_gpu())
    }

    pub(crate) fn node(&self) -> String {
        format!("k3d-{}-local", self.name.to_lowercase())
    }
}

/// Names a process so that a reused id, or a reboot, cannot be mistaken for it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    started: u64,
    boot: String,
}

impl Process {
    /// `None` once it has ended, reaped or not.
    pub(crate) fn find(pid: u32) -> Option<Self> {
        let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok().filter(|stat| stat.state != 'Z')?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into();
        Some(Self { pid, started: stat.starttime, boot })
    }

    pub(crate) fn runs(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }

    pub fn signal(&self, signal: Signal) {
        // It can only fail because the process has ended.
        let _ = kill(Pid::from_raw(self.pid as i32), signal);
    }
}
