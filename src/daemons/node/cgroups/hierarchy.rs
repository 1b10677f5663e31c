//! Where cgroups are mounted, and where this process is in each mount.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use procfs_core::{FromRead, ProcessCGroups, process::MountInfo};

pub(super) const ROOT: &str = "/sys/fs/cgroup";
/// Under v2 a cgroup cannot both hold processes and hand controllers down, so the caller's wait in this leaf.
pub(super) const CALLERS: &str = "k3d-gpu.callers";

pub(crate) struct Hierarchy(MountInfo);

/// A line that cannot be read is some other file system's.
pub(crate) fn mounts_in(mountinfo: &str) -> impl Iterator<Item = MountInfo> {
    mountinfo.lines().filter_map(|line| MountInfo::from_line(line).ok())
}

pub(crate) fn hierarchies() -> Result<Vec<Hierarchy>> {
    Ok(hierarchies_in(&fs::read_to_string("/proc/self/mountinfo")?))
}

fn hierarchies_in(mountinfo: &str) -> Vec<Hierarchy> {
    let mut found = Vec::<Hierarchy>::new();
    for mount in mounts_in(mountinfo) {
        if ["cgroup", "cgroup2"].contains(&mount.fs_type.as_str()) && mount.mount_point.starts_with(ROOT) {
            found.retain(|hidden| hidden.0.mount_point != mount.mount_point);
            found.push(Hierarchy(mount));
        }
    }
    found
}

impl Hierarchy {
    pub(crate) fn mount_point(&self) -> &Path {
        &self.0.mount_point
    }

    pub(crate) fn filesystem(&self) -> &str {
        &self.0.fs_type
    }

    /// Under v1 its controllers are among them. Sorted.
    pub(super) fn options(&self) -> Vec<String> {
        let options = self.0.super_options.iter().map(|(name, value)| match value {
            Some(value) => format!("{name}={value}"),
            None => name.clone(),
        });
        BTreeSet::from_iter(options).into_iter().collect()
    }

    /// For mounting it again in a cgroup namespace, which may not set a release agent.
    pub(crate) fn options_to_remount(&self) -> String {
        let mut options = self.options();
        options.retain(|option| !option.starts_with("release_agent="));
        if self.0.super_options.contains_key("name") {
            options.insert(0, "none".into());
        }
        options.join(",")
    }

    /// The folder of the cgroup that a process has in this hierarchy.
    fn own(&self, membership: &ProcessCGroups) -> Option<PathBuf> {
        let is_here = |controllers: &[String]| match controllers.first() {
            Some(controller) => self.options().contains(controller),
            None => self.filesystem() == "cgroup2",
        };
        let group = membership.0.iter().find(|group| is_here(&group.controllers))?;
        let own = self.0.mount_point.join(Path::new(&group.pathname).strip_prefix(&self.0.root).ok()?);
        Some(if own.ends_with(CALLERS) { own.parent()?.into() } else { own })
    }
}

/// This process's cgroup in each hierarchy.
pub(super) fn callers() -> Result<Vec<PathBuf>> {
    let membership = ProcessCGroups::from_file("/proc/self/cgroup")?;
    let own = |it: &Hierarchy| {
        it.own(&membership)
            .with_context(|| format!("this process's cgroup is not under {}", it.mount_point().display()))
    };
    hierarchies()?.iter().map(own).collect()
}

#[test]
fn finds_the_callers_cgroup_under_either_version() {
    let own = |mounts, membership: &str| {
        let membership = ProcessCGroups::from_read(membership.as_bytes()).unwrap();
        Vec::from_iter(hierarchies_in(mounts).iter().filter_map(|it| it.own(&membership)))
    };
    let v2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
    assert_eq!(own(v2, "0::/user.slice/s.scope"), [Path::new("/sys/fs/cgroup/user.slice/s.scope")]);
    assert_eq!(own(v2, "0::/s.scope/k3d-gpu.callers"), [Path::new("/sys/fs/cgroup/s.scope")]);
    let v1_in_a_container = "31 24 0:27 /docker/a /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct";
    assert_eq!(
        own(v1_in_a_container, "3:cpuset:/x\n2:cpu,cpuacct:/docker/a/job"),
        [Path::new("/sys/fs/cgroup/cpu,cpuacct/job")]
    );
    let named = "32 24 0:28 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,release_agent=/x,name=systemd";
    assert_eq!(own(named, "0::/\n1:name=systemd:/a"), [Path::new("/sys/fs/cgroup/systemd/a")]);
    assert_eq!(hierarchies_in(named)[0].options_to_remount(), "none,name=systemd,rw");
}
