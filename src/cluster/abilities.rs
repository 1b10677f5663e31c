//! What a cluster can do, as recorded on its nodes.

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use super::local::images::Builtin;
use crate::{
    apply::{Connection, Source},
    finding::Reason,
    host::cpuset::CpuSet,
    object::{Meta, Object, covers, kinds, text},
    ownership::US,
};

pub const GPU: &str = "nvidia.com/gpu";
pub(super) const DRIVER: &str = "k3d-gpu.io/driver";
pub(super) const HYBRID: &str = "k3d-gpu.io/hybrid-cpu";
const EFFICIENT_CPUS: &str = "k3d-gpu.io/efficient-cpus";
const DISK_GUARD: &str = "k3d-gpu.io/disk-guard";
const CONTROLLER_IMAGE: &str = "k3d-gpu.io/controller-image";
const RUNTIME_IMAGE: &str = "k3d-gpu.io/runtime-image";

#[derive(Clone, Debug, Default)]
pub struct Abilities {
    pub nodes: Vec<Object>,
    pub runtime_classes: Vec<String>,
    /// Why the nodes could not be read. A user with rights in one namespace can still add the profile.
    pub denied: Option<String>,
}

impl Abilities {
    pub async fn read(cluster: &Connection) -> Result<Self> {
        let (nodes, classes) = (Source::all(&kinds::NODE), Source::all(&kinds::RUNTIME_CLASS));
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

    pub fn is_local(&self) -> bool {
        self.nodes.iter().any(|node| node.meta.label(DRIVER) == Some("local"))
    }

    pub(crate) fn is_our_k3d(&self) -> bool {
        self.nodes.iter().any(|node| node.meta.label(DRIVER) == Some("k3d"))
    }

    /// The shell k3d-gpu labelled such a node and did not record its CPUs.
    pub fn is_hybrid(&self) -> bool {
        self.nodes.iter().any(|node| node.meta.label(HYBRID) == Some("true"))
    }

    /// Of one node, or of any.
    pub fn efficient_cpus(&self, node: Option<&str>) -> Option<CpuSet> {
        let nodes = self.nodes.iter().filter(|it| node.is_none_or(|name| it.id.name == name));
        nodes.into_iter().find_map(|node| node.meta.annotation(EFFICIENT_CPUS)?.parse().ok())
    }

    pub fn gpus(&self) -> u32 {
        self.nodes.iter().map(gpus_of).fold(0, u32::saturating_add)
    }

    pub fn builtin(&self) -> Option<Builtin> {
        Some(Builtin {
            controller: self.recorded(CONTROLLER_IMAGE)?.into(),
            runtime: self.recorded(RUNTIME_IMAGE)?.into(),
        })
    }

    /// Whether a sandbox that passes its disk limit is stopped at once, and not only when kubelet next looks.
    pub(crate) fn guards_disk(&self) -> bool {
        self.recorded(DISK_GUARD).is_some()
    }

    pub fn has_class(&self, name: &str) -> bool {
        self.runtime_classes.iter().any(|class| class == name)
    }
}

pub(super) fn gpus_of(node: &Object) -> u32 {
    text(&node.at("/status/allocatable")[GPU]).parse().unwrap_or(0)
}

pub(super) fn cpu_marks(efficient: Option<&CpuSet>) -> Value {
    json!({"labels": {HYBRID: efficient.map(|_| "true")}, "annotations": {EFFICIENT_CPUS: efficient.map(ToString::to_string)}})
}

pub(super) fn disk_marks(is_guarded: bool) -> Value {
    json!({"annotations": {DISK_GUARD: is_guarded.then_some("true")}})
}

pub(super) fn image_marks(images: &Builtin) -> Value {
    json!({"annotations": {CONTROLLER_IMAGE: images.controller, RUNTIME_IMAGE: images.runtime}})
}

/// Sets k3d-gpu's own keys on a node, removes those that are null, and returns whether that changed it.
pub(super) async fn record(cluster: &Connection, node: &Object, marks: &Value) -> Result<bool> {
    let present = json!({"labels": node.meta.labels, "annotations": node.meta.annotations});
    let mut marked = present.clone();
    json_patch::merge(&mut marked, marks);
    if covers(&present, &marked) && covers(&marked, &present) {
        return Ok(false);
    }
    let (path, patch) = (format!("{}?fieldManager={US}", node.id.path()), json!({"metadata": marks}));
    let sent = cluster.send(Method::PATCH, &path, "application/merge-patch+json", Some(&patch)).await;
    sent.map_err(|rejection| rejection.finding(Reason::WriteFailed, format!("label {}", node.id)))?;
    Ok(true)
}
