//! Kubernetes objects of any kind, with shorthand for their metadata and their JSON.

use std::fmt;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::id::{Id, Kind, group_of};

#[derive(Clone, PartialEq)]
pub(crate) struct Object {
    pub(crate) id: Id,
    pub(crate) meta: ObjectMeta,
    /// A mapping of everything but `apiVersion`, `kind` and `metadata`.
    pub(crate) body: Value,
}

/// Leaves the body out: it may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.id)
    }
}

impl Object {
    pub(crate) fn new(id: Id, body: Value) -> Self {
        let meta = ObjectMeta { name: Some(id.name.clone()), namespace: id.namespace.clone(), ..ObjectMeta::default() };
        Self { id, meta, body }
    }

    /// An object that states its own kind, as in a manifest.
    pub(crate) fn parse(value: Value) -> Result<Self> {
        let api_version = value["apiVersion"].as_str().context("it has no apiVersion")?;
        Self::of_kind(&Kind::parse(api_version, value["kind"].as_str().context("it has no kind")?), value)
    }

    pub(crate) fn of_kind(kind: &Kind, value: Value) -> Result<Self> {
        let Value::Object(mut fields) = value else { bail!("it is not a mapping") };
        fields.retain(|key, _| key != "apiVersion" && key != "kind");
        let meta: ObjectMeta = serde_json::from_value(fields.remove("metadata").context("it has no metadata")?)
            .context("its metadata is malformed")?;
        let name = meta.name.clone().context("it has no metadata.name")?;
        Ok(Self { id: Id { kind: kind.clone(), namespace: meta.namespace.clone(), name }, meta, body: fields.into() })
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut value =
            json!({"apiVersion": self.id.kind.api_version(), "kind": self.id.kind.name, "metadata": self.meta});
        for (key, field) in self.body.as_object().into_iter().flatten() {
            value[key] = field.clone();
        }
        value
    }

    /// The value at a JSON pointer into the body, or null.
    pub(crate) fn at(&self, pointer: &str) -> &Value {
        self.body.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub(crate) fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    pub(crate) fn items(&self, pointer: &str) -> &[Value] {
        items(self.at(pointer))
    }

    pub(crate) fn condition(&self, name: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == name)
    }

    pub(crate) fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition["status"] == "True")
    }

    /// Applies a JSON merge patch to the body.
    pub(crate) fn merge(&mut self, patch: &Value) {
        json_patch::merge(&mut self.body, patch);
    }
}

/// Shorthand for the optional fields of `ObjectMeta`.
pub(crate) trait Meta {
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn set_label(&mut self, key: &str, value: &str);
    fn set_annotation(&mut self, key: &str, value: &str);
    fn uid(&self) -> &str;
    /// The UID of the owner that controls the object.
    fn controller(&self) -> Option<&str>;
    fn terminating(&self) -> bool;
}

impl Meta for ObjectMeta {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn set_label(&mut self, key: &str, value: &str) {
        self.labels.get_or_insert_default().insert(key.into(), value.into());
    }

    fn set_annotation(&mut self, key: &str, value: &str) {
        self.annotations.get_or_insert_default().insert(key.into(), value.into());
    }

    fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    fn controller(&self) -> Option<&str> {
        controller_of(self).map(|owner| &*owner.uid)
    }

    fn terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

pub(crate) fn controller_of(object: &ObjectMeta) -> Option<&OwnerReference> {
    object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

impl Kind {
    /// Whether an owner reference names this kind.
    pub(crate) fn is_named_by(&self, owner: &OwnerReference) -> bool {
        self.name == owner.kind && self.group == group_of(&owner.api_version)
    }

    /// Whether an object of this kind controls that one.
    pub(crate) fn controls(&self, object: &ObjectMeta) -> bool {
        controller_of(object).is_some_and(|owner| self.is_named_by(owner))
    }
}

pub(crate) fn created_at(object: &ObjectMeta) -> Option<Timestamp> {
    object.creation_timestamp.as_ref().map(|time| time.0)
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether `live` has all that `wanted` states. Defaults and others' additions do not count as differences.
pub(crate) fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, field)| covers(&live[key], field)),
        // The server merges lists of named items, so applying ours would not remove another's entry.
        Value::Array(list) if !list.is_empty() && list.iter().all(|item| item["name"].is_string()) => {
            list.iter().all(|item| items(live).iter().any(|candidate| covers(candidate, item)))
        }
        Value::Array(list) => {
            list.len() == items(live).len() && items(live).iter().zip(list).all(|(live, item)| covers(live, item))
        }
        // The server drops zero values from built-in kinds.
        _ => live == wanted || (live.is_null() && (wanted == "" || *wanted == false || *wanted == 0)),
    }
}
