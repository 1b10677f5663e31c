//! Reads the health of pods and workloads.

use super::{
    Source,
    wait::{State, View, Wait},
};
use crate::{
    api::keys,
    finding::{Finding, Reason},
    object::{Id, Meta, Object, kinds, text},
};

const PULL_FAILURES: [&str; 2] = ["ErrImagePull", "ImagePullBackOff"];
/// Other waiting reasons that time alone rarely mends.
const HOPELESS: [&str; 5] =
    ["InvalidImageName", "CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError", "RunContainerError"];

/// `Met` for a ready pod, else the pod's own reason.
pub fn pod(pod: &Object) -> State {
    let stuck =
        |why: String| State::Stuck(Finding::about(&pod.id, Reason::Unhealthy, why.trim_end_matches([':', ' '])));
    let waiting = |why: &str| State::Waiting(pod.id.clone(), why.into());
    if pod.meta.terminating() {
        return waiting("terminating");
    } else if let Some(why) = why_stopped(pod) {
        return stuck(why);
    } else if pod.is("Ready") {
        return State::Met;
    } else if let Some(gate) = pod.items("/spec/schedulingGates").first() {
        return waiting(&format!("behind the scheduling gate {}", text(&gate["name"])));
    } else if let Some(unscheduled) = pod.condition("PodScheduled").filter(|_| is_unschedulable(pod)) {
        return stuck(format!("Unschedulable: {}", text(&unscheduled["message"])));
    }
    for container in [pod.items("/status/initContainerStatuses"), pod.items("/status/containerStatuses")].concat() {
        let (reason, message) =
            (text(&container["state"]["waiting"]["reason"]), text(&container["state"]["waiting"]["message"]));
        let ended = &container["state"]["terminated"];
        let initialises = pod.items("/spec/initContainers").iter().any(|init| init["name"] == container["name"]);
        if reason == "ErrImageNeverPull" {
            return stuck(format!("{reason}: {message}; load it with `k3d-gpu image import FILE`"));
        } else if PULL_FAILURES.contains(&reason) {
            let way_out =
                "with no registry, `k3d-gpu image import FILE` loads an image into a cluster that k3d-gpu made";
            return stuck(format!("{reason}: {message}; {way_out}"));
        } else if HOPELESS.contains(&reason) {
            return stuck(format!("{reason}: {message}"));
        } else if was_lost_with_node(ended) && pod.text("/spec/restartPolicy") != "Never" {
            return waiting("starting again, as its node has restarted");
        } else if ended.is_object() && !(initialises && ended["exitCode"] == 0) {
            return stuck(format!(
                "{} with exit code {}: {}",
                text(&ended["reason"]),
                ended["exitCode"],
                text(&ended["message"])
            ));
        } else if !reason.is_empty() {
            return waiting(reason);
        }
    }
    waiting(if pod.text("/status/phase") == "Running" { "running, but its readiness probe fails" } else { "pending" })
}

/// Why its node has ended the pod for good, as by an eviction.
pub(crate) fn why_stopped(pod: &Object) -> Option<String> {
    if let Some(why) = pod.meta.annotation(keys::STOPPED_FOR) {
        return Some(why.into());
    }
    let reason = pod.text("/status/reason");
    let has_failed = pod.text("/status/phase") == "Failed" && !reason.is_empty();
    has_failed.then(|| format!("{reason}: {}", pod.text("/status/message").trim()))
}

/// `ended` is a container's terminated state. The runtime and kubelet each have a word for an end that nobody saw.
pub(crate) fn was_lost_with_node(ended: &serde_json::Value) -> bool {
    ["Unknown", "ContainerStatusUnknown"].contains(&text(&ended["reason"]))
}

pub(crate) fn cannot_pull(pod: &Object) -> bool {
    let mut containers =
        pod.items("/status/initContainerStatuses").iter().chain(pod.items("/status/containerStatuses"));
    containers.any(|container| PULL_FAILURES.contains(&text(&container["state"]["waiting"]["reason"])))
}

pub fn is_unschedulable(pod: &Object) -> bool {
    pod.condition("PodScheduled").is_some_and(|condition| condition["reason"] == "Unschedulable")
}

/// The worst state among `pods`, if any is not ready.
pub fn worst<'a>(pods: impl Iterator<Item = &'a Object>) -> Option<State> {
    pods.map(pod).filter(|state| *state != State::Met).max_by_key(|state| matches!(state, State::Stuck(_)))
}

/// The pods of a Deployment, StatefulSet or DaemonSet.
pub fn pods_of(workload: &Object) -> Source {
    let labels = workload.at("/spec/selector/matchLabels").as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",");
    Source { labels, ..Source::within(&kinds::POD, workload.id.namespace.as_deref().unwrap_or_default()) }
}

/// `view` holds the workload and its pods.
pub fn rollout(id: &Id, view: &View) -> State {
    let Some(workload) = view.get(id) else { return State::Vanished(id.clone()) };
    let wanted = workload.at("/spec/replicas").as_i64().unwrap_or(1);
    if wanted == 0 {
        let fix = format!("scaled to zero; `kubectl scale {} --replicas=1` starts it", id.kubectl());
        return State::Stuck(Finding::about(id, Reason::Unhealthy, fix));
    }
    let counts =
        ["replicas", "updatedReplicas", "readyReplicas"].map(|count| workload.number(&format!("/status/{count}")));
    let seen = Some(workload.number("/status/observedGeneration")) >= workload.meta.generation;
    let images =
        |containers: &[serde_json::Value]| Vec::from_iter(containers.iter().map(|it| text(&it["image"]).to_owned()));
    let wanted_images = images(workload.items("/spec/template/spec/containers"));
    // A pod of the last rollout may be broken without this one being so.
    let current = view.all(kinds::POD).filter(|pod| {
        let running = images(pod.items("/spec/containers"));
        !pod.meta.terminating()
            && pod.text("/status/phase") != "Failed"
            && wanted_images.iter().all(|image| running.iter().any(|it| crate::ownership::image::same(it, image)))
    });
    match worst(current) {
        Some(trouble) => trouble,
        None if seen && counts == [wanted; 3] => State::Met,
        None => {
            let failure = workload.condition("ReplicaFailure").map(|condition| text(&condition["message"]).to_owned());
            State::Waiting(
                id.clone(),
                failure.unwrap_or_else(|| format!("{} of {wanted} up to date and ready", counts[1].min(counts[2]))),
            )
        }
    }
}

pub fn rolled_out(workload: &Object) -> Wait {
    let id = workload.id.clone();
    Wait::new("the controller", vec![Source::one(&id), pods_of(workload)], move |view| rollout(&id, view))
}

impl State {
    /// For a row of `status`: `ready` if met, else the reason.
    pub fn health(self, ready: impl Into<String>) -> Result<String, String> {
        match self {
            Self::Met => Ok(ready.into()),
            Self::Waiting(id, why) | Self::Stuck(Finding { object: Some(id), evidence: why, .. })
                if id.kind == kinds::POD =>
            {
                Err(format!("pod {}: {why}", id.name))
            }
            Self::Waiting(_, why) | Self::Stuck(Finding { evidence: why, .. }) => Err(why),
            Self::Vanished(_) => Err("missing".into()),
        }
    }
}

#[test]
fn a_container_that_went_with_its_node_is_waited_for() {
    let ended_by = |reason: &str| {
        let container = serde_json::json!({"state": {"terminated": {"reason": reason, "exitCode": 255}}});
        let status = serde_json::json!({"status": {"phase": "Running", "containerStatuses": [container]}});
        pod(&Object::new(kinds::POD.at("default", "p"), status))
    };
    assert!(matches!(ended_by("Unknown"), State::Waiting(..)));
    assert!(matches!(ended_by("Error"), State::Stuck(_)));
}
