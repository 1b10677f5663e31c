//! What a Deployment, a StatefulSet and a DaemonSet have in common.

use anyhow::Result;
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        core::v1::{PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{kinds, object::Object, read::Source};

#[derive(Clone, Default)]
pub(crate) struct Workload {
    pub(crate) pod: PodSpec,
    selector: LabelSelector,
    pub(crate) wanted: i32,
    pub(crate) existing: i32,
    pub(crate) updated: i32,
    pub(crate) ready: i32,
    pub(crate) observed_generation: i64,
    /// Why its pods cannot be made.
    pub(crate) failure: Option<String>,
}

impl Workload {
    pub(crate) fn read(object: &Object) -> Result<Self> {
        if object.id.kind == kinds::DAEMON_SET {
            object.read().map(Self::of_daemon_set)
        } else if object.id.kind == kinds::STATEFUL_SET {
            object.read().map(Self::of_stateful_set)
        } else {
            object.read().map(Self::of_deployment)
        }
    }

    /// For one that the server has validated. Any other that cannot be read has no containers and no pods.
    pub(crate) fn of_live(object: &Object) -> Self {
        Self::read(object).unwrap_or_default()
    }

    fn running(template: PodTemplateSpec, selector: LabelSelector) -> Self {
        Self { pod: template.spec.unwrap_or_default(), selector, ..Self::default() }
    }

    fn of_deployment(deployment: Deployment) -> Self {
        let spec = deployment.spec;
        let status = deployment.status.unwrap_or_default();
        let failure = status.conditions.into_iter().flatten().find(|it| it.type_.as_deref() == Some("ReplicaFailure"));
        Self {
            wanted: spec.replicas.unwrap_or(1),
            existing: status.replicas.unwrap_or(0),
            updated: status.updated_replicas.unwrap_or(0),
            ready: status.ready_replicas.unwrap_or(0),
            observed_generation: status.observed_generation.unwrap_or(0),
            failure: failure.and_then(|condition| condition.message),
            ..Self::running(spec.template, spec.selector)
        }
    }

    fn of_stateful_set(set: StatefulSet) -> Self {
        let spec = set.spec;
        let status = set.status.unwrap_or_default();
        Self {
            wanted: spec.replicas.unwrap_or(1),
            existing: status.replicas,
            updated: status.updated_replicas.unwrap_or(0),
            ready: status.ready_replicas.unwrap_or(0),
            observed_generation: status.observed_generation.unwrap_or(0),
            ..Self::running(spec.template, spec.selector)
        }
    }

    fn of_daemon_set(set: DaemonSet) -> Self {
        let spec = set.spec;
        let status = set.status.unwrap_or_default();
        Self {
            wanted: status.desired_number_scheduled,
            existing: status.current_number_scheduled,
            updated: status.updated_number_scheduled.unwrap_or(0),
            ready: status.number_ready,
            observed_generation: status.observed_generation.unwrap_or(0),
            ..Self::running(spec.template, spec.selector)
        }
    }
}

/// The pods of a Deployment, StatefulSet or DaemonSet.
pub(crate) fn pods_of(workload: &Object) -> Source {
    let labels = Workload::of_live(workload).selector.match_labels.into_iter().flatten();
    let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={value}"))).join(",");
    Source { labels, ..Source::within(&kinds::POD, workload.id.namespace.as_deref().unwrap_or_default()) }
}
