//! Sandbox.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{Blueprint, Condition, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "agents.x-k8s.io", version = "v1beta1", kind = "Sandbox", namespaced, shortname = "sandbox")]
#[kube(status = "SandboxStatus")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct SandboxSpec {
    #[serde(flatten)]
    pub blueprint: Blueprint,
    #[serde(default)]
    pub operating_mode: OperatingMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shutdown_time: Option<Time>,
    #[serde(default)]
    pub shutdown_policy: ShutdownPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OperatingMode {
    #[default]
    Running,
    Suspended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ShutdownPolicy {
    Delete,
    #[default]
    Retain,
}

// Absent fields are sent as null, which is how a merge patch clears them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxStatus {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub node_name: Option<String>,
    #[serde(rename = "podIPs")]
    pub pod_ips: Option<Vec<String>>,
    pub selector: Option<String>,
    pub service: Option<String>,
    #[serde(rename = "serviceFQDN")]
    pub service_fqdn: Option<String>,
}
