//! Kubernetes objects of any kind.

use std::fmt;

use anyhow::{Context, Result, bail};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::json::items;
use crate::id::{Id, Kind};

#[derive(Clone, PartialEq)]
pub struct Object {
    pub id: Id,
    pub meta: ObjectMeta,
    /// A mapping of everything but `apiVersion`, `kind` and `metadata`.
    pub body: Value,
}

/// Leaves the body out: it may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.id)
    }
}

impl Object {
    pub fn new(id: Id, body: Value) -> Self {
        let meta = ObjectMeta { name: Some(id.name.clone()), namespace: id.namespace.clone(), ..ObjectMeta::default() };
        Self { id, meta, body }
    }

    /// An object that states its own kind, as in a manifest.
    pub fn parse(value: Value) -> Result<Self> {
        let api_version = value["apiVersion"].as_str().context("it has no apiVersion")?;
        Self::of_kind(&Kind::parse(api_version, value["kind"].as_str().context("it has no kind")?), value)
    }

    pub fn of_kind(kind: &Kind, value: Value) -> Result<Self> {
        let Value::Object(mut fields) = value else { bail!("it is not a mapping") };
        fields.retain(|key, _| key != "apiVersion" && key != "kind");
        let meta: ObjectMeta = serde_json::from_value(fields.remove("metadata").context("it has no metadata")?)
            .context("its metadata is malformed")?;
        let name = meta.name.clone().context("it has no metadata.name")?;
        Ok(Self { id: Id { kind: kind.clone(), namespace: meta.namespace.clone(), name }, meta, body: fields.into() })
    }

    pub fn to_json(&self) -> Value {
        let mut value =
            json!({"apiVersion": self.id.kind.api_version(), "kind": self.id.kind.name, "metadata": self.meta});
        for (key, field) in self.body.as_object().into_iter().flatten() {
            value[key] = field.clone();
        }
        value
    }

    /// The value at a JSON pointer into the body, or null.
    pub fn at(&self, pointer: &str) -> &Value {
        self.body.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    pub fn number(&self, pointer: &str) -> i64 {
        self.at(pointer).as_i64().unwrap_or_default()
    }

    pub fn items(&self, pointer: &str) -> &[Value] {
        items(self.at(pointer))
    }

    pub fn condition(&self, name: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == name)
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition["status"] == "True")
    }

    /// Applies a JSON merge patch to the body.
    pub fn merge(&mut self, patch: &Value) {
        json_patch::merge(&mut self.body, patch);
    }
}
