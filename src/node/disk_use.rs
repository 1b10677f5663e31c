//! How much of the node's disk a pod takes, and which processes are its.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use nix::unistd::Pid;

use super::{
    cgroups::hierarchy::mounts_in,
    sandbox_pods::{Limited, cgroup_of, empty_dirs_of, folder_of},
};
use crate::{
    host::programs,
    process::child::{self, Limit},
};

const TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Each is named after its container.
fn container_cgroups(pod: &Limited) -> Vec<PathBuf> {
    cgroup_of(&pod.uid).iter().flat_map(|group| entries(group)).filter(|child| child.is_dir()).collect()
}

pub(super) fn processes(pod: &Limited) -> Vec<Pid> {
    let lists = container_cgroups(pod).into_iter().filter_map(|it| fs::read_to_string(it.join("cgroup.procs")).ok());
    let numbers = Vec::from_iter(lists.flat_map(|list| Vec::from_iter(list.lines().filter_map(|it| it.parse().ok()))));
    // A process of another PID namespace is listed as 0.
    numbers.into_iter().filter(|number| *number > 0).map(Pid::from_raw).collect()
}

/// What a container has written over its image. Without overlayfs it has a whole copy, which kubelet counts too.
fn writable_layer(root: &Path, mountinfo: &str) -> PathBuf {
    let mount = mounts_in(mountinfo).find(|mount| mount.mount_point == root);
    mount.and_then(|mut mount| mount.super_options.remove("upperdir")?).map_or(root.into(), PathBuf::from)
}

/// A file that is open and has no name is in no folder.
fn in_nameless_files(pod: &Limited, devices: &[u64]) -> u64 {
    let descriptors = processes(pod).into_iter().flat_map(|pid| entries(format!("/proc/{pid}/fd").as_ref()));
    let files = descriptors.filter_map(|descriptor| descriptor.metadata().ok());
    let nameless = files.filter(|file| file.is_file() && file.nlink() == 0 && devices.contains(&file.dev()));
    HashMap::<_, _>::from_iter(nameless.map(|file| (file.ino(), file.blocks() * 512))).values().sum()
}

pub(super) fn of(pod: &Limited) -> Result<u64> {
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let root_of = |cgroup: &PathBuf| Path::new(TASKS).join(cgroup.file_name().unwrap_or_default()).join("rootfs");
    let roots = Vec::from_iter(container_cgroups(pod).iter().map(root_of));
    let mut folders = vec![empty_dirs_of(&pod.uid), folder_of(&pod.uid).join("containers")];
    folders.extend(roots.iter().map(|root| writable_layer(root, &mounts)));
    // du fails when a file goes while it counts, and still gives the sums.
    let output = child::output(programs::command("du")?.arg("-skx").args(&folders), Limit::Work)?;
    let sums = String::from_utf8_lossy(&output.stdout);
    let kibibytes: u64 = sums.lines().filter_map(|line| line.split('\t').next()?.parse::<u64>().ok()).sum();
    let devices =
        Vec::from_iter(folders.iter().chain(&roots).filter_map(|folder| folder.metadata().ok()).map(|it| it.dev()));
    Ok(kibibytes * 1024 + in_nameless_files(pod, &devices))
}
