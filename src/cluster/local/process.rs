//! Names a process so that a reused id, or a reboot, cannot be mistaken for it.

use std::fs;

use anyhow::{Result, anyhow};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};

use crate::host::cpuset::CpuSet;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    started: u64,
    boot: String,
}

impl Process {
    /// `None` once it has ended, reaped or not.
    pub fn find(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into();
        (*fields.first()? != "Z").then_some(Self { pid, started: fields.get(19)?.parse().ok()?, boot })
    }

    pub fn runs(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }

    pub fn signal(&self, signal: Signal) {
        // It can only fail because the process has ended.
        let _ = kill(Pid::from_raw(self.pid as i32), signal);
    }
}

pub fn allowed_cpus() -> Result<CpuSet> {
    CpuSet::allowed(&fs::read_to_string("/proc/self/status")?).ok_or_else(|| anyhow!("/proc/self/status names no CPUs"))
}
