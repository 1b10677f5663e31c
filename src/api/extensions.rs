//! SandboxTemplate, SandboxWarmPool and SandboxClaim.

use k8s_openapi::api::networking::v1::{NetworkPolicyEgressRule, NetworkPolicyIngressRule};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sandbox::{Blueprint, Condition, Opaque, PodMetadata, Reference, Time, VolumeTemplate, is_default};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "extensions.agents.x-k8s.io", version = "v1beta1", kind = "SandboxTemplate", namespaced)]
#[kube(shortname = "sandboxtemplate")]
#[serde(rename_all = "camelCase")]
pub(crate) struct TemplateSpec {
    #[serde(flatten)]
    pub(crate) blueprint: Blueprint,
    pub(crate) network_policy: Option<NetworkRules>,
    #[serde(default)]
    pub(crate) network_policy_management: Management,
    #[serde(default)]
    pub(crate) env_vars_injection_policy: Injection,
    #[serde(default)]
    pub(crate) volume_claim_templates_policy: Injection,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct NetworkRules {
    pub(crate) ingress: Option<Vec<Opaque<NetworkPolicyIngressRule>>>,
    pub(crate) egress: Option<Vec<Opaque<NetworkPolicyEgressRule>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Management {
    #[default]
    Managed,
    Unmanaged,
}

/// What a claim may do to a template's environment variables or volumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Injection {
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
pub(crate) struct PoolSpec {
    pub(crate) sandbox_template_ref: Reference,
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub(crate) replicas: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) update_strategy: UpdateStrategy,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct UpdateStrategy {
    #[serde(default, rename = "type")]
    pub(crate) kind: Strategy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Strategy {
    Recreate,
    #[default]
    OnReplenish,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolStatus {
    pub(crate) replicas: Option<i32>,
    pub(crate) ready_replicas: Option<i32>,
    pub(crate) selector: Option<String>,
    #[schemars(range(min = 0))]
    pub(crate) observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "extensions.agents.x-k8s.io", version = "v1beta1", kind = "SandboxClaim", namespaced)]
#[kube(shortname = "sandboxclaim", status = "ClaimStatus")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"))]
#[kube(printcolumn(name = "Sandbox", type_ = "string", json_path = ".status.sandbox.name"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    pub(crate) warm_pool_ref: Reference,
    pub(crate) lifecycle: Option<Lifecycle>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) additional_pod_metadata: PodMetadata,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) env: Vec<ClaimVariable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) volume_claim_templates: Vec<VolumeTemplate>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Lifecycle {
    pub(crate) shutdown_time: Option<Time>,
    #[schemars(range(min = 0))]
    pub(crate) ttl_seconds_after_finished: Option<i32>,
    #[serde(default)]
    pub(crate) shutdown_policy: ClaimShutdownPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ClaimShutdownPolicy {
    Delete,
    DeleteForeground,
    #[default]
    Retain,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimVariable {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) container_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ClaimStatus {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) conditions: Vec<Condition>,
    pub(crate) sandbox: Option<ClaimedSandbox>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ClaimedSandbox {
    pub(crate) name: Option<String>,
    #[serde(rename = "podIPs")]
    pub(crate) pod_ips: Option<Vec<String>>,
    #[serde(rename = "serviceFQDN")]
    pub(crate) service_fqdn: Option<String>,
}
