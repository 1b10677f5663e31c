//! What a cluster can do, as recorded on its nodes.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::{
    api::abilities::{
        CONTROLLER_IMAGE, DISK_GUARD, DRIVER, EFFICIENT_CPUS, FOLDERS, GATEWAY, GPU, GPU_SHARE, HYBRID, IMAGE_LOADER,
        IMPORT, KEEPS_FILES, MACHINE_ADDRESS, POOL_IMAGE, PROCESS_GUARD, RUNTIME_IMAGE, gpus_of,
    },
    apply::mark_node,
    finding::{Finding, Reason},
    image::builtin::Builtin,
    k8s::{Connection, Meta, Object, Source, image_reference::in_full, kinds, text},
    sys::{cpus::CpuSet, digest::sha256},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Abilities {
    pub(crate) nodes: Vec<Object>,
    pub(crate) runtime_classes: Vec<String>,
    /// Why the nodes could not be read. A user with rights in one namespace can still add the profile.
    pub(crate) denied: Option<String>,
}

impl Abilities {
    pub(crate) async fn read(cluster: &Connection) -> Result<Self> {
        let nodes = Source::all(&kinds::NODE);
        let classes = Source::all(&kinds::RUNTIME_CLASS);
        match tokio::try_join!(cluster.list_whole(&nodes), cluster.list_whole(&classes)) {
            Ok((nodes, classes)) => Ok(Self {
                nodes,
                runtime_classes: classes.into_iter().map(|class| class.id.name).collect(),
                denied: None,
            }),
            Err(error) if Reason::of(&error) == Reason::Forbidden => {
                Ok(Self { denied: Some(error.to_string()), ..Self::default() })
            }
            Err(error) => Err(error),
        }
    }

    fn recorded(&self, key: &str) -> Option<&str> {
        self.nodes.iter().find_map(|node| node.meta.annotation(key))
    }

    pub(crate) fn is_local(&self) -> bool {
        self.nodes.iter().any(|node| node.meta.label(DRIVER) == Some("local"))
    }

    pub(crate) fn is_our_k3d(&self) -> bool {
        self.nodes.iter().any(|node| node.meta.label(DRIVER) == Some("k3d"))
    }

    /// Whether it is a k3d cluster, whoever made it.
    pub(crate) fn is_k3d(&self) -> bool {
        let is_k3ds = |node: &Node| {
            let provider = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref());
            provider.is_some_and(|id| id.starts_with("k3s://k3d-"))
        };
        self.is_our_k3d() || self.typed_nodes().iter().any(is_k3ds)
    }

    /// The gateway that a local node runs itself, unless it is offline.
    pub(crate) fn gateway(&self) -> Option<IpAddr> {
        self.recorded(GATEWAY).filter(|_| self.is_local())?.parse().ok()
    }

    pub(crate) fn machine_address(&self) -> Option<IpAddr> {
        self.recorded(MACHINE_ADDRESS)?.parse().ok()
    }

    /// `None` leaves it to Kubernetes. An imported `latest` must not be pulled over, and a missing image that cannot be
    /// pulled is named at once.
    pub(crate) fn pull_policy(&self, image: &str) -> Option<&'static str> {
        // With no port, that is how podman and the built-in images say that no registry has them.
        let registry = image.split('/').next();
        let can_pull = self.gateway().is_some() && registry != Some("localhost");
        self.is_local().then_some(if can_pull { "IfNotPresent" } else { "Never" })
    }

    /// The shell k3d-gpu labelled such a node and did not record its CPUs.
    pub(crate) fn is_hybrid(&self) -> bool {
        self.nodes.iter().any(|node| node.meta.label(HYBRID) == Some("true"))
    }

    /// Of one node, or of any.
    pub(crate) fn efficient_cpus(&self, node: Option<&str>) -> Option<CpuSet> {
        let mut nodes = self.nodes.iter().filter(|it| node.is_none_or(|name| it.id.name == name));
        nodes.find_map(|node| node.meta.annotation(EFFICIENT_CPUS)?.parse().ok())
    }

    pub(crate) fn gpus(&self) -> u32 {
        self.typed_nodes().iter().map(gpus_of).fold(0, u32::saturating_add)
    }

    pub(crate) fn typed_nodes(&self) -> Vec<Node> {
        self.nodes.iter().filter_map(|node| node.read().ok()).collect()
    }

    pub(crate) fn builtin(&self) -> Option<Builtin> {
        Some(Builtin {
            controller: self.recorded(CONTROLLER_IMAGE)?.into(),
            runtime: self.recorded(RUNTIME_IMAGE)?.into(),
        })
    }

    /// Whether a sandbox that passes its disk limit is stopped at once, and not only when kubelet next looks.
    pub(crate) fn guards_disk(&self) -> bool {
        self.recorded(DISK_GUARD).is_some()
    }

    /// Whether a pod is held to a limit on processes of its own, and not only to kubelet's.
    pub(crate) fn guards_processes(&self) -> bool {
        self.recorded(PROCESS_GUARD).is_some()
    }

    /// Whether what a sandbox writes outside its volumes outlasts a restart of its container.
    pub(crate) fn keeps_files(&self) -> bool {
        self.recorded(KEEPS_FILES).is_some()
    }

    /// Whether the built-in images are too old to serve a pool from a file.
    pub(crate) fn has_earlier_images(&self) -> bool {
        self.recorded(RUNTIME_IMAGE).is_some_and(|image| Some(image) != self.recorded(POOL_IMAGE))
    }

    pub(crate) fn image_loader(&self) -> Option<Vec<String>> {
        serde_json::from_str(self.recorded(IMAGE_LOADER)?).ok()
    }

    pub(crate) fn gpu_share(&self) -> Option<u16> {
        self.recorded(GPU_SHARE)?.parse().ok()
    }

    /// Whether every node can give a pod of this RuntimeClass, or of none, a user namespace.
    pub(crate) fn has_user_namespaces(&self, class: Option<&str>) -> bool {
        let supports = |node: &Object| {
            let mut handlers = node.items("/status/runtimeHandlers").iter();
            handlers
                .any(|it| text(&it["name"]) == class.unwrap_or_default() && it["features"]["userNamespaces"] == true)
        };
        !self.nodes.is_empty() && self.nodes.iter().all(supports)
    }

    /// Where a k3d node has a folder of the machine.
    pub(crate) fn folder_on_node(&self, folder: &Path) -> Option<PathBuf> {
        let shared: Vec<String> = serde_json::from_str(self.recorded(FOLDERS)?).ok()?;
        let on_node = |volume: &String| {
            let mut parts = volume.split(':');
            let (on_machine, on_node) = (Path::new(parts.next()?).canonicalize().ok()?, Path::new(parts.next()?));
            let below = folder.strip_prefix(on_machine).ok()?;
            Some(on_node.join(below).components().collect())
        };
        shared.iter().find_map(on_node)
    }

    pub(super) async fn mark_nodes(&self, cluster: &Connection, marks: &Value) -> Result<()> {
        for node in &self.nodes {
            mark_node(cluster, node, marks).await?;
        }
        Ok(())
    }

    pub(crate) fn import_of(&self, image: &str) -> Option<&str> {
        self.recorded(&import_key(image))
    }

    pub(crate) fn has_class(&self, name: &str) -> bool {
        self.runtime_classes.iter().any(|class| class == name)
    }
}

fn import_key(image: &str) -> String {
    format!("{IMPORT}{:.16}", sha256(in_full(image)))
}

/// With no `digest`, for images that are removed.
pub(super) async fn record_import(cluster: &Connection, images: &[String], digest: Option<&str>) -> Result<()> {
    let annotations = Value::from_iter(images.iter().map(|image| (import_key(image), digest)));
    Abilities::read(cluster).await?.mark_nodes(cluster, &json!({"annotations": annotations})).await
}

pub(super) fn cpu_marks(efficient: Option<&CpuSet>) -> Value {
    json!({"labels": {HYBRID: efficient.map(|_| "true")}, "annotations": {EFFICIENT_CPUS: efficient.map(ToString::to_string)}})
}

pub(super) fn image_marks(images: &Builtin) -> Value {
    json!({"annotations": {CONTROLLER_IMAGE: images.controller, RUNTIME_IMAGE: images.runtime, POOL_IMAGE: images.runtime}})
}

pub(super) fn share_marks(share: u16) -> Value {
    json!({"annotations": {GPU_SHARE: (share > 1).then(|| share.to_string())}})
}

pub(crate) fn no_gpu(cluster: &str) -> Finding {
    Finding::new(Reason::NoGpu, format!("no node of {cluster} offers {GPU}; `k3d-gpu doctor` says why"))
}
