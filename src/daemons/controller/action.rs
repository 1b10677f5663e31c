//! The writes that a decision can ask for.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};

use super::{
    cache::{Cached, Key},
    queue::Requeue,
};
use crate::{
    api,
    id::{Id, Kind},
    k8s::{Meta, names::random_suffix},
};

pub(super) const EVENT: Kind = Kind::new("", "v1", "Event", "events");

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verb {
    Create,
    Patch,
    Status,
    Delete,
}

#[derive(Clone, Debug)]
pub(super) struct Action {
    pub(super) verb: Verb,
    pub(super) id: Id,
    pub(super) body: Value,
}

impl Action {
    /// Creates a child of `owner`, in its namespace.
    pub(super) fn create<T: Cached>(owner: &T, kind: &Kind, name: &str, mut body: Value) -> Self {
        let identity = json!({"name": name, "ownerReferences": [owner_reference(owner)]});
        json_patch::merge(
            &mut body,
            &json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": identity}),
        );
        Self { verb: Verb::Create, id: owner.key().sibling(name).id(kind), body }
    }

    /// A merge patch that holds only for the version that was seen.
    pub(super) fn patch<T: Cached>(object: &T, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
        Self { verb: Verb::Patch, id: object.id(), body }
    }

    /// A merge patch for any version of this very object.
    pub(super) fn patch_any_version<T: Cached>(object: &T, verb: Verb, mut body: Value) -> Self {
        body["metadata"]["uid"] = object.meta().uid().into();
        Self { verb, id: object.id(), body }
    }

    pub(super) fn status<T: Cached, S: PartialEq + serde::Serialize>(
        object: &T,
        old: Option<&S>,
        new: &S,
    ) -> Option<Self> {
        (old != Some(new)).then(|| Self::patch_any_version(object, Verb::Status, json!({"status": new})))
    }

    pub(super) fn delete<T: Cached>(object: &T) -> Self {
        let ObjectMeta { uid, resource_version, .. } = object.meta();
        let body = json!({"preconditions": {"uid": uid, "resourceVersion": resource_version}});
        Self { verb: Verb::Delete, id: object.id(), body }
    }

    pub(super) fn event<T: Cached>(object: &T, kind: &str, reason: &str, message: String, now: Timestamp) -> Self {
        let Key { namespace, name } = object.key();
        let event = format!("{:.200}-{}", name.replace('.', "-"), random_suffix(12));
        let time = format!("{now:.0}");
        let body = json!({
            "metadata": {"name": event},
            "involvedObject": object.object_ref(&()),
            "type": kind, "reason": reason, "message": message, "count": 1,
            "firstTimestamp": time, "lastTimestamp": time,
            "source": {"component": api::CONTROLLER},
        });
        Self { verb: Verb::Create, id: EVENT.at(&namespace, &event), body }
    }
}

/// `blockOwnerDeletion` costs a hand-over 0.7 ms, but without it a foreground delete of a pool would not wait for its
/// Sandboxes.
pub(super) fn owner_reference<T: Cached>(owner: &T) -> Value {
    json!({
        "apiVersion": T::KIND.api_version(), "kind": T::KIND.name, "name": owner.meta().name, "uid": owner.meta().uid,
        "controller": true, "blockOwnerDeletion": true,
    })
}

/// The owner references of `child`, with `owner` added.
pub(super) fn with_owner<T: Cached>(child: &ObjectMeta, owner: &T) -> Vec<Value> {
    let others = child.owner_references.iter().flatten().filter(|other| other.uid != owner.meta().uid());
    others.map(|other| json!(other)).chain([owner_reference(owner)]).collect()
}

/// The merge patch that turns `old` into `new`.
pub(super) fn difference(old: &Value, new: &Value) -> Value {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let dropped = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key.clone(), difference(old.get(key).unwrap_or(&Value::Null), value)));
    dropped.chain(changed).collect::<Map<_, _>>().into()
}

pub(super) fn until(time: Timestamp, now: Timestamp) -> Requeue {
    time.duration_since(now).try_into().ok()
}
