//! One hierarchy, in which a cgroup either holds processes or hands controllers down.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    hierarchy::{CALLERS, ROOT},
    version::{CgroupVersion, children, join, words},
};

/// The cluster's services, beside kubelet's cgroups for pods.
const SERVICES: &str = "services";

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
        hand_down(parent, CALLERS)
    }

    fn make_room_for_pods(&self, group: &Path) -> Result<()> {
        hand_down(group, SERVICES)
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
}

/// Offers a cgroup's controllers to its children, first moving its processes to `leaf` if it must.
fn hand_down(group: &Path, leaf: &str) -> Result<()> {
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
