//! The kinds that the controller watches, and what each is found by. The built-in kinds are cut down to the fields that
//! it reads.

use k8s_openapi::api::{core::v1 as core, networking::v1::NetworkPolicy};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::cache::{Cache, Cached};
use crate::{
    api,
    api::{ConditionStatus, Opaque, PodMetadata, Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, keys},
    id::Kind,
    k8s::{Meta, Phase, Typed, kinds},
};

#[derive(Default)]
pub(super) struct Caches {
    pub(super) sandboxes: Cache<Sandbox>,
    pub(super) claims: Cache<SandboxClaim>,
    pub(super) pools: Cache<SandboxWarmPool>,
    pub(super) templates: Cache<SandboxTemplate>,
    pub(super) pods: Cache<Pod>,
    pub(super) services: Cache<Service>,
    pub(super) policies: Cache<Policy>,
}

impl Cached for Sandbox {
    fn group(&self) -> Option<&str> {
        self.metadata.controller().or(self.metadata.label(keys::WARM_POOL))
    }

    /// Keeps the names of other managers, for an adoption to go by.
    fn trim(&mut self) {
        let Some(entries) = &mut self.metadata.managed_fields else { return };
        entries.retain(|entry| entry.manager.as_deref() != Some(api::CONTROLLER));
        entries.iter_mut().for_each(|entry| entry.fields_v1 = None);
    }

    fn share<'a>(&mut self, others: impl Iterator<Item = &'a Self>) -> bool {
        let own = &mut self.spec.blueprint.pod_template;
        let Some(same) = others.map(|other| &other.spec.blueprint.pod_template).find(|other| *other == own) else {
            return true;
        };
        *own = same.clone();
        false
    }
}

impl Cached for SandboxClaim {
    fn group(&self) -> Option<&str> {
        Some(&self.spec.warm_pool_ref.name)
    }
}

impl Cached for SandboxWarmPool {
    fn group(&self) -> Option<&str> {
        Some(&self.spec.sandbox_template_ref.name)
    }
}

impl Cached for SandboxTemplate {}

impl Cached for Service {
    const LABEL: Option<&str> = Some(keys::NAME_HASH);
}

impl Cached for Policy {}

/// Read when a pod is about to be made, and never watched.
impl Cached for VolumeClaim {}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
pub(super) struct Pod {
    /// In the cache it has no labels and no annotations: `marks` gives them.
    pub(super) metadata: ObjectMeta,
    pub(super) spec: PodSpec,
    #[serde(default)]
    pub(super) status: PodStatus,
    #[serde(skip)]
    marks_as_text: Option<Opaque<PodMetadata>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub(super) node_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct PodStatus {
    pub(super) phase: Phase,
    #[serde(rename = "podIPs")]
    pub(super) addresses: Vec<Address>,
    pub(super) conditions: Vec<PodCondition>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Address {
    pub(super) ip: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct PodCondition {
    #[serde(rename = "type")]
    name: ConditionName,
    status: AnyStatus,
    pub(super) reason: String,
    pub(super) message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
enum ConditionName {
    PodScheduled,
    Ready,
    #[default]
    #[serde(other)]
    Other,
}

/// Unlike `ConditionStatus` it takes any word, as the API server does for a pod.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
enum AnyStatus {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

impl PodCondition {
    pub(super) fn status(&self) -> ConditionStatus {
        match self.status {
            AnyStatus::True => ConditionStatus::True,
            AnyStatus::False => ConditionStatus::False,
            AnyStatus::Unknown => ConditionStatus::Unknown,
        }
    }
}

impl Pod {
    pub(super) fn marks(&self) -> PodMetadata {
        match &self.marks_as_text {
            Some(text) => text.read().unwrap_or_default(),
            None => PodMetadata {
                labels: self.metadata.labels.clone().unwrap_or_default(),
                annotations: self.metadata.annotations.clone().unwrap_or_default(),
            },
        }
    }

    fn condition(&self, name: ConditionName) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.name == name)
    }

    pub(super) fn scheduled(&self) -> Option<&PodCondition> {
        self.condition(ConditionName::PodScheduled)
    }

    pub(super) fn finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// It runs or is about to, and is not on its way out.
    pub(super) fn is_scheduled(&self) -> bool {
        let has_node = self.spec.node_name.is_some() || !self.status.addresses.is_empty();
        has_node && !self.metadata.terminating() && !self.finished()
    }

    /// The scheduler's words, if it has found no node.
    pub(super) fn unschedulable(&self) -> Option<String> {
        let scheduled = self.scheduled().filter(|scheduled| scheduled.reason == "Unschedulable")?;
        Some(scheduled.message.clone())
    }

    pub(super) fn ready(&self) -> bool {
        let passes_probes =
            self.condition(ConditionName::Ready).is_some_and(|ready| ready.status() == ConditionStatus::True);
        self.is_scheduled() && !self.status.addresses.is_empty() && self.status.phase == Phase::Running && passes_probes
    }
}

impl Cached for Pod {
    const LABEL: Option<&str> = Some(keys::NAME_HASH);

    /// Maps of a few entries, and conditions that nothing reads, would be half of a pod's memory.
    fn trim(&mut self) {
        self.marks_as_text = Some(Opaque::new(&json!(self.marks())));
        self.metadata.labels = None;
        self.metadata.annotations = None;
        self.metadata.managed_fields = None;
        self.status.conditions.retain(|condition| condition.name != ConditionName::Other);
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Service)]
pub(super) struct Service {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Value,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NetworkPolicy)]
pub(super) struct Policy {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Value,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::PersistentVolumeClaim)]
pub(super) struct VolumeClaim {
    pub(super) metadata: ObjectMeta,
}

impl Typed for Pod {
    const KIND: Kind = kinds::POD;
}

impl Typed for Service {
    const KIND: Kind = kinds::SERVICE;
}

impl Typed for Policy {
    const KIND: Kind = kinds::NETWORK_POLICY;
}

impl Typed for VolumeClaim {
    const KIND: Kind = kinds::VOLUME_CLAIM;
}

#[test]
fn a_pod_that_was_trimmed_tells_the_same() {
    let marks = json!({"labels": {"a": "b"}, "annotations": {"c": "\"d\"\n"}});
    let conditions = json!([
        {"type": "Initialized", "status": "True"},
        {"type": "Ready", "status": "True"},
        {"type": "PodScheduled", "reason": "Unschedulable", "message": "no room"},
    ]);
    let status = json!({"phase": "Running", "podIPs": [{"ip": "10.0.0.2"}], "conditions": conditions});
    let mut pod: Pod = serde_json::from_value(json!({"metadata": marks, "spec": {}, "status": status})).unwrap();
    for _ in 0..3 {
        assert_eq!(json!(pod.marks()), marks);
        assert!(pod.ready());
        assert_eq!(pod.unschedulable().as_deref(), Some("no room"));
        pod.trim();
    }
}

#[test]
fn a_word_that_the_controller_does_not_know_leaves_a_pod_readable() {
    let status = json!({"phase": "Unknown", "conditions": [{"type": "PodScheduled", "status": "maybe"}]});
    let pod: Pod = serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap();
    assert_eq!(pod.status.phase, Phase::Pending);
    assert_eq!(pod.scheduled().map(PodCondition::status), Some(ConditionStatus::Unknown));
}
