//! Claims on the profile's pools. One that is not renewed expires, so a killed run leaks nothing.

use std::{cell::RefCell, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{SandboxPod, loss};
use crate::{
    api::{self, PROFILE_NAMESPACE},
    apply::{
        Action, Change, Connection, Detail, Outcome, Rejection, Report, Source, Write, discard, health, perform,
        wait::{State, Wait},
    },
    finding::{Finding, Reason},
    object::{Id, Object, kinds, random_suffix, text},
    ownership::{US, judge},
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
    /// What `keep` records of the pod that `take` gave.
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

    fn no_pool(&self) -> anyhow::Error {
        let flag = if self.pool == api::GPU_POOL { " --gpu" } else { "" };
        anyhow::anyhow!("{} has no pool {}; `k3d-gpu sandbox up{flag}` makes it", self.cluster.name, self.pool)
    }

    pub async fn take(&self) -> Result<SandboxPod> {
        // Also sets our clock by the server's, on which the claim will expire.
        let pool = self
            .cluster
            .get(&api::POOL.at(PROFILE_NAMESPACE, self.pool), Detail::Metadata)
            .await?
            .ok_or_else(|| self.no_pool())?;
        loop {
            let id = api::CLAIM.at(PROFILE_NAMESPACE, &format!("sb-{}", random_suffix(8)));
            self.id.replace(Some(id.clone()));
            let claim = Object::new(
                id.clone(),
                json!({"spec": {"warmPoolRef": {"name": self.pool}, "lifecycle": self.lifecycle()}}),
            );
            match perform(self.cluster, &Write::create(claim)).await {
                // Our own request, sent twice.
                Ok(_) | Err(Rejection { code: 409, .. }) => {}
                Err(rejection) => bail!(rejection.finding(Reason::WriteFailed, "claim a sandbox")),
            }
            if let Some(sandbox) = self.renewing(self.sandbox(&id, &pool.id)).await? {
                let pod = SandboxPod::of_sandbox(self.cluster, PROFILE_NAMESPACE, &sandbox).await?;
                let pod = pod.context("the sandbox was deleted at once")?;
                self.record.replace(loss::record(&pod));
                return Ok(pod);
            }
            self.release().await?;
        }
    }

    /// The name of the claim's ready Sandbox; `None` if it would be quicker to claim again.
    async fn sandbox(&self, id: &Id, pool: &Id) -> Result<Option<String>> {
        let claim = id.clone();
        let assigned = Wait::new("a sandbox", vec![Source::one(id)], move |view| match view.get(&claim) {
            Some(live) if !live.text("/status/sandbox/name").is_empty() => State::Met,
            live => not_ready(&claim, live),
        });
        let view = assigned.discreet().met(self.cluster).await?;
        let live = view.get(id).context("the claim was deleted")?;
        if live.is("Ready") {
            return Ok(Some(live.text("/status/sandbox/name").into()));
        }
        let (claim, pod, pool) =
            (id.clone(), kinds::POD.at(PROFILE_NAMESPACE, live.text("/status/sandbox/name")), pool.clone());
        let started = Wait::new("a sandbox to start", [id, &pod, &pool].map(Source::one).into(), move |view| {
            let warm_one_waits = view.get(&pool).is_some_and(|pool| pool.number("/status/readyReplicas") > 0);
            match (view.get(&claim), view.get(&pod).map(|pod| (health::is_unschedulable(pod), health::pod(pod)))) {
                (Some(live), _) if live.is("Ready") => State::Met,
                // The warm one holds the very CPU or GPU that ours is waiting for.
                (Some(_), Some((true, _))) if warm_one_waits => State::Met,
                (Some(_), Some((true, State::Stuck(why)))) => State::Waiting(pod.clone(), why.evidence),
                (Some(_), Some((_, state))) if state != State::Met => state,
                (live, _) => not_ready(&claim, live),
            }
        });
        let view = started.discreet().met(self.cluster).await?;
        Ok(view.get(id).filter(|live| live.is("Ready")).map(|live| live.text("/status/sandbox/name").into()))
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
        let (cluster, id) = (self.cluster.within(RENEW_EVERY), api::CLAIM.at(PROFILE_NAMESPACE, &self.name()));
        loop {
            let live = cluster.get(&id, Detail::Metadata).await?;
            let title = live.and_then(|live| judge(&live).title().cloned()).context("the claim is no longer ours")?;
            match perform(&cluster, &Write::Patch(title, patch.clone())).await {
                Err(Rejection { code: 409, .. }) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    pub async fn release(&self) -> Result<()> {
        let Some(id) = self.id.take() else { return Ok(()) };
        discard(&self.cluster.within(RENEW_EVERY), &id).await.map(drop)
    }
}

fn not_ready(id: &Id, claim: Option<&Object>) -> State {
    let Some(claim) = claim else { return State::Vanished(id.clone()) };
    let Some(ready) = claim.condition("Ready") else {
        return State::Waiting(id.clone(), "no controller has answered; see `k3d-gpu sandbox status`".into());
    };
    let why = format!("{}: {}", text(&ready["reason"]), text(&ready["message"]));
    if FINAL_REASONS.contains(&text(&ready["reason"])) {
        State::Stuck(Finding::about(id, Reason::Unhealthy, why + "; `k3d-gpu sandbox up` repairs the pool"))
    } else {
        State::Waiting(id.clone(), why)
    }
}

/// Removes all of the named claims, or none if any is not ours.
pub async fn remove(cluster: &Connection, names: &[String]) -> Result<Report> {
    let (mut report, mut ours) = (Report::default(), Vec::new());
    for id in names.iter().map(|name| api::CLAIM.at(PROFILE_NAMESPACE, name)) {
        let live = cluster.get(&id, Detail::Metadata).await?;
        ensure!(live.is_some(), "there is no sandbox {} on {}; `k3d-gpu sandbox ls` lists them", id.name, cluster.name);
        let verdict = live.as_ref().map(judge);
        report.problems.extend(verdict.as_ref().and_then(|verdict| verdict.finding(&id, Reason::ForeignObject)));
        ours.extend(verdict.and_then(|verdict| verdict.title().cloned()));
    }
    if !report.problems.is_empty() {
        let summary = Some("k3d-gpu removes only the sandboxes that `sandbox run` made; ask their owner".into());
        return Ok(Report { outcome: Outcome::Refused, summary, ..report });
    }
    for title in ours {
        match discard(cluster, title.id()).await {
            Ok(_) => report.changes.push(Change {
                object: title.id().clone(),
                owner: Some(US),
                evidence: title.evidence().into(),
                action: Action::Deleted,
            }),
            Err(error) => report.fail(error),
        }
    }
    Ok(report)
}
