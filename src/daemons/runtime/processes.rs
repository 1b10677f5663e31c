//! Ends all that a command started, also what has left its process group.

use std::{collections::HashSet, fs};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use procfs_core::{FromRead, process::Stat};

/// The variable that holds a command's mark.
pub(super) const MARK: &str = "K3D_GPU_REQUEST";
/// One may be started while the others are listed.
const ROUNDS: usize = 3;

/// Killed on drop, so also when the client goes away.
pub(super) struct Processes {
    /// The leader of the command's process group; `None` once the command has ended by itself.
    pub(super) leader: Option<Pid>,
    pub(super) mark: String,
}

impl Drop for Processes {
    fn drop(&mut self) {
        let Some(leader) = self.leader else { return };
        // A signal can only fail because its target has ended.
        for _ in 0..ROUNDS {
            for pid in self.list(leader) {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
        let _ = killpg(leader, Signal::SIGKILL);
    }
}

impl Processes {
    /// Those of its group or with its mark, and their descendants.
    fn list(&self, leader: Pid) -> HashSet<i32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = Vec::from_iter(entries.filter_map(|entry| Stat::from_file(entry.path().join("stat")).ok()));
        let variable = format!("{MARK}={}", self.mark);
        let has_mark = |pid: i32| {
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            variables.split(|byte| *byte == 0).any(|it| it == variable.as_bytes())
        };
        let known = all.iter().filter(|it| it.pgrp == leader.as_raw() || has_mark(it.pid));
        let mut found = HashSet::from_iter(known.map(|it| it.pid));
        while let Some(child) = all.iter().find(|it| found.contains(&it.ppid) && !found.contains(&it.pid)) {
            found.insert(child.pid);
        }
        found
    }
}
