//! Lists the sandboxes in use, and the gateway's record of their connections.

use anyhow::{Result, bail};
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use super::{
    handle,
    handle::{Handle, Loss},
};
use crate::{
    api,
    api::{HasConditions, PROFILE_NAMESPACE, READY, SandboxClaim, keys},
    cluster::abilities::Abilities,
    daemons::gateway::record::TrafficRecord,
    finding::Reason,
    k8s::{ApiError, Connection, Meta, Object, Phase, PodExt, Source, Typed, controller_of, created_at, kinds},
    ownership::judge,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListedSandbox {
    pub(crate) name: String,
    pub(crate) pool: String,
    pub(crate) sandbox: String,
    pub(crate) state: String,
    pub(crate) owner: Option<String>,
    pub(crate) created: Option<String>,
    pub(crate) expires: Option<String>,
    /// Our own command with its user, or else the SDK.
    pub(crate) made_by: Option<String>,
}

impl ListedSandbox {
    fn of(object: &Object) -> Self {
        let mut listed = Self {
            name: object.id.name.clone(),
            pool: String::new(),
            sandbox: String::new(),
            state: "Pending".into(),
            owner: judge(object).owners_name(),
            created: created_at(&object.meta).map(|time| time.to_string()),
            expires: None,
            made_by: object.meta.annotation(keys::MADE_BY).or(object.meta.label(keys::CREATED_BY)).map(String::from),
        };
        let Ok(claim) = object.read::<SandboxClaim>() else { return listed };
        listed.sandbox = claim.sandbox_name().unwrap_or_default().into();
        listed.expires = claim.shutdown_time().map(|time| time.as_text().into());
        if let Some(ready) = claim.condition(READY) {
            listed.state = if claim.is(READY) { READY.into() } else { ready.reason.clone() };
        }
        listed.pool = claim.spec.warm_pool_ref.name;
        listed
    }
}

#[derive(Default)]
pub(crate) struct SandboxListing {
    pub(crate) sandboxes: Vec<ListedSandbox>,
    /// A sentence for each that has lost files.
    pub(crate) losses: Vec<String>,
}

pub(crate) async fn list_with_losses(cluster: &Connection) -> Result<SandboxListing> {
    let claims = cluster.list_if_defined(&Source::within(&api::CLAIM, PROFILE_NAMESPACE)).await?;
    let source = Source { labels: keys::NAME_HASH.into(), ..Source::within(&kinds::POD, PROFILE_NAMESPACE) };
    let pods = match cluster.list_as(&source).await {
        Ok(pods) => Vec::from_iter(pods.into_iter().map(|pod| Handle::new(cluster, pod, None))),
        Err(error) if Reason::of(&error) == Reason::Forbidden => {
            let losses = vec![format!("lost files are not shown: {error}")];
            return Ok(SandboxListing { sandboxes: claims.iter().map(ListedSandbox::of).collect(), losses });
        }
        Err(error) => return Err(error),
    };
    let mut listing = SandboxListing::default();
    for claim in &claims {
        let mut row = ListedSandbox::of(claim);
        let pod = pods.iter().find(|it| controller_of(&it.pod.metadata).is_some_and(|owner| owner.name == row.sandbox));
        match handle::loss_of(&claim.meta, pod) {
            Some(Loss::All(message)) => {
                row.state = "FilesGone".into();
                listing.losses.push(message);
            }
            Some(Loss::Part(message)) => listing.losses.push(message),
            None => {}
        }
        listing.sandboxes.push(row);
    }
    Ok(listing)
}

/// Oldest first. `None` if the cluster has never had a gateway, or no longer has its log.
pub(crate) async fn traffic(cluster: &Connection) -> Result<Option<Vec<TrafficRecord>>> {
    let mut logs = Vec::new();
    for path in paths_of_logs(cluster).await? {
        match cluster.fetch(&path).await {
            Ok(log) => logs.push(log),
            Err(ApiError { code: 404, .. }) => {}
            Err(error) => bail!(error.finding(Reason::ReadFailed, "read the gateway's log")),
        }
    }
    // The log also holds the gateway's errors.
    let lines = logs.iter().flat_map(|log: &Bytes| log.split(|byte| *byte == b'\n'));
    let mut records: Vec<TrafficRecord> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    records.sort_by(|one, other| one.time.cmp(&other.time));
    Ok((!logs.is_empty()).then_some(records))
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
