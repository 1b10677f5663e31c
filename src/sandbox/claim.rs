//! Claims on the profile's pools. One that is not renewed expires, so a killed run leaks nothing.

use std::{cell::RefCell, time::Duration};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{choice::NoSuchPool, find, handle::Handle, loss};
use crate::{
    api::{self, Conditioned, PROFILE_NAMESPACE, READY, SandboxClaim, SandboxWarmPool},
    apply::{
        send::{discard, perform},
        write::Write,
    },
    finding::{Finding, Reason},
    id::Id,
    k8s::{
        connection::Connection,
        error::ApiError,
        health, kinds,
        names::random_suffix,
        object::Object,
        pod::PodFacts,
        readiness::Readiness,
        source::{Detail, Source},
        typed::Typed,
        wait::Wait,
    },
    ownership::judge::judge,
};

const LIFE: Duration = Duration::from_secs(45);
const RENEW_EVERY: Duration = Duration::from_secs(10);
const FINAL_REASONS: [&str; 7] = [
    "WarmPoolNotFound",
    "TemplateNotFound",
    "InvalidMetadata",
    "InvalidConfiguration",
    "ClaimExpired",
    "PodFailed",
    "PodSucceeded",
];

pub struct Claim<'a> {
    cluster: &'a Connection,
    pool: &'a str,
    id: RefCell<Option<Id>>,
    /// What `keep` records of the pod that `acquire` gave.
    record: RefCell<Value>,
}

impl<'a> Claim<'a> {
    pub fn new(cluster: &'a Connection, pool: &'a str) -> Self {
        Self { cluster, pool, id: RefCell::default(), record: RefCell::new(json!({})) }
    }

    pub fn name(&self) -> String {
        self.id.borrow().as_ref().map(|id| id.name.clone()).unwrap_or_default()
    }

    fn lifecycle(&self) -> Value {
        let expiry = self.cluster.now().saturating_add(LIFE).unwrap_or(jiff::Timestamp::MAX);
        json!({"shutdownTime": format!("{expiry:.0}"), "shutdownPolicy": "Delete"})
    }

    pub(crate) async fn acquire(&self) -> Result<Handle> {
        // Also sets our clock by the server's, on which the claim will expire.
        let pool = self
            .cluster
            .get(&api::POOL.at(PROFILE_NAMESPACE, self.pool), Detail::Metadata)
            .await?
            .ok_or_else(|| NoSuchPool { cluster: self.cluster.name.clone(), pool: self.pool.into() })?;
        loop {
            let id = api::CLAIM.at(PROFILE_NAMESPACE, &format!("sb-{}", random_suffix(8)));
            self.id.replace(Some(id.clone()));
            let claim = Object::new(
                id.clone(),
                json!({"spec": {"warmPoolRef": {"name": self.pool}, "lifecycle": self.lifecycle()}}),
            );
            match perform(self.cluster, &Write::create(claim)).await {
                // Our own request, sent twice.
                Ok(_) | Err(ApiError { code: 409, .. }) => {}
                Err(rejection) => bail!(rejection.finding(Reason::WriteFailed, "claim a sandbox")),
            }
            if let Some(sandbox) = self.renewing(self.sandbox(&id, &pool.id)).await? {
                let pod = find::of_sandbox(self.cluster, PROFILE_NAMESPACE, &sandbox).await?;
                let pod = pod.context("the sandbox was deleted at once")?;
                self.record.replace(loss::record(&pod));
                return Ok(pod);
            }
            self.release().await?;
        }
    }

    /// The name of the claim's ready Sandbox; `None` if it would be quicker to claim again.
    async fn sandbox(&self, id: &Id, pool: &Id) -> Result<Option<String>> {
        let ready_one = |claim: &SandboxClaim| claim.sandbox_name().filter(|_| claim.is(READY)).map(String::from);
        let view = assigned(id.clone()).met(self.cluster).await?;
        let claim = view.read::<SandboxClaim>(id).context("the claim was deleted")?;
        if let Some(name) = ready_one(claim) {
            return Ok(Some(name));
        }
        let pod = kinds::POD.at(PROFILE_NAMESPACE, claim.sandbox_name().unwrap_or_default());
        let view = started_or_outrun(id.clone(), pod, pool.clone()).met(self.cluster).await?;
        Ok(view.read(id).and_then(ready_one))
    }

    pub async fn renewing<T>(&self, work: impl Future<Output = T>) -> T {
        let renew = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                // Several tries fit in its life; if all fail, the command's end tells the user.
                let _ = self.patch(json!({"spec": {"lifecycle": self.lifecycle()}})).await;
            }
        };
        tokio::select! { outcome = work => outcome, never = renew => never }
    }

    pub async fn keep(&self) -> Result<()> {
        let patch = json!({"metadata": {"annotations": *self.record.borrow()}, "spec": {"lifecycle": null}});
        self.patch(patch).await.context("cannot keep the sandbox, so it will expire")
    }

    async fn patch(&self, patch: Value) -> Result<()> {
        let cluster = self.cluster.within(RENEW_EVERY);
        let id = api::CLAIM.at(PROFILE_NAMESPACE, &self.name());
        loop {
            let live = cluster.get(&id, Detail::Metadata).await?;
            let title = live.and_then(|live| judge(&live).title().cloned()).context("the claim is no longer ours")?;
            match perform(&cluster, &Write::Patch(title, patch.clone())).await {
                Err(ApiError { code: 409, .. }) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    pub async fn release(&self) -> Result<()> {
        let Some(id) = self.id.take() else { return Ok(()) };
        discard(&self.cluster.within(RENEW_EVERY), &id).await.map(drop)
    }
}

fn assigned(id: Id) -> Wait {
    let wait = Wait::new("a sandbox", vec![Source::one(&id)], move |view| match view.read::<SandboxClaim>(&id) {
        Some(claim) if claim.sandbox_name().is_some() => Readiness::Met,
        Some(claim) => not_ready(claim),
        None => Readiness::Vanished(id.clone()),
    });
    wait.discreet()
}

/// Also met when a warm sandbox holds the very CPU or GPU that ours is waiting for.
fn started_or_outrun(id: Id, pod: Id, pool: Id) -> Wait {
    let sources = [&id, &pod, &pool].map(Source::one).into();
    let wait = Wait::new("a sandbox to start", sources, move |view| {
        let Some(claim) = view.read::<SandboxClaim>(&id) else { return Readiness::Vanished(id.clone()) };
        if claim.is(READY) {
            return Readiness::Met;
        }
        let Some(pod) = view.read::<Pod>(&pod) else { return not_ready(claim) };
        if pod.is_unschedulable() && view.read::<SandboxWarmPool>(&pool).is_some_and(|pool| pool.ready_replicas() > 0) {
            return Readiness::Met;
        }
        match health::of_pod(pod) {
            Readiness::Stuck(why) if pod.is_unschedulable() => Readiness::Waiting(pod.id(), why.evidence),
            Readiness::Met => not_ready(claim),
            trouble => trouble,
        }
    });
    wait.discreet()
}

fn not_ready(claim: &SandboxClaim) -> Readiness {
    let Some(ready) = claim.condition(READY) else {
        return Readiness::Waiting(claim.id(), "no controller has answered; see `k3d-gpu sandbox status`".into());
    };
    let why = format!("{}: {}", ready.reason, ready.message);
    if FINAL_REASONS.contains(&ready.reason.as_str()) {
        Readiness::Stuck(Finding::about(
            &claim.id(),
            Reason::Unhealthy,
            why + "; `k3d-gpu sandbox up` repairs the pool",
        ))
    } else {
        Readiness::Waiting(claim.id(), why)
    }
}
