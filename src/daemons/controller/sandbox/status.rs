//! A Sandbox's status. Clients compare these reasons and messages letter for letter.

use std::time::Duration;

use jiff::Timestamp;

use super::observed::Observed;
use crate::{
    api::{
        Condition, ConditionStatus,
        ConditionStatus::{False, True},
        FINISHED, HasConditions, POD_SCHEDULED, READY, SandboxStatus, keys,
    },
    daemons::controller::{
        cache::{Cached, Key},
        conditions::{Conditions, Failure},
        resources::Pod,
    },
    k8s::{Meta, Phase, created_at},
};

pub(super) const EXPIRED: &str = "SandboxExpired";
/// Most pods are ready by then.
const USUAL_START: Duration = Duration::from_secs(3);

/// What one condition says.
struct ConditionState {
    status: ConditionStatus,
    reason: String,
    message: String,
}

fn state(status: ConditionStatus, reason: &str, message: &str) -> ConditionState {
    ConditionState { status, reason: reason.into(), message: message.into() }
}

/// A new Sandbox whose pod is on its way says nothing yet: each step would cost the API server a write.
pub(super) fn status_delay(observed: &Observed, now: Timestamp) -> Option<Duration> {
    let sandbox = &*observed.sandbox;
    let pod = observed.only_pod()?;
    let is_refused_a_node = pod.scheduled().is_some_and(|scheduled| scheduled.status() == False);
    let has_news = pod.ready() || pod.finished() || pod.metadata.terminating() || is_refused_a_node;
    if has_news || sandbox.status.is_some() || observed.suspended() || observed.has_expired(now) {
        return None;
    }
    USUAL_START.checked_sub(now.duration_since(created_at(&sandbox.metadata)?).unsigned_abs())
}

pub(super) fn status(observed: &Observed, failure: Option<&Failure>, domain: &str, now: Timestamp) -> SandboxStatus {
    let conditions = conditions(observed, failure, now);
    if observed.has_expired(now) {
        return SandboxStatus { conditions, ..SandboxStatus::default() };
    }
    let Key { namespace, name } = observed.sandbox.key();
    let pod = observed.only_pod();
    let service = observed.own_service();
    let addresses = pod.map(|pod| Vec::from_iter(pod.status.addresses.iter().map(|address| address.ip.clone())));
    SandboxStatus {
        conditions,
        node_name: pod.and_then(|pod| pod.spec.node_name.clone()),
        pod_ips: addresses.filter(|addresses| !addresses.is_empty()),
        selector: Some(format!("{}={}", keys::NAME_HASH, observed.name_hash())),
        service_fqdn: service.map(|_| format!("{name}.{namespace}.svc.{domain}")),
        service: service.map(|_| name),
    }
}

fn conditions(observed: &Observed, failure: Option<&Failure>, now: Timestamp) -> Vec<Condition> {
    let sandbox = &*observed.sandbox;
    let build = Conditions { old: sandbox.conditions(), generation: sandbox.metadata.generation, now };
    let make = |name, ConditionState { status, reason, message }| build.make(name, status, &reason, &message);
    let has_expired = observed.has_expired(now);

    let mut conditions = vec![make("Suspended", suspension(observed))];
    if !has_expired && let Some(pod) = observed.only_pod() {
        conditions.push(make(POD_SCHEDULED, scheduling(pod)));
    }
    if let Some(finish) = observed.only_pod().and_then(finish) {
        conditions.push(make(FINISHED, finish));
    } else if has_expired && let Some(earlier) = sandbox.condition(FINISHED) {
        conditions.push(earlier.clone());
    }
    let ready = if has_expired { state(False, EXPIRED, "Sandbox has expired") } else { readiness(observed, failure) };
    conditions.push(make(READY, ready));
    conditions
}

fn suspension(observed: &Observed) -> ConditionState {
    if !observed.suspended() {
        state(False, "NotSuspended", "Sandbox is not suspended")
    } else if !observed.pods.is_empty() {
        state(False, "PodTerminating", "Pod is terminating. Sandbox is suspending")
    } else if observed.unowned_pod.is_some() {
        state(False, "PodNotOwned", "Refused to delete pod because it is not owned by this sandbox")
    } else {
        state(True, "PodTerminated", "Pod has been terminated. Sandbox is suspended")
    }
}

fn scheduling(pod: &Pod) -> ConditionState {
    let scheduled = pod.scheduled().cloned().unwrap_or_default();
    let reason = match (scheduled.reason.as_str(), scheduled.status()) {
        ("", True) => "PodScheduled",
        ("", _) => "PodSchedulingUnknown",
        (reason, _) => reason,
    };
    state(scheduled.status(), reason, &scheduled.message)
}

/// A pod that is being deleted ends as Succeeded or Failed too, but its sandbox has not finished.
fn finish(pod: &Pod) -> Option<ConditionState> {
    if !pod.finished() || pod.metadata.terminating() {
        None
    } else if pod.status.phase == Phase::Succeeded {
        Some(state(True, "PodSucceeded", "Pod completed successfully"))
    } else {
        Some(state(True, "PodFailed", "Pod failed"))
    }
}

fn readiness(observed: &Observed, failure: Option<&Failure>) -> ConditionState {
    if observed.pods.len() > 1 {
        return state(False, "MultiplePods", "The sandbox owns more than one pod");
    }
    if let Some(failure) = failure {
        return state(False, &failure.reason.name(), &failure.message);
    }
    if observed.suspended() {
        let is_gone = observed.pods.is_empty() && observed.unowned_pod.is_none();
        let message = if is_gone { "Sandbox is suspended" } else { "Sandbox is suspending" };
        return state(False, "SandboxSuspended", message);
    }
    let waiting = |message| state(False, "DependenciesNotReady", message);
    let Some(pod) = observed.only_pod() else { return waiting("Pod does not exist") };
    if let Some(finish) = finish(pod) {
        ConditionState { status: False, ..finish }
    } else if pod.metadata.terminating() {
        waiting("Pod is terminating")
    } else if !pod.ready() {
        waiting("Pod is not Ready")
    } else if observed.own_service().is_some() {
        state(True, "DependenciesReady", "Pod is Ready; Service Exists")
    } else if observed.sandbox.spec.blueprint.service == Some(true) {
        waiting("Service does not exist")
    } else {
        state(True, "DependenciesReady", "Pod is Ready")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::daemons::controller::{conditions::Reason, fixtures::*};

    /// The conditions that are true, and the message of Ready.
    fn said(observed: &Observed, failure: Option<&Failure>) -> String {
        let conditions = status(observed, failure, "cluster.local", NOW).conditions;
        let true_ones = Vec::from_iter(conditions.iter().filter(|it| it.status == True).map(|it| it.name.as_str()));
        format!("{}: {}", true_ones.join(" "), conditions.last().unwrap().message)
    }

    #[test]
    fn a_sandbox_is_ready_only_with_one_ready_pod_and_all_that_it_asks_for() {
        let in_phase = |phase| json!({"status": {"phase": phase}});
        let ended_by_deletion = json!({"metadata": going()["metadata"], "status": {"phase": "Failed"}});
        let suspended = || spec(json!({"operatingMode": "Suspended"}));
        for (change, pods, expected) in [
            (same(), vec![pod(same())], "Ready: Pod is Ready"),
            (same(), vec![], ": Pod does not exist"),
            (same(), vec![pod(in_phase("Pending"))], ": Pod is not Ready"),
            (same(), vec![pod(json!({"status": {"podIPs": []}}))], ": Pod is not Ready"),
            (same(), vec![pod(ended_by_deletion)], ": Pod is terminating"),
            (same(), vec![pod(same()), pod(same())], ": The sandbox owns more than one pod"),
            (same(), vec![pod(in_phase("Succeeded"))], "Finished: Pod completed successfully"),
            (same(), vec![pod(in_phase("Failed"))], "Finished: Pod failed"),
            (spec(json!({"service": true})), vec![pod(same())], ": Service does not exist"),
            (suspended(), vec![pod(going())], ": Sandbox is suspending"),
            (suspended(), vec![], "Suspended: Sandbox is suspended"),
            (spec(json!({"shutdownTime": ago(0)})), vec![pod(same())], ": Sandbox has expired"),
        ] {
            assert_eq!(said(&observed_with(&[change], &pods), None), expected);
        }
        let failure = Failure { reason: Reason::InvalidConfiguration, message: "why".into() };
        assert_eq!(said(&observed_with(&[], &[pod(same())]), Some(&failure)), ": why");
    }

    #[test]
    fn only_the_first_steps_of_an_ordinary_start_go_untold() {
        let starting = || json!({"status": {"phase": "Pending"}});
        let refused =
            json!({"status": {"phase": "Pending", "conditions": [{"type": POD_SCHEDULED, "status": "False"}]}});
        for (changes, state, seconds) in [
            (vec![created(1)], starting(), Some(2)),
            (vec![created(4)], starting(), None),
            (vec![created(-600)], starting(), None),
            (vec![created(1), ready()], starting(), None),
            (vec![created(1)], same(), None),
            (vec![created(1)], refused, None),
            (vec![created(1)], json!({"status": {"phase": "Failed"}}), None),
        ] {
            let pause = status_delay(&observed_with(&changes, &[pod(state.clone())]), NOW);
            assert_eq!(pause, seconds.map(Duration::from_secs), "{changes:?} {state}");
        }
    }

    #[test]
    fn the_status_names_the_pod_and_its_own_service() {
        for (owner, name) in [("one", Some("one.n.svc.example.com")), ("other", None)] {
            let observed = Observed { service: service(owner), ..observed_with(&[ready()], &[pod(same())]) };
            let status = json!(status(&observed, None, "example.com", NOW));
            assert_eq!(status["serviceFQDN"].as_str(), name);
            assert_eq!(status["podIPs"], json!(["10.0.0.2"]));
            assert_eq!(status["nodeName"], "node");
            assert_eq!(status["conditions"][2]["lastTransitionTime"], ago(10));
        }
    }
}
