//! The built-in kinds that the controller makes, cut down to the fields that it reads.

use k8s_openapi::api::{core::v1 as core, networking::v1::NetworkPolicy};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use crate::{api::Truth, object::Meta};

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    #[serde(default)]
    pub status: PodStatus,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodStatus {
    pub phase: String,
    #[serde(rename = "podIPs")]
    pub addresses: Vec<Address>,
    pub conditions: Vec<PodCondition>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Address {
    pub ip: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodCondition {
    #[serde(rename = "type")]
    pub name: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl PodCondition {
    pub fn truth(&self) -> Truth {
        match self.status.as_str() {
            "True" => Truth::True,
            "False" => Truth::False,
            _ => Truth::Unknown,
        }
    }
}

impl Pod {
    pub fn condition(&self, name: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.name == name)
    }

    pub fn finished(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    /// It has an address and is not on its way out.
    pub fn usable(&self) -> bool {
        !self.metadata.terminating() && !self.finished() && !self.status.addresses.is_empty()
    }

    pub fn ready(&self) -> bool {
        let passes_probes = self.condition("Ready").is_some_and(|ready| ready.truth() == Truth::True);
        self.usable() && self.status.phase == "Running" && passes_probes
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Service)]
pub struct Service {
    pub metadata: ObjectMeta,
    pub spec: Value,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NetworkPolicy)]
pub struct Policy {
    pub metadata: ObjectMeta,
    pub spec: Value,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::PersistentVolumeClaim)]
pub struct VolumeClaim {
    pub metadata: ObjectMeta,
}
