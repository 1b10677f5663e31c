//! Objects for the tests of the decisions. Each takes a merge patch that says how it differs from a plain one.

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    action::Action,
    resources::{Pod, Service},
    sandbox::observed::Observed,
};
use crate::api::{Sandbox, SandboxClaim, SandboxTemplate, keys};

pub(super) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub(super) fn ago(seconds: i64) -> String {
    (NOW - SignedDuration::from_secs(seconds)).to_string()
}

/// Its UID is its name with `-uid`.
pub(super) fn object<T: DeserializeOwned>(name: &str, changes: &[Value]) -> Rc<T> {
    let mut body = json!({"metadata": {
        "name": name, "namespace": "n", "uid": format!("{name}-uid"), "resourceVersion": "7", "creationTimestamp": ago(60),
    }});
    for change in changes {
        json_patch::merge(&mut body, change);
    }
    Rc::new(serde_json::from_str(&body.to_string()).unwrap())
}

pub(super) fn same() -> Value {
    json!({})
}

pub(super) fn spec(fields: Value) -> Value {
    json!({"spec": fields})
}

pub(super) fn created(seconds_ago: i64) -> Value {
    json!({"metadata": {"creationTimestamp": ago(seconds_ago)}})
}

pub(super) fn going() -> Value {
    json!({"metadata": {"deletionTimestamp": ago(1)}})
}

pub(super) fn owned_by(name: &str) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": "K", "name": name, "uid": format!("{name}-uid"), "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// A status with one condition, which has held for `seconds`.
pub(super) fn condition(name: &str, status: &str, reason: &str, seconds: i64) -> Value {
    let condition =
        json!({"type": name, "status": status, "reason": reason, "message": "", "lastTransitionTime": ago(seconds)});
    json!({"status": {"conditions": [condition]}})
}

pub(super) fn ready() -> Value {
    condition("Ready", "True", "DependenciesReady", 10)
}

pub(super) fn with_image(image: &str) -> Value {
    spec(json!({"podTemplate": {"spec": {"containers": [{"name": "main", "image": image}]}}}))
}

pub(super) fn template(change: Value) -> Rc<SandboxTemplate> {
    object("template", &[with_image("example.com/a"), change])
}

pub(super) fn claim(changes: &[Value]) -> Rc<SandboxClaim> {
    object("claim", &[&[spec(json!({"warmPoolRef": {"name": "pool"}}))], changes].concat())
}

pub(super) fn sandbox(name: &str, changes: &[Value]) -> Rc<Sandbox> {
    object(name, &[&[with_image("example.com/a")], changes].concat())
}

/// The running and ready pod of the Sandbox `one`.
pub(super) fn pod(change: Value) -> Rc<Pod> {
    let status = json!({"phase": "Running", "podIPs": [{"ip": "10.0.0.2"}], "conditions": [{"type": "Ready", "status": "True"}]});
    let labels = json!({keys::NAME_HASH: keys::hash("one")});
    let body = json!({"metadata": {"labels": labels}, "spec": {"nodeName": "node"}, "status": status});
    object("one", &[owned_by("one"), body, change])
}

pub(super) fn service(owner: &str) -> Option<Rc<Service>> {
    let labels = json!({keys::NAME_HASH: keys::hash("one")});
    Some(object("one", &[owned_by(owner), json!({"metadata": {"labels": labels}, "spec": {"selector": labels}})]))
}

/// The Sandbox `one`, which has its pod's name on record.
pub(super) fn observed_with(changes: &[Value], pods: &[Rc<Pod>]) -> Observed {
    let recorded = json!({"metadata": {"annotations": {keys::POD_NAME: "one"}}});
    let sandbox = sandbox("one", &[&[recorded], changes].concat());
    Observed { sandbox, pods: pods.to_vec(), unowned_pod: None, service: None, volumes: Vec::new() }
}

/// Such as `Create Pod one, Patch Sandbox one`. Names with a random part are left out.
pub(super) fn summary<'a>(actions: impl IntoIterator<Item = &'a Action>) -> String {
    let tell = |Action { verb, id, body }: &Action| match body["reason"].as_str() {
        Some(reason) => format!("Event {reason}"),
        None if body["metadata"]["generateName"].is_string() => format!("{verb:?} {}", id.kind.name),
        None => format!("{verb:?} {} {}", id.kind.name, id.name),
    };
    Vec::from_iter(actions.into_iter().map(tell)).join(", ")
}
