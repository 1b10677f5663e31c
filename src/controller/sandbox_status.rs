//! A Sandbox's status. Clients compare these reasons and messages letter for letter.

use jiff::Timestamp;

use super::{
    cache::{Cached, Key},
    conditions::{Conditions, FINISHED, READY, find},
    context::code,
    sandbox::Observed,
};
use crate::{
    api::{
        SandboxStatus,
        Truth::{self, False, True},
        keys,
    },
    object::Meta,
};

pub const EXPIRED: &str = "SandboxExpired";

/// Why an object cannot be brought to its wanted state.
#[derive(Debug)]
pub struct Trouble {
    pub reason: &'static str,
    pub message: String,
}

impl From<anyhow::Error> for Trouble {
    fn from(error: anyhow::Error) -> Self {
        let reason = if code(&error) == Some(422) { "InvalidConfiguration" } else { "ReconcilerError" };
        let message = match error.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            _ => format!("{error:#}"),
        };
        Self { reason, message }
    }
}

pub fn status(observed: &Observed, trouble: Option<&Trouble>, domain: &str, now: Timestamp) -> SandboxStatus {
    let sandbox = &*observed.sandbox;
    let old = sandbox.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let build = Conditions { old, generation: sandbox.metadata.generation, now };
    let expired = observed.shutdown_time().is_some_and(|time| time <= now);
    let pod = observed.pods.first().filter(|_| observed.pods.len() == 1);
    let service = observed.service.as_deref().filter(|it| observed.owns(*it) && !it.metadata.terminating());

    let (status, reason, message) = suspension(observed);
    let mut conditions = vec![build.make("Suspended", status, reason, message)];
    if let Some(pod) = pod.filter(|_| !expired) {
        let scheduled = pod.condition("PodScheduled").cloned().unwrap_or_default();
        let reason = match (scheduled.reason.as_str(), scheduled.truth()) {
            ("", True) => "PodScheduled",
            ("", _) => "PodSchedulingUnknown",
            (reason, _) => reason,
        };
        conditions.push(build.make("PodScheduled", scheduled.truth(), reason, &scheduled.message));
    }
    // A pod that is being deleted ends as Succeeded or Failed too, but its sandbox has not finished.
    let ending = pod.filter(|pod| pod.finished() && !pod.metadata.terminating()).map(|pod| match &*pod.status.phase {
        "Succeeded" => ("PodSucceeded", "Pod completed successfully"),
        _ => ("PodFailed", "Pod failed"),
    });
    match ending {
        Some((reason, message)) => conditions.push(build.make(FINISHED, True, reason, message)),
        None => conditions.extend(find(old, FINISHED).filter(|_| expired).cloned()),
    }
    let gone = observed.pods.is_empty() && observed.stranger.is_none();
    let (status, reason, message) = match (pod, trouble, ending) {
        _ if expired => (False, EXPIRED, "Sandbox has expired"),
        _ if observed.pods.len() > 1 => (False, "MultiplePods", "The sandbox owns more than one pod"),
        (_, Some(trouble), _) => (False, trouble.reason, &*trouble.message),
        _ if observed.suspended() && gone => (False, "SandboxSuspended", "Sandbox is suspended"),
        _ if observed.suspended() => (False, "SandboxSuspended", "Sandbox is suspending"),
        (_, _, Some((reason, message))) => (False, reason, message),
        (None, ..) => (False, "DependenciesNotReady", "Pod does not exist"),
        (Some(pod), ..) if pod.metadata.terminating() => (False, "DependenciesNotReady", "Pod is terminating"),
        (Some(pod), ..) if !pod.ready() => (False, "DependenciesNotReady", "Pod is not Ready"),
        _ if service.is_some() => (True, "DependenciesReady", "Pod is Ready; Service Exists"),
        _ if sandbox.spec.blueprint.service == Some(true) => (False, "DependenciesNotReady", "Service does not exist"),
        _ => (True, "DependenciesReady", "Pod is Ready"),
    };
    conditions.push(build.make(READY, status, reason, message));
    if expired {
        return SandboxStatus { conditions, ..SandboxStatus::default() };
    }
    let Key { namespace, name } = sandbox.key();
    let addresses = pod.map(|pod| pod.status.addresses.iter().map(|address| address.ip.clone()).collect::<Vec<_>>());
    SandboxStatus {
        conditions,
        node_name: pod.and_then(|pod| pod.spec.node_name.clone()),
        pod_ips: addresses.filter(|addresses| !addresses.is_empty()),
        selector: Some(format!("{}={}", keys::NAME_HASH, observed.name_hash())),
        service_fqdn: service.map(|_| format!("{name}.{namespace}.svc.{domain}")),
        service: service.map(|_| name),
    }
}

fn suspension(observed: &Observed) -> (Truth, &'static str, &'static str) {
    if !observed.suspended() {
        (False, "NotSuspended", "Sandbox is not suspended")
    } else if !observed.pods.is_empty() {
        (False, "PodTerminating", "Pod is terminating. Sandbox is suspending")
    } else if observed.stranger.is_some() {
        (False, "PodNotOwned", "Refused to delete pod because it is not owned by this sandbox")
    } else {
        (True, "PodTerminated", "Pod has been terminated. Sandbox is suspended")
    }
}
