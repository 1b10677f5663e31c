//! What the node does to the processes of a pod that is past its disk limit.

use std::{collections::HashMap, fs, os::unix::process::CommandExt, process::Stdio};

use anyhow::Result;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs_core::{
    FromRead,
    process::{Limit, LimitValue, Limits, Stat, Status},
};

use crate::sys::programs;

/// Enough for a here-document, a lock file or a command's variables, so that a shell can still clean up.
pub(super) const LARGEST_FILE_WHEN_FULL: u64 = 64 << 10;
const PROCESSES_AT_ONCE: usize = 16;

/// A write past the first part of any file then fails, with SIGXFSZ or EFBIG.
pub(super) fn limit(processes: &[Pid]) -> Result<()> {
    set_soft_limits(processes, |limit| match limit.soft_limit {
        LimitValue::Value(..=LARGEST_FILE_WHEN_FULL) => None,
        _ => Some(LARGEST_FILE_WHEN_FULL.to_string()),
    })
}

/// Undoes `limit`.
pub(super) fn free(processes: &[Pid]) -> Result<()> {
    set_soft_limits(processes, |limit| match (limit.soft_limit, limit.hard_limit) {
        (LimitValue::Value(LARGEST_FILE_WHEN_FULL), LimitValue::Value(bytes)) => Some(bytes.to_string()),
        (LimitValue::Value(LARGEST_FILE_WHEN_FULL), LimitValue::Unlimited) => Some("unlimited".into()),
        _ => None,
    })
}

/// Root may lack CAP_SYS_RESOURCE, as in a container. Then only a process's own user and group may change its limits.
fn set_soft_limits(processes: &[Pid], change: fn(Limit) -> Option<String>) -> Result<()> {
    for some in processes.chunks(PROCESSES_AT_ONCE) {
        let mut running = Vec::new();
        for pid in some {
            let limits = Limits::from_file(format!("/proc/{pid}/limits"));
            let Some(soft) = limits.ok().and_then(|limits| change(limits.max_file_size)) else { continue };
            let Ok(status) = Status::from_file(format!("/proc/{pid}/status")) else { continue };
            let mut prlimit = programs::command("prlimit")?;
            prlimit.args([format!("--pid={pid}"), format!("--fsize={soft}:")]).stderr(Stdio::null());
            running.push(prlimit.uid(status.ruid).gid(status.rgid).spawn()?);
        }
        // A process may have ended. One that could not be limited is killed if it writes on.
        running.iter_mut().try_for_each(|prlimit| prlimit.wait().map(drop))?;
    }
    Ok(())
}

/// The CPU time of each process and of the children that it has waited for, in ticks.
#[derive(Default)]
pub(super) struct CpuTimes(HashMap<Pid, u64>);

impl CpuTimes {
    pub(super) fn of(processes: &[Pid]) -> Self {
        let time_of = |pid: &Pid| {
            let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
            Some((*pid, (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime)))
        };
        Self(processes.iter().filter_map(time_of).collect())
    }

    /// The kernel does not say who made a file or reserved its space, but it was none of the idle.
    pub(super) fn kill_busy_since(&self, earlier: &Self) {
        let busy = self.0.iter().filter(|(pid, time)| earlier.0.get(pid) != Some(time)).map(|(pid, _)| *pid);
        signal_all(&Vec::from_iter(busy.filter(|pid| !is_spared(*pid))), Signal::SIGKILL);
    }
}

/// The container's first process, the runtime, and the shell that reports a command's end.
fn is_spared(pid: Pid) -> bool {
    let ids = Status::from_file(format!("/proc/{pid}/status")).ok().and_then(|status| status.nspid);
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let has = |part: &str| memchr::memmem::find(&line, part.as_bytes()).is_some();
    ids.is_some_and(|ids| ids.last() == Some(&1)) || has("k3d-gpu\0runtime\0") || has("\0k3d-gpu-witness-")
}

pub(super) fn signal_all(processes: &[Pid], signal: Signal) {
    for process in processes {
        // It can only fail because the process has ended.
        let _ = kill(*process, signal);
    }
}
