//! The parts that several kinds share.

use std::{borrow::Cow, collections::BTreeMap, marker::PhantomData, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaimSpec, PodSpec};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;

pub type Strings = BTreeMap<String, String>;

/// A `T` that is only passed on. As JSON text it is small, and keeps the fields that a newer Kubernetes adds.
#[derive(Clone, Debug, PartialEq)]
pub struct Opaque<T>(Arc<str>, PhantomData<T>);

impl<T> Opaque<T> {
    pub fn new(value: &Value) -> Self {
        Self(value.to_string().into(), PhantomData)
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl<T: DeserializeOwned> Opaque<T> {
    pub(crate) fn read(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.0)
    }
}

impl<T> Serialize for Opaque<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value().serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for Opaque<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|value| Self::new(&value))
    }
}

impl<T: JsonSchema> JsonSchema for Opaque<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// Kept as text: the API server accepts times that `Timestamp` cannot hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("format" = "date-time"))]
pub struct Time(String);

impl Time {
    pub fn new(time: Timestamp) -> Self {
        Self(format!("{time:.0}"))
    }

    pub(crate) fn as_text(&self) -> &str {
        &self.0
    }

    pub fn timestamp(&self) -> Option<Timestamp> {
        self.0.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodMetadata {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Strings,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: Strings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTemplate {
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: PodMetadata,
    pub spec: Opaque<PodSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeMetadata {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(flatten)]
    pub marks: PodMetadata,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeTemplate {
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: VolumeMetadata,
    pub spec: Opaque<PersistentVolumeClaimSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum FailedPodPolicy {
    #[default]
    Retain,
    Recreate,
}

/// What a Sandbox is made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Blueprint {
    /// Shared, since the members of a pool all have the same one.
    pub pod_template: Arc<PodTemplate>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_claim_templates: Vec<VolumeTemplate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<bool>,
    // Not sent when it is the default, since v0.5 has no such field.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "Retain"))]
    pub failed_pod_policy: FailedPodPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub name: String,
    pub status: Truth,
    #[schemars(length(min = 1, max = 1024), pattern(r"^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"))]
    pub reason: String,
    #[schemars(length(max = 32768))]
    pub message: String,
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
    pub last_transition_time: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    pub name: String,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
