//! A pod's running containers, as the node's files show them. The API server hears of them later.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::unistd::Pid;
use serde_json::Value;

use super::{cgroups::version::children, layout::KUBELET_PODS, pods::cgroup_of};
use crate::k8s::{items, text};

const BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

pub(super) struct Container {
    /// Empty for the pause container.
    pub(super) name: String,
    pub(super) root: PathBuf,
    /// Its `/dev/shm`, unless that is the machine's.
    pub(super) shared_memory: Option<PathBuf>,
    cgroup: PathBuf,
}

pub(super) fn of_pod(uid: &str) -> Vec<Container> {
    cgroup_of(uid).iter().flat_map(|group| children(group)).filter_map(Container::of_cgroup).collect()
}

impl Container {
    fn of_cgroup(cgroup: PathBuf) -> Option<Self> {
        let bundle = Path::new(BUNDLES).join(cgroup.file_name()?);
        let spec: Value = serde_json::from_slice(&fs::read(bundle.join("config.json")).ok()?).ok()?;
        let mount = items(&spec["mounts"]).iter().rfind(|mount| mount["destination"] == "/dev/shm");
        let is_pods_own = |source: &PathBuf| source.starts_with("/run/containerd") || source.starts_with(KUBELET_PODS);
        Some(Self {
            name: text(&spec["annotations"]["io.kubernetes.cri.container-name"]).into(),
            root: bundle.join("rootfs"),
            shared_memory: mount.map(|mount| text(&mount["source"]).into()).filter(is_pods_own),
            cgroup,
        })
    }

    pub(super) fn processes(&self) -> Vec<Pid> {
        let list = fs::read_to_string(self.cgroup.join("cgroup.procs")).unwrap_or_default();
        // A process of another PID namespace is listed as 0.
        list.lines().filter_map(|line| line.parse().ok()).filter(|number| *number > 0).map(Pid::from_raw).collect()
    }
}
