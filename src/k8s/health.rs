//! Reads the health of pods and workloads.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};

use super::{
    image_reference,
    object::{Meta, Object},
    pod::{ContainerExt, ContainerStatusExt, PULL_FAILURES, Phase, PodExt, was_lost_with_node},
    read::Source,
    typed::{Typed, View},
    wait::{Readiness, Wait},
    workload::{Workload, pods_of},
};
use crate::{
    finding::{Finding, Reason},
    id::Id,
};

/// Other waiting reasons that time alone rarely mends.
const FATAL_REASONS: [&str; 5] =
    ["InvalidImageName", "CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError", "RunContainerError"];

fn stuck(pod: &Pod, why: &str) -> Readiness {
    Readiness::Stuck(Finding::about(&pod.id(), Reason::Unhealthy, why.trim_end_matches([':', ' '])))
}

fn waiting(pod: &Pod, why: &str) -> Readiness {
    Readiness::Waiting(pod.id(), why.into())
}

/// `Met` for a ready pod, else the pod's own reason.
pub(crate) fn of_pod(pod: &Pod) -> Readiness {
    if pod.metadata.terminating() {
        return waiting(pod, "terminating");
    }
    if let Some(why) = pod.why_stopped() {
        return stuck(pod, &why);
    }
    if pod.is_ready() {
        return Readiness::Met;
    }
    if let Some(gate) = pod.spec.as_ref().and_then(|spec| spec.scheduling_gates.as_ref()?.first()) {
        return waiting(pod, &format!("behind the scheduling gate {}", gate.name));
    }
    if pod.is_unschedulable() {
        return stuck(pod, &format!("Unschedulable: {}", schedulers_message(pod)));
    }
    if let Some(unready) = pod.all_statuses().find_map(|status| of_container(pod, status)) {
        return unready;
    }
    waiting(pod, if pod.phase() == Phase::Running { "running, but its readiness probe fails" } else { "pending" })
}

fn schedulers_message(pod: &Pod) -> &str {
    pod.condition("PodScheduled").and_then(|condition| condition.message.as_deref()).unwrap_or_default()
}

/// The scheduler has no code for which resource is short, and names it only in its message.
pub(crate) fn is_unschedulable_for(pod: &Pod, resource: &str) -> bool {
    pod.is_unschedulable() && schedulers_message(pod).contains(resource)
}

/// `None` if nothing is wrong with it.
fn of_container(pod: &Pod, status: &ContainerStatus) -> Option<Readiness> {
    if let Some(end) = status.terminated() {
        let restarts = pod.spec.as_ref().is_none_or(|spec| spec.restart_policy.as_deref() != Some("Never"));
        if was_lost_with_node(end) && restarts {
            return Some(waiting(pod, "starting again, as its node has restarted"));
        }
        if end.exit_code == 0 && pod.init_containers().iter().any(|init| init.name == status.name) {
            return None;
        }
        let reason = end.reason.as_deref().unwrap_or_default();
        let message = end.message.as_deref().unwrap_or_default();
        return Some(stuck(pod, &format!("{reason} with exit code {}: {message}", end.exit_code)));
    }
    let reason = status.waiting()?.reason.as_deref().filter(|reason| !reason.is_empty())?;
    // Between two tries, kubelet says only that it backs off.
    let last_crash = status.last_terminated().filter(|_| reason == "CrashLoopBackOff");
    let message =
        last_crash.and_then(|end| end.message.as_deref()).or(status.waiting()?.message.as_deref()).unwrap_or_default();
    let way_out = if reason == "ErrImageNeverPull" {
        "; load it with `k3d-gpu image import FILE`"
    } else if PULL_FAILURES.contains(&reason) {
        "; with no registry, `k3d-gpu image import FILE` loads an image into a cluster that k3d-gpu made"
    } else if FATAL_REASONS.contains(&reason) {
        ""
    } else {
        return Some(waiting(pod, reason));
    };
    Some(stuck(pod, &format!("{reason}: {message}{way_out}")))
}

pub(crate) fn pod_ready(label: &str, id: Id) -> Wait {
    Wait::new(label, vec![Source::one(&id)], move |view| view.read(&id).map_or(Readiness::Vanished(id.clone()), of_pod))
}

/// The worst state among `pods`, if any is not ready.
pub(crate) fn of_pods<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<Readiness> {
    Readiness::worst(pods.map(of_pod))
}

/// `view` holds the workload and its pods.
pub(crate) fn rollout(id: &Id, view: &View) -> Readiness {
    let Some(live) = view.get(id) else { return Readiness::Vanished(id.clone()) };
    let Workload { pod: template, wanted, existing, updated, ready, observed_generation, failure, .. } =
        Workload::of_live(live);
    if wanted == 0 {
        let fix = format!("scaled to zero; `kubectl scale {} --replicas=1` starts it", id.kubectl());
        return Readiness::Stuck(Finding::about(id, Reason::Unhealthy, fix));
    }
    // A pod of the last rollout may be broken without this one being so.
    let is_current = |pod: &&Pod| {
        let runs =
            |wanted: &Container| pod.containers().iter().any(|it| image_reference::same(it.image(), wanted.image()));
        !pod.metadata.terminating() && pod.phase() != Phase::Failed && template.containers.iter().all(runs)
    };
    if let Some(unready) = of_pods(view.every::<Pod>().filter(is_current)) {
        return unready;
    }
    let is_seen = Some(observed_generation) >= live.meta.generation;
    if is_seen && [existing, updated, ready] == [wanted; 3] {
        return Readiness::Met;
    }
    let count = format!("{} of {wanted} up to date and ready", updated.min(ready));
    Readiness::Waiting(id.clone(), failure.unwrap_or(count))
}

pub(crate) fn rolled_out(label: &str, workload: &Object) -> Wait {
    let id = workload.id.clone();
    Wait::new(label, vec![Source::one(&id), pods_of(workload)], move |view| rollout(&id, view))
}

#[test]
fn a_container_that_went_with_its_node_is_waited_for() {
    let ended_by = |reason: &str| {
        let container = serde_json::json!({"state": {"terminated": {"reason": reason, "exitCode": 255}}});
        let status = serde_json::json!({"status": {"phase": "Running", "containerStatuses": [container]}});
        of_pod(&serde_json::from_str(&status.to_string()).unwrap())
    };
    assert!(matches!(ended_by("Unknown"), Readiness::Waiting(..)));
    assert!(matches!(ended_by("Error"), Readiness::Stuck(_)));
}
