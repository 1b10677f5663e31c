//! Tells when a local cluster is ready, or from its logs why it will not be.

use std::{fs, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod};

use crate::{
    api::abilities::gpus_of,
    daemons::node::{
        classes,
        folder::Folder,
        layout::{CRASHING, SERVICES},
        record::Record,
    },
    id::Id,
    k8s::{
        Connection, ContainerStatusExt, Meta, NodeExt, Object, PodExt, Readiness, Source, Typed, View, Wait, health,
        kinds, was_lost_with_node,
    },
    sys::programs,
};

/// Waits until pods can be made and run. What the API server says from before `started` is left from before the stop.
pub(crate) async fn node(
    cluster: &Connection,
    folder: &Folder,
    record: &Record,
    had_gpus: bool,
    started: Option<Timestamp>,
) -> Result<Object> {
    if let Err(error) = cluster.fetch("/readyz").await {
        // A first `up` that fails removes the logs.
        bail!("{error}. The API server's last lines:\n{}", logs(folder, Some("kube-apiserver"), 5)?.trim_end());
    }
    let id = kinds::NODE.named(&record.node());
    let mut needed = vec![kinds::SERVICE_ACCOUNT.at("default", "default")];
    needed.extend(classes::objects(record).into_iter().map(|class| class.id));
    let mut sources: Vec<_> = needed.iter().chain([&id]).map(Source::one).collect();
    if started.is_some() && record.complete {
        sources.push(Source::all(&kinds::POD));
    }
    let gpus = (record.gpus > 0 || had_gpus).then(|| record.gpus_on_offer());
    let expected = Expected { node: id.clone(), gpus, needed, started };
    let view = Wait::new("the node", sources, move |view| expected.state(view)).met(cluster).await?;
    view.get(&id).cloned().context("the node was deleted")
}

struct Expected {
    node: Id,
    /// `None` where the node is not to offer any, and has none to withdraw.
    gpus: Option<usize>,
    needed: Vec<Id>,
    started: Option<Timestamp>,
}

impl Expected {
    fn is_before_start(&self, time: Option<Timestamp>) -> bool {
        time.zip(self.started).is_some_and(|(time, started)| time.as_second() < started.as_second())
    }

    fn state(&self, view: &View) -> Readiness {
        let waiting = |why: String| Readiness::Waiting(self.node.clone(), why);
        let Some(node) = view.read::<Node>(&self.node) else { return waiting("not registered yet".into()) };
        let ready = node.ready_condition().cloned().unwrap_or_default();
        if ready.status != "True" || self.is_before_start(ready.last_heartbeat_time.map(|time| time.0)) {
            return waiting(format!("not ready yet: {}", ready.message.unwrap_or_default()));
        }
        if self.gpus.is_some_and(|count| gpus_of(node) as usize != count) {
            return waiting("does not offer its GPUs yet".into());
        }
        if let Some(missing) = self.needed.iter().find(|id| view.get(id).is_none()) {
            return Readiness::Waiting(missing.clone(), "not made yet".into());
        }
        let ran_before = |pod: &&Pod| pod.container_statuses().iter().any(|it| self.is_before_start(it.started_at()));
        match view.every::<Pod>().filter(|pod| pod.node_name() == self.node.name && pod.is_ready()).find(ran_before) {
            Some(pod) => Readiness::Waiting(pod.id(), "not started again yet".into()),
            None => Readiness::Met,
        }
    }
}

/// Waits until the containers that ran before a stop run again, or have failed in a way of their own.
pub(super) async fn pods_restarted(cluster: &Connection) -> Result<()> {
    let is_on_its_way = |container: &ContainerStatus| {
        let mut ends = [container.terminated(), container.last_terminated()].into_iter().flatten();
        container.started_at().is_none() && ends.any(was_lost_with_node)
    };
    let wait = Wait::new("the pods", vec![Source::all(&kinds::POD)], move |view| {
        let pods = view.every::<Pod>().filter(|pod| !pod.metadata.terminating());
        let restarting = pods.filter(|pod| pod.container_statuses().iter().any(is_on_its_way));
        restarting.map(health::of_pod).find(|state| matches!(state, Readiness::Waiting(..))).unwrap_or(Readiness::Met)
    });
    wait.met(cluster).await.map(drop)
}

/// Ends only if the cluster has died or a service cannot stay up.
pub(crate) async fn failure(folder: &Folder) -> anyhow::Error {
    // It may be about a fault that has since passed; a service that still crashes writes it again.
    let _ = fs::remove_file(folder.join(CRASHING));
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let crashing = fs::read_to_string(folder.join(CRASHING)).ok().filter(|name| !name.is_empty());
        if let Some(service) = crashing.or_else(|| folder.init().is_none().then(|| "init".into())) {
            let log = logs(folder, Some(&service), 8).unwrap_or_default();
            return anyhow!(
                "the cluster's {service} does not stay up; `k3d-gpu doctor` checks the machine. Its last lines:\n{}",
                log.trim_end()
            );
        }
    }
}

pub(crate) fn logs(folder: &Folder, service: Option<&str>, lines: usize) -> Result<String> {
    let folder = folder.open()?;
    let tail = |name: &str| {
        programs::last_lines(&String::from_utf8_lossy(&fs::read(folder.log(name)).unwrap_or_default()), lines)
    };
    let names = Vec::from_iter(["init"].into_iter().chain(SERVICES));
    match service {
        Some(name) if names.contains(&name) || name == "audit" => Ok(tail(name) + "\n"),
        Some(name) => bail!("there is no log named {name}; choose among {}, audit", names.join(", ")),
        None => Ok(names.iter().map(|name| format!("==> {name} <==\n{}\n", tail(name))).collect()),
    }
}
