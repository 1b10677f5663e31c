//! What a claim says of itself, and what becomes of it when it expires. Pure.

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    api::{
        ClaimShutdownPolicy, ClaimStatus, ClaimedSandbox, Condition, ConditionStatus, FINISHED, HasConditions, READY,
        Sandbox, SandboxClaim, Strings, Time, keys,
    },
    daemons::controller::{
        action::{Action, Verb},
        conditions::{Conditions, Failure, Reason},
    },
    k8s::{Meta, Typed},
};

pub(super) struct StatusUpdate {
    pub(super) actions: Vec<Action>,
    /// A write that nothing waits on.
    pub(super) timestamps: Option<Action>,
    pub(super) is_ready: bool,
}

/// `sandboxes` are the claim's, with the one that it has announced first.
pub(super) fn decide(
    claim: &SandboxClaim,
    sandboxes: &[Rc<Sandbox>],
    failure: Option<&Failure>,
    records_times: bool,
    now: Timestamp,
) -> StatusUpdate {
    let sandbox = sandboxes.first().map(|sandbox| &**sandbox);
    let is_ready = failure.is_none() && sandbox.is_some_and(|sandbox| sandbox.is(READY));
    let mut result = StatusUpdate { actions: Vec::new(), timestamps: None, is_ready };
    if let Some(update) = Action::status(claim, claim.status.as_ref(), &status(claim, sandbox, failure, now)) {
        result.actions.extend(sandbox.and_then(|sandbox| record(claim, sandbox.name())));
        result.actions.push(update);
        result.timestamps = timestamps(claim, sandbox, records_times, now);
    }
    // An adoption whose answer was lost can leave a second one, which nobody was told of.
    for surplus in sandboxes.iter().skip(1) {
        result.actions.push(Action::delete(&**surplus));
    }
    result
}

/// Names a warm Sandbox on its claim. Clients read that as soon as the claim is ready, so it comes before the status.
pub(super) fn record(claim: &SandboxClaim, sandbox: &str) -> Option<Action> {
    let warm = |name: &&str| *name != claim.name();
    let wanted = Some(sandbox).filter(warm);
    let patch = json!({"metadata": {"annotations": {keys::SANDBOX_NAME: wanted}}});
    (claim.metadata.annotation(keys::SANDBOX_NAME).filter(warm) != wanted)
        .then(|| Action::patch_any_version(claim, Verb::Patch, patch))
}

/// The claim's times, which nothing waits on.
fn timestamps(claim: &SandboxClaim, sandbox: Option<&Sandbox>, records_times: bool, now: Timestamp) -> Option<Action> {
    let mut annotations = Strings::new();
    let mut record_once = |key: &str| {
        if records_times && claim.metadata.annotation(key).is_none() {
            annotations.insert(key.into(), format!("{now:.9}"));
        }
    };
    record_once(keys::FIRST_OBSERVED);
    if sandbox.is_some_and(|sandbox| sandbox.is(READY)) {
        record_once(keys::FIRST_READY);
    }
    if annotations.is_empty() {
        return None;
    }
    Some(Action::patch_any_version(claim, Verb::Patch, json!({"metadata": {"annotations": annotations}})))
}

fn status(claim: &SandboxClaim, sandbox: Option<&Sandbox>, failure: Option<&Failure>, now: Timestamp) -> ClaimStatus {
    let build = Conditions { old: claim.conditions(), generation: claim.metadata.generation, now };
    let of_sandbox = |name| sandbox?.condition(name);
    let ready = match (failure, of_sandbox(READY)) {
        (Some(failure), _) => build.make(READY, ConditionStatus::False, &failure.reason.name(), &failure.message),
        (None, Some(ready)) => build.make(READY, ready.status, &ready.reason, &ready.message),
        (None, None) if sandbox.is_some() => {
            build.make(READY, ConditionStatus::False, "SandboxNotReady", "Sandbox is not ready")
        }
        (None, None) => build.make(READY, ConditionStatus::False, "SandboxMissing", "Sandbox does not exist"),
    };
    let finished =
        of_sandbox(FINISHED).map(|finished| Condition { observed_generation: build.generation, ..finished.clone() });
    let sandbox = sandbox.map(|sandbox| {
        let status = sandbox.status.clone().unwrap_or_default();
        ClaimedSandbox {
            name: sandbox.metadata.name.clone(),
            pod_ips: status.pod_ips,
            service_fqdn: status.service_fqdn,
        }
    });
    ClaimStatus { conditions: [ready].into_iter().chain(finished).collect(), sandbox }
}

pub(super) fn expiry(claim: &SandboxClaim) -> Option<Timestamp> {
    let lifecycle = claim.spec.lifecycle.as_ref()?;
    let finished = claim.condition(FINISHED).and_then(|finished| finished.last_transition_time.timestamp());
    let after_finish = finished.zip(lifecycle.ttl_seconds_after_finished);
    let after_finish =
        after_finish.and_then(|(time, ttl)| time.checked_add(SignedDuration::from_secs(ttl.into())).ok());
    lifecycle.shutdown_time.as_ref().and_then(Time::timestamp).into_iter().chain(after_finish).min()
}

pub(super) fn expire(claim: &SandboxClaim, sandboxes: &[Rc<Sandbox>], now: Timestamp) -> Vec<Action> {
    let expired = Failure { reason: Reason::ClaimExpired, message: "Claim has expired".into() };
    // Watchers must see why before anything goes.
    if claim.condition(READY).is_none_or(|ready| ready.reason != expired.reason.name()) {
        let mut status = status(claim, None, Some(&expired), now);
        status.conditions.extend(claim.condition(FINISHED).cloned());
        let event = Action::event(claim, "Normal", &expired.reason.name(), expired.message, now);
        return Action::status(claim, None, &status).into_iter().chain([event]).collect();
    }
    let mut delete = Action::delete(claim);
    match claim.spec.lifecycle.as_ref().map(|lifecycle| lifecycle.shutdown_policy).unwrap_or_default() {
        ClaimShutdownPolicy::Retain => return sandboxes.iter().map(|sandbox| Action::delete(&**sandbox)).collect(),
        ClaimShutdownPolicy::DeleteForeground => delete.body["propagationPolicy"] = "Foreground".into(),
        ClaimShutdownPolicy::Delete => {}
    }
    vec![delete]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemons::controller::fixtures::*;

    fn recorded(name: &str) -> serde_json::Value {
        json!({"metadata": {"annotations": {keys::SANDBOX_NAME: name}}})
    }

    #[test]
    fn a_claim_mirrors_its_sandbox_unless_there_is_trouble() {
        let lost = Failure { reason: Reason::AdoptionConflict, message: String::new() };
        let ready = sandbox("warm", &[ready()]);
        let starting = sandbox("warm", &[condition(READY, "False", "DependenciesNotReady", 1)]);
        for (sandboxes, failure, reason, is_ready) in [
            (vec![], None, "SandboxMissing", false),
            (vec![sandbox("warm", &[])], None, "SandboxNotReady", false),
            (vec![starting], None, "DependenciesNotReady", false),
            (vec![ready.clone()], None, "DependenciesReady", true),
            (vec![ready], Some(&lost), "AdoptionConflict", false),
        ] {
            let first = decide(&claim(&[recorded("warm")]), &sandboxes, failure, true, NOW);
            assert_eq!(summary(&first.actions), "Status SandboxClaim claim");
            assert_eq!(first.actions[0].body["status"]["conditions"][0]["reason"], reason);
            assert_eq!(first.is_ready, is_ready, "{reason}");

            let second = decide(&claim(&[first.actions[0].body.clone()]), &sandboxes, failure, true, NOW);
            assert_eq!(summary(second.actions.iter().chain(&second.timestamps)), "", "{reason}");
        }
    }

    #[test]
    fn a_second_sandbox_goes_and_the_first_is_noted() {
        let result = decide(&claim(&[]), &[sandbox("told", &[]), sandbox("lost", &[])], None, false, NOW);
        assert_eq!(
            summary(&result.actions),
            "Patch SandboxClaim claim, Status SandboxClaim claim, Delete Sandbox lost"
        );
        assert_eq!(result.actions[0].body["metadata"]["annotations"], json!({keys::SANDBOX_NAME: "told"}));
    }

    #[test]
    fn a_cold_start_clears_the_record_of_a_warm_sandbox_that_another_won() {
        let cleared = record(&claim(&[recorded("warm")]), "claim").unwrap();
        assert_eq!(cleared.body["metadata"]["annotations"], json!({keys::SANDBOX_NAME: null}));
        assert!(record(&claim(&[]), "claim").is_none());
    }

    #[test]
    fn a_claim_expires_at_the_earlier_of_its_two_times() {
        let finished = || condition(FINISHED, "True", "PodSucceeded", 30);
        for (lifecycle, state, expected) in [
            (json!({}), finished(), None),
            (json!({"shutdownTime": ago(5)}), same(), Some(ago(5))),
            (json!({"ttlSecondsAfterFinished": 10}), same(), None),
            (json!({"ttlSecondsAfterFinished": 10, "shutdownTime": ago(5)}), finished(), Some(ago(20))),
            (json!({"ttlSecondsAfterFinished": 100, "shutdownTime": ago(5)}), finished(), Some(ago(5))),
        ] {
            let claim = claim(&[spec(json!({"lifecycle": lifecycle})), state]);
            assert_eq!(expiry(&claim).map(|time| time.to_string()), expected, "{lifecycle}");
        }
    }

    #[test]
    fn an_expired_claim_says_so_before_anything_goes() {
        let sandboxes = [sandbox("warm", &[ready()])];
        for (policy, then) in [
            ("Retain", "Delete Sandbox warm"),
            ("Delete", "Delete SandboxClaim claim"),
            ("DeleteForeground", "Delete SandboxClaim claim"),
        ] {
            let lifecycle = spec(json!({"lifecycle": {"shutdownPolicy": policy}}));
            let first = expire(&claim(&[lifecycle.clone(), ready()]), &sandboxes, NOW);
            assert_eq!(summary(&first), "Status SandboxClaim claim, Event ClaimExpired");

            let second = expire(&claim(&[lifecycle, first[0].body.clone()]), &sandboxes, NOW);
            assert_eq!(summary(&second), then);
            assert_eq!(second[0].body["propagationPolicy"] == "Foreground", policy == "DeleteForeground");
        }
    }
}
