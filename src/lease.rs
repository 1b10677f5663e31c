//! Holding a Lease: the controller's leader election and the CLI's lock.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{self as coordination, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Clocks differ, so another's lease is timed on ours; its own timestamp counts only when it is this old.
const LONG_DEAD_SECONDS: i64 = 120;

pub struct Lease {
    api: Api<coordination::Lease>,
    meta: ObjectMeta,
    identity: String,
    duration: Duration,
    /// Another's last renewal, and when we first saw it.
    watched: Option<(Option<MicroTime>, Instant)>,
}

impl Lease {
    pub fn new(client: Client, meta: ObjectMeta, identity: String, duration: Duration) -> Self {
        let api = Api::namespaced(client, meta.namespace.as_deref().unwrap_or("default"));
        Self { api, meta, identity, duration, watched: None }
    }

    fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    /// Takes or renews the lease, or else names its holder. `dead` may know that a holder has ended.
    pub async fn try_take(&mut self, dead: impl Fn(&str) -> bool) -> kube::Result<Option<String>> {
        let live = self.api.get_opt(self.name()).await?;
        let spec = live.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = spec.holder_identity.clone().unwrap_or_default();
        let renewing = holder == self.identity;
        if !holder.is_empty() && !renewing && !dead(&holder) && !self.expired(&spec) {
            return Ok(Some(holder));
        }
        let now = Some(MicroTime(Timestamp::now()));
        let lease = coordination::Lease {
            metadata: live.as_ref().map_or(&self.meta, |lease| &lease.metadata).clone(),
            spec: Some(LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: Some(self.duration.as_secs() as i32),
                acquire_time: if renewing { spec.acquire_time } else { now.clone() },
                renew_time: now,
                ..LeaseSpec::default()
            }),
        };
        let params = PostParams::default();
        let written = match live {
            Some(_) => self.api.replace(self.name(), &params, &lease).await,
            None => self.api.create(&params, &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(Some("a rival that was quicker".into())),
            other => other.map(|_| None),
        }
    }

    fn expired(&mut self, spec: &LeaseSpec) -> bool {
        let seconds = spec.lease_duration_seconds.unwrap_or_default().unsigned_abs();
        let age = spec.renew_time.as_ref().map_or(0, |time| Timestamp::now().as_second() - time.0.as_second());
        self.watched.take_if(|(renewed, _)| *renewed != spec.renew_time);
        let (_, since) = self.watched.get_or_insert_with(|| (spec.renew_time.clone(), Instant::now()));
        since.elapsed().as_secs() >= u64::from(seconds) || age > LONG_DEAD_SECONDS + i64::from(seconds)
    }

    /// Renews the lease until that fails. Returns whether another holds it now, as against the server not answering.
    pub async fn keep(&mut self) -> bool {
        loop {
            let limit = self.duration - RENEW_EVERY;
            let mut taken = false;
            let renewal = async {
                tokio::time::sleep(RENEW_EVERY).await;
                loop {
                    match self.try_take(|_| false).await {
                        Ok(None) => return,
                        answer => taken = answer.is_ok(),
                    }
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            };
            if tokio::time::timeout(limit, renewal).await.is_err() {
                return taken;
            }
        }
    }

    /// Deletes the lease if it is still ours.
    pub async fn release(&self) -> kube::Result<()> {
        let ours = |spec: &LeaseSpec| spec.holder_identity.as_ref() == Some(&self.identity);
        if let Some(live) = self.api.get_opt(self.name()).await?.filter(|live| live.spec.as_ref().is_some_and(ours)) {
            let unchanged = Preconditions { uid: live.metadata.uid, resource_version: live.metadata.resource_version };
            self.api.delete(self.name(), &DeleteParams::default().preconditions(unchanged)).await?;
        }
        Ok(())
    }
}
