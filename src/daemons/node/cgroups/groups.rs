//! The cluster's cgroups. They nest below the launcher's own: its systemd unit's, or else the caller's.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    hierarchy::{ROOT, callers},
    version::{CgroupVersion, V1, V2, children},
};
use crate::k8s::names::random_suffix;

pub(crate) const PREFIX: &str = "k3d-gpu-";
const UNIT_ENDS_WITHIN: Duration = Duration::from_secs(5);
const EMPTY_WITHIN: Duration = Duration::from_secs(60);

pub(crate) fn version() -> &'static dyn CgroupVersion {
    if Path::new(ROOT).join("cgroup.controllers").exists() { &V2 } else { &V1 }
}

/// The controllers that a cgroup below this process's own can have.
pub(crate) fn offered() -> Result<Vec<String>> {
    let callers = callers()?;
    ensure!(!callers.is_empty(), "none is mounted under {ROOT}");
    version().offered_below(&callers)
}

pub(crate) fn require_writable() -> Result<()> {
    for own in callers()? {
        nix::unistd::access(&own, nix::unistd::AccessFlags::W_OK)
            .with_context(|| format!("{} is not writable", own.display()))?;
    }
    Ok(())
}

pub(crate) fn require_controllers(offered: &[String]) -> Result<()> {
    let needed = version().needed();
    let missing = Vec::from_iter(needed.iter().copied().filter(|name| !offered.iter().any(|it| it == name)));
    ensure!(missing.is_empty(), "the cluster cannot have the controllers {}", missing.join(", "));
    Ok(())
}

/// Whether the cpuset controller reaches these cgroups.
pub(crate) fn can_pin(groups: &[PathBuf]) -> bool {
    groups.iter().any(|group| group.join("cpuset.cpus").exists())
}

pub(crate) fn paths(cluster: &str) -> Result<Vec<PathBuf>> {
    let name = format!("{PREFIX}{cluster}-{}", random_suffix(8));
    Ok(callers()?.iter().map(|own| own.join(&name)).collect())
}

/// Makes the groups and moves this process into them.
pub(crate) fn enter(groups: &[PathBuf]) -> Result<()> {
    for group in groups {
        let parent = group.parent().context("a cgroup with no parent")?;
        fs::create_dir(group).with_context(|| format!("cannot create cgroup {}", group.display()))?;
        version().enter(group, parent)?;
    }
    Ok(())
}

fn remove_tree(group: &Path) -> std::io::Result<()> {
    children(group).iter().try_for_each(|child| remove_tree(child))?;
    fs::remove_dir(group).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn is_ours(group: &Path) -> bool {
    group.starts_with(ROOT) && group.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
}

/// Waits for the groups to empty, and removes them.
pub(crate) async fn remove(groups: &[PathBuf]) -> Result<()> {
    let began = Instant::now();
    for group in groups.iter().filter(|group| is_ours(group)) {
        while let Err(error) = remove_tree(group) {
            if began.elapsed() > EMPTY_WITHIN {
                bail!(
                    "cannot remove cgroup {} ({error}); end the processes in it and run `k3d-gpu down` again",
                    group.display()
                );
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        if let Some(parent) = group.parent() {
            version().restore(parent)?;
        }
    }
    // systemd ends a unit, and removes its cgroup, a moment after it has become empty.
    let emptied = Instant::now();
    let is_our_unit = |group: &&Path| is_ours(group) && group.extension() == Some("scope".as_ref());
    let units = Vec::from_iter(groups.iter().filter_map(|group| group.parent()).filter(is_our_unit));
    while units.iter().any(|unit| unit.exists()) && emptied.elapsed() < UNIT_ENDS_WITHIN {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
