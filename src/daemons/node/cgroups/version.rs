//! All that differs between the two versions of cgroups.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::hierarchy::{CALLERS, Hierarchy, ROOT, hierarchies};

/// The cluster's services, beside kubelet's cgroups for pods.
const SERVICES: &str = "services";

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
    /// `group` is a path below the top of each hierarchy.
    fn cpu_time(&self, group: &Path) -> Option<Duration>;
    fn peak_memory(&self, group: &Path) -> Option<u64>;
}

pub(super) fn words(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().split_whitespace().map(Into::into).collect()
}

fn number(file: &Path, position: usize) -> Option<u64> {
    words(file).get(position)?.parse().ok()
}

pub(super) fn join(group: &Path) -> Result<()> {
    fs::write(group.join("cgroup.procs"), "0").with_context(|| format!("cannot join {}", group.display()))
}

pub(crate) fn children(group: &Path) -> Vec<PathBuf> {
    group.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}

/// A hierarchy for each controller, or for a few.
pub(super) struct V1;

impl CgroupVersion for V1 {
    fn name(&self) -> &'static str {
        "v1"
    }

    fn needed(&self) -> &'static [&'static str] {
        &["cpu", "cpuacct", "cpuset", "memory", "pids"]
    }

    fn of_machine(&self) -> Result<Vec<String>> {
        let mounted = hierarchies()?;
        ensure!(!mounted.is_empty(), "none is mounted under {ROOT}");
        Ok(mounted.iter().flat_map(Hierarchy::options).collect())
    }

    fn offered_below(&self, _: &[PathBuf]) -> Result<Vec<String>> {
        self.of_machine()
    }

    fn enter(&self, group: &Path, parent: &Path) -> Result<()> {
        if group.join("cpuset.cpus").exists() {
            // A new cpuset is empty, and takes no process until it is filled.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                fs::write(group.join(file), fs::read(parent.join(file))?)?;
            }
        }
        join(group)
    }

    fn make_room_for_pods(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn restore(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn top(&self) -> PathBuf {
        Path::new(ROOT).join("pids")
    }

    fn needs_ebpf(&self) -> bool {
        false
    }

    fn cpu_time(&self, group: &Path) -> Option<Duration> {
        number(&Path::new(ROOT).join("cpuacct").join(group).join("cpuacct.usage"), 0).map(Duration::from_nanos)
    }

    fn peak_memory(&self, group: &Path) -> Option<u64> {
        number(&Path::new(ROOT).join("memory").join(group).join("memory.max_usage_in_bytes"), 0)
    }
}

/// One hierarchy, in which a cgroup either holds processes or hands controllers down.
pub(super) struct V2;

impl CgroupVersion for V2 {
    fn name(&self) -> &'static str {
        "v2"
    }

    fn needed(&self) -> &'static [&'static str] {
        &["cpu", "memory", "pids"]
    }

    fn of_machine(&self) -> Result<Vec<String>> {
        self.offered_below(&[self.top()])
    }

    fn offered_below(&self, groups: &[PathBuf]) -> Result<Vec<String>> {
        Ok(groups.iter().flat_map(|group| words(&group.join("cgroup.controllers"))).collect())
    }

    fn enter(&self, group: &Path, parent: &Path) -> Result<()> {
        join(group)?;
        delegate_controllers(parent, CALLERS)
    }

    fn make_room_for_pods(&self, group: &Path) -> Result<()> {
        delegate_controllers(group, SERVICES)
    }

    fn restore(&self, parent: &Path) -> Result<()> {
        let leaf = parent.join(CALLERS);
        if children(parent) == [leaf.clone()] {
            set_controllers(parent, '-', "cgroup.subtree_control")?;
            move_processes(&leaf, parent);
            // A process that forked just now keeps the leaf, which is harmless.
            let _ = fs::remove_dir(leaf);
        }
        Ok(())
    }

    fn top(&self) -> PathBuf {
        ROOT.into()
    }

    fn needs_ebpf(&self) -> bool {
        true
    }

    fn cpu_time(&self, group: &Path) -> Option<Duration> {
        // Its first line is `usage_usec NUMBER`.
        number(&self.top().join(group).join("cpu.stat"), 1).map(Duration::from_micros)
    }

    fn peak_memory(&self, group: &Path) -> Option<u64> {
        number(&self.top().join(group).join("memory.peak"), 0)
    }
}

/// Offers a cgroup's controllers to its children, first moving its processes to `leaf` if it must.
fn delegate_controllers(group: &Path, leaf: &str) -> Result<()> {
    // Only the machine's root cgroup has no type, and only it is free of the rule.
    let must_be_empty = group.join("cgroup.type").exists();
    let mut outcome = Ok(());
    // A process may fork while its siblings are being moved.
    for _ in 0..10 {
        if must_be_empty && !words(&group.join("cgroup.procs")).is_empty() {
            fs::create_dir_all(group.join(leaf))?;
            move_processes(group, &group.join(leaf));
        }
        outcome = set_controllers(group, '+', "cgroup.controllers");
        if outcome.is_ok() {
            break;
        }
    }
    outcome.with_context(|| format!("cannot enable controllers in {}", group.display()))
}

fn set_controllers(group: &Path, sign: char, listed_in: &str) -> std::io::Result<()> {
    let changes: Vec<_> = words(&group.join(listed_in)).iter().map(|name| format!("{sign}{name}")).collect();
    fs::write(group.join("cgroup.subtree_control"), changes.join(" "))
}

fn move_processes(from: &Path, to: &Path) {
    // A process of another PID namespace is listed as 0, and writing that would move this one.
    for pid in words(&from.join("cgroup.procs")).into_iter().filter(|pid| pid != "0") {
        // One that has ended needs no moving.
        let _ = fs::write(to.join("cgroup.procs"), pid);
    }
}
