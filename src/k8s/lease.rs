//! Holds a Lease: the controller's leader election and the CLI's lock.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::{v1 as coordination, v1::LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};

pub(crate) const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// How long another's object has gone without a write. Clocks differ, so no time in the object can tell that.
#[derive(Default)]
pub(crate) struct TimeUnchanged {
    version: Option<String>,
    since: Option<Instant>,
}

impl TimeUnchanged {
    pub(crate) fn of(&mut self, object: &ObjectMeta) -> Duration {
        if self.version != object.resource_version {
            self.version = object.resource_version.clone();
            self.since = None;
        }
        self.since.get_or_insert_with(Instant::now).elapsed()
    }
}

pub(crate) struct Lease {
    api: Api<coordination::Lease>,
    meta: ObjectMeta,
    identity: String,
    duration: Duration,
    unchanged: TimeUnchanged,
}

impl Lease {
    pub(crate) fn new(client: Client, meta: ObjectMeta, identity: String, duration: Duration) -> Self {
        let api = Api::namespaced(client, meta.namespace.as_deref().unwrap_or("default"));
        Self { api, meta, identity, duration, unchanged: TimeUnchanged::default() }
    }

    fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    /// Returns who holds it instead, if anyone does. `dead` tells that a holder is known to have ended.
    pub(crate) async fn try_take(&mut self, dead: impl Fn(&str) -> bool) -> kube::Result<Option<String>> {
        let live = self.api.get_opt(self.name()).await?;
        if let Some(live) = &live {
            let unchanged_for = self.unchanged.of(&live.metadata);
            let holder = living_holder(live, unchanged_for, self.duration);
            if let Some(holder) = holder.filter(|holder| *holder != self.identity && !dead(holder)) {
                return Ok(Some(holder.into()));
            }
        }
        match self.write(live).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(Some("a rival that was quicker".into())),
            other => other.map(|()| None),
        }
    }

    fn is_ours(&self, lease: &coordination::Lease) -> bool {
        lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
    }

    /// Fails if the lease is no longer as `live` shows it.
    async fn write(&self, live: Option<coordination::Lease>) -> kube::Result<()> {
        let now = MicroTime(Timestamp::now());
        let acquired = live.as_ref().filter(|live| self.is_ours(live)).and_then(|live| live.spec.clone()?.acquire_time);
        let lease = coordination::Lease {
            metadata: live.as_ref().map_or(&self.meta, |lease| &lease.metadata).clone(),
            spec: Some(LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: Some(self.duration.as_secs() as i32),
                acquire_time: acquired.or(Some(now.clone())),
                renew_time: Some(now),
                ..LeaseSpec::default()
            }),
        };
        let params = PostParams::default();
        match live {
            Some(_) => self.api.replace(self.name(), &params, &lease).await.map(drop),
            None => self.api.create(&params, &lease).await.map(drop),
        }
    }

    /// Returns whether it was still ours. If not, another holds it, or has held it and let it go.
    async fn renew(&self) -> kube::Result<bool> {
        match self.api.get_opt(self.name()).await? {
            Some(live) if self.is_ours(&live) => self.write(Some(live)).await.map(|()| true),
            _ => Ok(false),
        }
    }

    /// Renews the lease until that fails. Returns whether it is lost, as against the server not answering.
    pub(crate) async fn keep(&mut self) -> bool {
        loop {
            let renewal = async {
                tokio::time::sleep(RENEW_EVERY).await;
                loop {
                    match self.renew().await {
                        Ok(is_ours) => return is_ours,
                        Err(_) => tokio::time::sleep(RETRY_AFTER).await,
                    }
                }
            };
            match tokio::time::timeout(self.duration - RENEW_EVERY, renewal).await {
                Ok(true) => {}
                Ok(false) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Deletes the lease if it is still ours.
    pub(crate) async fn release(&self) -> kube::Result<()> {
        if let Some(live) = self.api.get_opt(self.name()).await?.filter(|live| self.is_ours(live)) {
            let unchanged = Preconditions { uid: live.metadata.uid, resource_version: live.metadata.resource_version };
            self.api.delete(self.name(), &DeleteParams::default().preconditions(unchanged)).await?;
        }
        Ok(())
    }
}

/// Its holder, unless that has been silent for as long as the lease states, or else for `usual`.
fn living_holder(lease: &coordination::Lease, unchanged_for: Duration, usual: Duration) -> Option<&str> {
    let spec = lease.spec.as_ref()?;
    let stated = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
    let holder = spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())?;
    (unchanged_for < stated.map_or(usual, Duration::from_secs)).then_some(holder)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_silence_on_our_own_clock_ends_a_hold() {
        let long_ago = "2001-01-01T00:00:00.000000Z";
        for (spec, unchanged_for, expected) in [
            (json!(null), 0, None),
            (json!({"holderIdentity": ""}), 0, None),
            (json!({"holderIdentity": "a", "leaseDurationSeconds": 5}), 4, Some("a")),
            (json!({"holderIdentity": "a", "leaseDurationSeconds": 5}), 5, None),
            (json!({"holderIdentity": "a", "leaseDurationSeconds": 60}), 30, Some("a")),
            (json!({"holderIdentity": "a"}), 11, Some("a")),
            (json!({"holderIdentity": "a"}), 12, None),
            (json!({"holderIdentity": "a", "leaseDurationSeconds": -1}), 11, Some("a")),
            (json!({"holderIdentity": "a", "leaseDurationSeconds": 5, "renewTime": long_ago}), 0, Some("a")),
        ] {
            let lease = serde_json::from_value(json!({"spec": spec})).unwrap();
            let holder = living_holder(&lease, Duration::from_secs(unchanged_for), Duration::from_secs(12));
            assert_eq!(holder, expected, "{spec} after {unchanged_for} s");
        }
    }

    #[test]
    fn any_write_ends_a_silence() {
        let version = |version: &str| ObjectMeta { resource_version: Some(version.into()), ..ObjectMeta::default() };
        let while_ago = Duration::from_secs(10);
        for (seen, is_silent) in [("1", true), ("2", false)] {
            let mut unchanged =
                TimeUnchanged { version: Some("1".into()), since: Instant::now().checked_sub(while_ago) };
            assert_eq!(unchanged.of(&version(seen)) >= while_ago, is_silent);
        }
    }
}
