//! One changing run at a time on a cluster.

use std::{cell::Cell, fs, time::Duration};

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use kube::api::ObjectMeta;
use nix::{sys::signal::kill, unistd::Pid};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    finding::{Finding, Reason},
    id::Id,
    k8s::{Connection, Detail, Lease, Meta, Object, kinds},
    ownership::{LABEL, US, labelled},
    sys::progress::Activity,
};

/// A run that shows no sign of life for this long is dead.
pub(super) const DURATION: Duration = Duration::from_secs(12);

fn id() -> Id {
    kinds::LEASE.at("kube-system", US)
}

/// Names this boot and PID namespace: within it, a holder whose process has ended need not be waited for.
fn process_space() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

/// Machines that were resumed from one snapshot share a boot, so the host's name counts too.
fn identity_prefix() -> String {
    format!("{} pid ", nix::unistd::gethostname().unwrap_or_default().display())
}

pub(super) fn identity() -> String {
    format!("{}{} ({})", identity_prefix(), std::process::id(), process_space().unwrap_or_default())
}

pub(super) fn has_ended(holder: &str) -> bool {
    let Some(space) = process_space() else { return false };
    let pid = holder.strip_prefix(&identity_prefix()).and_then(|rest| rest.strip_suffix(&format!(" ({space})")));
    let pid = pid.and_then(|pid| pid.parse::<i32>().ok());
    pid.is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(nix::Error::ESRCH))
}

/// What blocks a run that waits for `holder`.
pub(super) fn held_by(holder: &str) -> String {
    format!("held by {}", holder.split(" (").next().unwrap_or_default())
}

pub(super) fn gave_up(on: &Id, blocker: &str) -> Finding {
    Finding::about(on, Reason::Locked, format!("{blocker}; let that run end, or raise --timeout"))
}

fn lost() -> Finding {
    Finding::about(&id(), Reason::Locked, "another run took the lock, so this one has stopped; run the command again")
}

fn lease(cluster: &Connection) -> Lease {
    let mut meta = ObjectMeta { name: Some(id().name), namespace: id().namespace, ..ObjectMeta::default() };
    meta.set_label(LABEL, US);
    Lease::new(cluster.client.clone(), meta, identity(), DURATION)
}

/// Whether a run on this machine died and left its lease.
pub(super) async fn abandoned(cluster: &Connection) -> bool {
    let lease = cluster.get(&id(), Detail::Whole).await.ok().flatten();
    lease.is_some_and(|lease| labelled(&lease) && terms_of(&lease).holder_identity.as_deref().is_some_and(has_ended))
}

fn terms_of(lease: &Object) -> LeaseSpec {
    lease.read_spec().unwrap_or_default()
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LockState {
    #[default]
    NotAsked,
    /// A request for it may have gone through.
    Asked,
    Taken,
}

#[derive(Default)]
pub(super) struct Lock(Cell<LockState>);

impl Lock {
    pub(super) fn is_held(&self) -> bool {
        self.0.get() == LockState::Taken
    }

    /// Waits for the lock. Returns why, where this user may not have it.
    pub(super) async fn take(&self, cluster: &Connection) -> Result<Option<String>> {
        self.0.set(LockState::Asked);
        let step = Activity::start("taking the lock");
        let mut lease = lease(cluster);
        let mut blocker = "the API server does not answer".to_owned();
        while Instant::now() < cluster.deadline {
            match timeout_at(cluster.deadline, lease.try_take(has_ended)).await {
                Ok(Ok(None)) => {
                    self.0.set(LockState::Taken);
                    return Ok(None);
                }
                Ok(Ok(Some(holder))) => blocker = held_by(&holder),
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 401 | 403 | 422) => {
                    return Ok(Some(status.message));
                }
                Ok(Err(error)) => blocker = error.to_string(),
                Err(_) => break,
            }
            step.detail(&blocker);
            sleep(Duration::from_millis(200)).await;
        }
        bail!(gave_up(&id(), &blocker))
    }

    /// Renews the lock, and ends only if it is lost.
    pub(super) async fn keep(&self, cluster: &Connection) -> Finding {
        if !self.is_held() {
            return std::future::pending().await;
        }
        let mut lease = lease(cluster);
        while !lease.keep().await {}
        lost()
    }

    /// Call before each write. It waits while a renewal is overdue, since another run may be about to take over.
    pub(super) async fn confirm(&self, cluster: &Connection) -> Result<()> {
        while self.is_held() {
            let lease = cluster.get(&id(), Detail::Whole).await?;
            let terms = lease.as_ref().map(terms_of).unwrap_or_default();
            if terms.holder_identity != Some(identity()) {
                bail!(lost());
            }
            // We wrote this time, so it is on our own clock.
            let renewed = terms.renew_time.map(|time| time.0).unwrap_or_default();
            if Timestamp::now().duration_since(renewed).unsigned_abs() < DURATION / 2 {
                break;
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    pub(super) async fn release(&self, cluster: &Connection) {
        if self.0.get() != LockState::NotAsked {
            // A lease that cannot be deleted expires.
            let _ = timeout_at(cluster.deadline, lease(cluster).release()).await;
        }
    }
}
