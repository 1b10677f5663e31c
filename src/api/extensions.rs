//! SandboxTemplate, SandboxWarmPool and SandboxClaim.

use k8s_openapi::api::networking::v1::{NetworkPolicyEgressRule, NetworkPolicyIngressRule};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{Blueprint, Condition, Opaque, PodMetadata, Reference, Time, VolumeTemplate, is_default};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "extensions.agents.x-k8s.io", version = "v1beta1", kind = "SandboxTemplate", namespaced)]
#[kube(shortname = "sandboxtemplate")]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    #[serde(flatten)]
    pub blueprint: Blueprint,
    pub network_policy: Option<NetworkRules>,
    #[serde(default)]
    pub network_policy_management: Management,
    #[serde(default)]
    pub env_vars_injection_policy: Injection,
    #[serde(default)]
    pub volume_claim_templates_policy: Injection,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NetworkRules {
    pub ingress: Option<Vec<Opaque<NetworkPolicyIngressRule>>>,
    pub egress: Option<Vec<Opaque<NetworkPolicyEgressRule>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Management {
    #[default]
    Managed,
    Unmanaged,
}

/// What a claim may do to a template's variables or volumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Injection {
    #[default]
    Disallowed,
    Allowed,
    Overrides,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "extensions.agents.x-k8s.io", version = "v1beta1", kind = "SandboxWarmPool", namespaced)]
#[kube(shortname = "swp", status = "PoolStatus")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"))]
#[kube(printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"))]
#[kube(printcolumn(name = "Template", type_ = "string", json_path = ".spec.sandboxTemplateRef.name", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct PoolSpec {
    pub sandbox_template_ref: Reference,
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub replicas: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub update_strategy: UpdateStrategy,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpdateStrategy {
    #[serde(default, rename = "type")]
    pub kind: Strategy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    Recreate,
    #[default]
    OnReplenish,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    pub replicas: Option<i32>,
    pub ready_replicas: Option<i32>,
    pub selector: Option<String>,
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "extensions.agents.x-k8s.io", version = "v1beta1", kind = "SandboxClaim", namespaced)]
#[kube(shortname = "sandboxclaim", status = "ClaimStatus")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"))]
#[kube(printcolumn(name = "Sandbox", type_ = "string", json_path = ".status.sandbox.name"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct ClaimSpec {
    pub warm_pool_ref: Reference,
    pub lifecycle: Option<Lifecycle>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub additional_pod_metadata: PodMetadata,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<ClaimVariable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_claim_templates: Vec<VolumeTemplate>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    pub shutdown_time: Option<Time>,
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
    #[serde(default)]
    pub shutdown_policy: ClaimShutdownPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ClaimShutdownPolicy {
    Delete,
    DeleteForeground,
    #[default]
    Retain,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimVariable {
    pub name: String,
    pub value: String,
    pub container_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimStatus {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub sandbox: Option<ClaimedSandbox>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimedSandbox {
    pub name: Option<String>,
    #[serde(rename = "podIPs")]
    pub pod_ips: Option<Vec<String>>,
    #[serde(rename = "serviceFQDN")]
    pub service_fqdn: Option<String>,
}
