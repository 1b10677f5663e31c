//! The few writes that need no title: to the node of a cluster that k3d-gpu made, and by that node to its pods.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    finding::Reason,
    id::Id,
    k8s::{connection::Connection, json::covers, object::Object, pod::STOPPED_FOR, write},
};

/// Sets k3d-gpu's own keys on a node, removes those that are null, and returns whether that changed it.
pub(crate) async fn mark_node(cluster: &Connection, node: &Object, marks: &Value) -> Result<bool> {
    let present = json!({"labels": node.meta.labels, "annotations": node.meta.annotations});
    let mut marked = present.clone();
    json_patch::merge(&mut marked, marks);
    if covers(&present, &marked) && covers(&marked, &present) {
        return Ok(false);
    }
    let sent = write::patch_any_version(cluster, &node.id, json!({"metadata": marks})).await;
    sent.map_err(|error| error.finding(Reason::WriteFailed, format!("label {}", node.id)))?;
    Ok(true)
}

/// For a resource that neither kubelet nor a device plugin speaks for.
pub(crate) async fn offer_resource(cluster: &Connection, node: &Id, resource: &str, count: usize) -> Result<()> {
    let amount = json!({resource: count.to_string()});
    Ok(write::patch_status(cluster, node, json!({"capacity": amount, "allocatable": amount})).await?)
}

/// With its deadline past, kubelet fails the pod and frees its volumes.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) async fn stop_pod(cluster: &Connection, pod: &Id, uid: &str, why: &str) -> Result<()> {
    let patch = json!({
        "metadata": {"uid": uid, "annotations": {STOPPED_FOR: why}},
        "spec": {"activeDeadlineSeconds": 1},
    });
    Ok(write::patch_any_version(cluster, pod, patch).await?)
}
