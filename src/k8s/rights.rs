//! Asks the server what this user may do.

use kube::core::{Request, params::PostParams};
use serde_json::{Value, json};

use super::connection::Connection;
use crate::id::Id;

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
