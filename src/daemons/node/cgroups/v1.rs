//! A hierarchy for each controller, or for a few.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    hierarchy::{Hierarchy, ROOT, hierarchies},
    version::{CgroupVersion, join},
};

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
}
