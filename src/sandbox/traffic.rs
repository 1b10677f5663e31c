//! Reads the gateway's record of connections.

use anyhow::{Result, bail};
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;

use crate::{
    api::{self, PROFILE_NAMESPACE},
    cluster::abilities::Abilities,
    finding::Reason,
    gateway::record::Passage,
    k8s::{
        connection::Connection,
        error::ApiError,
        pod::{Phase, PodFacts},
        typed::Typed,
    },
};

/// Oldest first. `None` if the cluster has never had a gateway, or no longer has its log.
pub(crate) async fn read(cluster: &Connection) -> Result<Option<Vec<Passage>>> {
    let mut logs = Vec::new();
    for path in paths_of_logs(cluster).await? {
        match cluster.fetch(&path).await {
            Ok(log) => logs.push(log),
            Err(ApiError { code: 404, .. }) => {}
            Err(error) => bail!(error.finding(Reason::ReadFailed, "read the gateway's log")),
        }
    }
    // The log also holds the gateway's complaints.
    let lines = logs.iter().flat_map(|log: &Bytes| log.split(|byte| *byte == b'\n'));
    let mut passages: Vec<Passage> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    passages.sort_by(|one, other| one.time.cmp(&other.time));
    Ok((!logs.is_empty()).then_some(passages))
}

async fn paths_of_logs(cluster: &Connection) -> Result<Vec<String>> {
    let abilities = Abilities::read(cluster).await?;
    if abilities.is_local() {
        // kubelet serves the node's logs, so this takes no sudo.
        let of_node = |name: &str| format!("/api/v1/nodes/{name}/proxy/logs/gateway.log");
        return Ok(abilities.nodes.iter().map(|node| of_node(&node.id.name)).collect());
    }
    let pods = cluster.list_as::<Pod>(&api::gateway_pods()).await?;
    let of_pod =
        |pod: &Pod| format!("/api/v1/namespaces/{PROFILE_NAMESPACE}/pods/{}/log?container=gateway", pod.name());
    Ok(pods.iter().filter(|pod| pod.phase() == Phase::Running).map(of_pod).collect())
}
