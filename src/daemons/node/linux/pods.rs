//! Watches the node's pods, and finds their folders, cgroups and containers.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher, watcher::Event},
};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::sync::watch;

use super::network;
use crate::{
    api::{WORK_FOLDERS, WORKDIR_VOLUME, abilities::DISK, keys},
    daemons::node::{
        cgroups::{groups, version::children},
        layout::KUBELET_PODS,
    },
    id::Id,
    k8s::{Connection, ContainerExt, Meta, PodExt, Quantity, Typed, items, text},
    sys::progress::say,
};

const BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

/// A pod that has a disk limit and has not ended.
#[derive(Clone)]
pub(super) struct LimitedPod {
    pub(super) id: Id,
    pub(super) uid: String,
    pub(super) bytes: u64,
    /// As the pod states it.
    pub(super) limit: String,
    /// The names of its containers, without the init containers.
    pub(super) containers: Vec<String>,
}

/// What kubelet keeps for a pod.
pub(super) fn folder_of(uid: &str) -> PathBuf {
    Path::new(KUBELET_PODS).join(uid)
}

pub(super) fn empty_dirs_of(uid: &str) -> PathBuf {
    folder_of(uid).join("volumes/kubernetes.io~empty-dir")
}

/// `None` until kubelet has started the pod.
fn cgroup_of(uid: &str) -> Option<PathBuf> {
    let hierarchy = groups::version().top();
    let classes = ["kubepods", "kubepods/burstable", "kubepods/besteffort"];
    classes.iter().map(|class| hierarchy.join(class).join(format!("pod{uid}"))).find(|group| group.is_dir())
}

/// Acts on each change to a pod, and keeps `limited_pods`, which are by UID, up to date.
pub(super) async fn watch_pods(cluster: &Connection, limited_pods: &watch::Sender<HashMap<String, LimitedPod>>) {
    let mut events =
        watcher(Api::<Pod>::all(cluster.client.clone()), watcher::Config::default()).default_backoff().boxed();
    while let Some(event) = events.next().await {
        limited_pods.send_modify(|by_uid| match event {
            // A pod that was deleted while the watch was down.
            Ok(Event::Init) => by_uid.retain(|uid, _| folder_of(uid).exists()),
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                if pod.metadata.label(keys::NAME_HASH).is_some() {
                    give_work_folders(&pod);
                    limit_processes(&pod);
                }
                network::follow_labels(&pod);
                by_uid.remove(pod.metadata.uid());
                by_uid.extend(limited(&pod).map(|limited| (limited.uid.clone(), limited)));
            }
            Ok(Event::Delete(pod)) => {
                network::forget_link(&pod.metadata);
                by_uid.remove(pod.metadata.uid());
            }
            Ok(Event::InitDone) | Err(_) => {}
        });
    }
}

/// As kubelet counts it: the sum of the containers' limits.
fn limited(pod: &Pod) -> Option<LimitedPod> {
    if pod.has_ended() {
        return None;
    }
    let stated = pod.containers().iter().filter_map(|container| container.limit_of(DISK));
    let limits: Vec<Quantity> = stated.map(|limit| limit.parse().ok()).collect::<Option<_>>()?;
    if limits.is_empty() {
        return None;
    }
    Some(LimitedPod {
        id: pod.id(),
        uid: pod.metadata.uid().into(),
        bytes: limits.iter().map(|limit| limit.value).sum::<f64>() as u64,
        limit: Vec::from_iter(limits.into_iter().map(|limit| limit.text)).join(" + "),
        containers: pod.containers().iter().map(|container| container.name.clone()).collect(),
    })
}

/// kubelet has one limit for all pods. A pod changes when it starts to run, and that is before it is ready.
fn limit_processes(pod: &Pod) {
    if let Some(count) = pod.metadata.annotation(keys::PROCESSES).and_then(|count| count.parse::<u32>().ok())
        && let Some(group) = cgroup_of(pod.metadata.uid())
        && let Err(error) = std::fs::write(group.join("pids.max"), count.to_string())
    {
        say(format!("cannot limit the processes of {}: {error}", pod.id()));
    }
}

/// kubelet makes them root's. Anyone may write in them, but `tar` and its like also set the mode of their target.
fn give_work_folders(pod: &Pod) {
    let Some(context) = pod.spec.as_ref().and_then(|spec| spec.security_context.as_ref()) else { return };
    let [user, group] = [context.run_as_user, context.run_as_group].map(|id| u32::try_from(id?).ok());
    for volume in WORK_FOLDERS.map(|(_, volume)| volume).into_iter().chain([WORKDIR_VOLUME]) {
        // It is not there until the pod starts, and then the pod changes again.
        let _ = std::os::unix::fs::lchown(empty_dirs_of(pod.metadata.uid()).join(volume), user, group);
    }
}

/// A running container, as the node's files show it. The API server hears of it later.
pub(super) struct Container {
    /// Empty for the pause container.
    pub(super) name: String,
    pub(super) root: PathBuf,
    /// Its `/dev/shm`, unless that is the machine's.
    pub(super) shared_memory: Option<PathBuf>,
    pub(super) cgroup: PathBuf,
}

pub(super) fn containers_of(uid: &str) -> Vec<Container> {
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
