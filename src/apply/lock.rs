//! One changing run at a time on a cluster.

use std::{fs, time::Duration};

use anyhow::Result;
use kube::api::ObjectMeta;
use nix::{sys::signal::kill, unistd::Pid};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Connection, Detail};
use crate::{
    finding::{Finding, Reason},
    lease::Lease,
    object::{Meta, kinds},
    ownership::{self, LABEL, US},
    progress::Step,
};

const DURATION: Duration = Duration::from_secs(12);

/// Names this boot and PID namespace: within it, a holder whose process has ended need not be waited for.
fn process_space() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

fn has_ended(holder: &str) -> bool {
    let pid = process_space()
        .and_then(|space| holder.strip_suffix(&format!(" ({space})"))?.rsplit(' ').next()?.parse::<i32>().ok());
    pid.is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(nix::Error::ESRCH))
}

pub(super) fn lease(cluster: &Connection) -> Lease {
    let mut meta = ObjectMeta { name: Some(US.into()), namespace: Some("kube-system".into()), ..ObjectMeta::default() };
    meta.set_label(LABEL, US);
    let host = nix::unistd::gethostname().unwrap_or_default();
    let identity = format!("{} pid {} ({})", host.display(), std::process::id(), process_space().unwrap_or_default());
    Lease::new(cluster.client.clone(), meta, identity, DURATION)
}

/// Whether a run on this machine died and left its lease.
pub(super) async fn abandoned(cluster: &Connection) -> bool {
    let lease = cluster.get(&kinds::LEASE.at("kube-system", US), Detail::Whole).await.ok().flatten();
    lease.is_some_and(|lease| ownership::labelled(&lease) && has_ended(lease.text("/spec/holderIdentity")))
}

/// Waits for the lock. Returns why, where this user may not have it.
pub(super) async fn take(cluster: &Connection, lease: &mut Lease) -> Result<Option<String>> {
    let step = Step::start("taking the lock");
    let mut blocker = "the API server does not answer".to_owned();
    while Instant::now() < cluster.deadline {
        match timeout_at(cluster.deadline, lease.try_take(has_ended)).await {
            Ok(Ok(None)) => return Ok(None),
            Ok(Ok(Some(holder))) => blocker = format!("held by {}", holder.split(" (").next().unwrap_or_default()),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 401 | 403 | 422) => {
                return Ok(Some(status.message));
            }
            Ok(Err(error)) => blocker = error.to_string(),
            Err(_) => break,
        }
        step.detail(&blocker);
        sleep(Duration::from_millis(200)).await;
    }
    let evidence = format!("{blocker}; let that run end, or raise --timeout");
    Err(Finding::about(&kinds::LEASE.at("kube-system", US), Reason::Locked, evidence).into())
}
