//! All that differs between the two versions of cgroups.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

pub(crate) trait CgroupVersion {
    fn name(&self) -> &'static str;
    /// The controllers that a cluster cannot do without.
    fn needed(&self) -> &'static [&'static str];
    /// The controllers that the machine has at all.
    fn of_machine(&self) -> Result<Vec<String>>;
    /// The controllers that a cgroup below these can have.
    fn offered_below(&self, groups: &[PathBuf]) -> Result<Vec<String>>;
    /// Moves this process into a group that was just made in `parent`.
    fn enter(&self, group: &Path, parent: &Path) -> Result<()>;
    /// The launcher must do this itself, since the cluster's first process cannot see it, and so cannot move it.
    fn make_room_for_pods(&self, group: &Path) -> Result<()>;
    /// Undoes what `enter` did to `parent`, once its last cluster is gone.
    fn restore(&self, parent: &Path) -> Result<()>;
    /// The top of a hierarchy that holds every pod's processes.
    fn top(&self) -> PathBuf;
    /// Whether it limits a container's devices with an eBPF program.
    fn needs_ebpf(&self) -> bool;
}

pub(super) fn words(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().split_whitespace().map(Into::into).collect()
}

pub(super) fn join(group: &Path) -> Result<()> {
    fs::write(group.join("cgroup.procs"), "0").with_context(|| format!("cannot join {}", group.display()))
}

pub(crate) fn children(group: &Path) -> Vec<PathBuf> {
    group.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}
