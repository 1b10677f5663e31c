//! Names a process so that a reused id, or a reboot, cannot be mistaken for it.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs_core::{FromRead, process::Stat};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: u32,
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

    pub(crate) fn signal(&self, signal: Signal) {
        // It can only fail because the process has ended.
        let _ = kill(Pid::from_raw(self.pid as i32), signal);
    }
}
