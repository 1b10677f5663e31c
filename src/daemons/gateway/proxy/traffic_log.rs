//! Writes the log that `sandbox traffic` shows.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use jiff::Timestamp;

use super::{directory::SandboxPod, limits::locked};
use crate::{
    api,
    api::PROFILE_NAMESPACE,
    daemons::gateway::{
        destination::{Destination, PROBE},
        record::TrafficRecord,
    },
    k8s::{Connection, Detail, controller_of},
    sys::progress::say,
};

/// A connection waits no longer for its sandbox's name.
const LOOK_UP_WITHIN: Duration = Duration::from_secs(1);
const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct TrafficLog {
    cluster: Option<Connection>,
    /// By the UID of the pod.
    claims: Mutex<HashMap<String, String>>,
}

impl TrafficLog {
    pub(super) fn new(cluster: Connection) -> Self {
        Self { cluster: Some(cluster), ..Self::default() }
    }

    pub(super) async fn write(&self, pod: &SandboxPod, destination: &Destination, allowed: bool) {
        if destination.host.is(PROBE) {
            return;
        }
        let record = TrafficRecord {
            time: format!("{:.3}", Timestamp::now()),
            sandbox: self.claim_of(pod).await.unwrap_or_else(|| pod.name.clone()),
            pool: pod.pool.clone(),
            host: destination.host.bare(),
            port: destination.port,
            allowed,
        };
        say(serde_json::json!(record).to_string());
    }

    /// Users know a sandbox by its claim, which may be gone by the time that they read the log.
    async fn claim_of(&self, pod: &SandboxPod) -> Option<String> {
        if let Some(name) = locked(&self.claims).get(&pod.uid) {
            return Some(name.clone());
        }
        let cluster = self.cluster.as_ref()?.within(LOOK_UP_WITHIN);
        let sandbox = cluster.get(&api::SANDBOX.at(PROFILE_NAMESPACE, &pod.name), Detail::Metadata).await;
        let owner = sandbox.ok().flatten().and_then(|sandbox| controller_of(&sandbox.meta).cloned());
        let name = match owner {
            // It may yet be claimed.
            Some(owner) if api::POOL.is_named_by(&owner) => return None,
            Some(owner) if api::CLAIM.is_named_by(&owner) => owner.name,
            _ => pod.name.clone(),
        };
        let mut claims = locked(&self.claims);
        if claims.len() >= MOST_REMEMBERED {
            claims.clear();
        }
        claims.insert(pod.uid.clone(), name.clone());
        Some(name)
    }
}
