//! Asks the API server which kinds it has, and what this user may do.

use anyhow::Result;
use kube::core::{Request, params::PostParams};
use serde_json::{Value, json};

use super::{
    connection::{ApiError, Connection},
    object::{items, text},
};
use crate::{
    finding::Reason,
    id::{Id, Kind},
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Whether the server offers this kind at this version.
pub(crate) async fn is_served(cluster: &Connection, kind: &Kind) -> Result<bool> {
    match cluster.fetch_accepting(&format!("/apis/{}", kind.api_version()), "application/json").await {
        Err(ApiError { code: 404, .. }) => Ok(false),
        answer => {
            let list: Value =
                serde_json::from_slice(&answer.map_err(|it| it.finding(Reason::ReadFailed, "read the API's kinds"))?)?;
            Ok(items(&list["resources"]).iter().any(|resource| resource["name"] == *kind.plural))
        }
    }
}

/// Every namespaced kind that can be listed and deleted, and what could not be discovered.
pub(crate) async fn deletable_kinds(cluster: &Connection) -> (Vec<Kind>, Vec<String>) {
    let (core, others) =
        tokio::join!(cluster.fetch_accepting("/api", AGGREGATED), cluster.fetch_accepting("/apis", AGGREGATED));
    let mut kinds = Vec::new();
    let mut failures = Vec::new();
    for answer in [core, others] {
        let list: Value = match answer.as_deref().map(serde_json::from_slice) {
            Ok(Ok(list)) => list,
            Ok(Err(_)) => Value::Null,
            Err(error) => {
                failures.push(error.to_string());
                continue;
            }
        };
        if list["kind"] != "APIGroupDiscoveryList" {
            failures.push("the server has no aggregated discovery, which came with Kubernetes 1.30".into());
        }
        for group in items(&list["items"]) {
            let group_name = text(&group["metadata"]["name"]);
            // Versions come with the preferred one first.
            for version in items(&group["versions"]) {
                if version["freshness"] == "Stale" {
                    failures.push(format!("API {group_name}/{} does not answer", text(&version["version"])));
                }
                for resource in items(&version["resources"]).iter().filter(|resource| resource["scope"] == "Namespaced")
                {
                    let own = |value| text(value).to_owned().into();
                    let kind = Kind {
                        group: group_name.to_owned().into(),
                        version: own(&version["version"]),
                        name: own(&resource["responseKind"]["kind"]),
                        plural: own(&resource["resource"]),
                    };
                    let can = |verb| items(&resource["verbs"]).iter().any(|offered| offered == verb);
                    if can("list") && can("delete") && !kinds.contains(&kind) {
                        kinds.push(kind);
                    }
                }
            }
        }
    }
    (kinds, failures)
}

/// True unless the server says no.
pub(crate) async fn may(cluster: &Connection, verb: &str, id: &Id) -> bool {
    let Id { kind, namespace, name } = id;
    let what =
        json!({"verb": verb, "group": kind.group, "resource": kind.plural, "namespace": namespace, "name": name});
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": what},
    });
    let reviews = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    // A review stores nothing, and this way an audit log shows that.
    let params = PostParams { dry_run: true, field_manager: None };
    let Ok(request) = reviews.create(&params, review.to_string().into()) else { return true };
    let answer = cluster.request(request).await.unwrap_or_default();
    serde_json::from_slice::<Value>(&answer).ok().is_none_or(|review| review["status"]["allowed"] != false)
}
