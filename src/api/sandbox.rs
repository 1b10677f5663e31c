//! Sandbox, and the parts that the other kinds share with it.

use std::{borrow::Cow, collections::BTreeMap, marker::PhantomData, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaimSpec, PodSpec};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "agents.x-k8s.io", version = "v1beta1", kind = "Sandbox", namespaced, shortname = "sandbox")]
#[kube(status = "SandboxStatus")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct SandboxSpec {
    #[serde(flatten)]
    pub(crate) blueprint: Blueprint,
    #[serde(default)]
    pub(crate) operating_mode: OperatingMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shutdown_time: Option<Time>,
    #[serde(default)]
    pub(crate) shutdown_policy: ShutdownPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum OperatingMode {
    #[default]
    Running,
    Suspended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ShutdownPolicy {
    Delete,
    #[default]
    Retain,
}

// Absent fields are sent as null, which is how a merge patch clears them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SandboxStatus {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) conditions: Vec<Condition>,
    pub(crate) node_name: Option<String>,
    #[serde(rename = "podIPs")]
    pub(crate) pod_ips: Option<Vec<String>>,
    pub(crate) selector: Option<String>,
    pub(crate) service: Option<String>,
    #[serde(rename = "serviceFQDN")]
    pub(crate) service_fqdn: Option<String>,
}

pub(crate) type Strings = BTreeMap<String, String>;

/// A `T` that is only passed on. As JSON text it is small, and keeps the fields that a newer Kubernetes adds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Opaque<T>(Arc<str>, PhantomData<T>);

impl<T> Opaque<T> {
    pub(crate) fn new(value: &Value) -> Self {
        Self(value.to_string().into(), PhantomData)
    }

    pub(crate) fn value(&self) -> Value {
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
pub(crate) struct Time(String);

impl Time {
    pub(crate) fn new(time: Timestamp) -> Self {
        Self(format!("{time:.0}"))
    }

    pub(crate) fn as_text(&self) -> &str {
        &self.0
    }

    pub(crate) fn timestamp(&self) -> Option<Timestamp> {
        self.0.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PodMetadata {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) labels: Strings,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) annotations: Strings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PodTemplate {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) metadata: PodMetadata,
    pub(crate) spec: Opaque<PodSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct VolumeMetadata {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) marks: PodMetadata,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct VolumeTemplate {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) metadata: VolumeMetadata,
    pub(crate) spec: Opaque<PersistentVolumeClaimSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum FailedPodPolicy {
    #[default]
    Retain,
    Recreate,
}

/// What a Sandbox is made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Blueprint {
    /// Shared, since the members of a pool all have the same one.
    pub(crate) pod_template: Arc<PodTemplate>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) volume_claim_templates: Vec<VolumeTemplate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) service: Option<bool>,
    // Not sent when it is the default, since v0.5 has no such field.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "Retain"))]
    pub(crate) failed_pod_policy: FailedPodPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ConditionStatus {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub(crate) name: String,
    pub(crate) status: ConditionStatus,
    #[schemars(length(min = 1, max = 1024), pattern(r"^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"))]
    pub(crate) reason: String,
    #[schemars(length(max = 32768))]
    pub(crate) message: String,
    #[schemars(range(min = 0))]
    pub(crate) observed_generation: Option<i64>,
    pub(crate) last_transition_time: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Reference {
    pub(crate) name: String,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
