//! Functions that take an `Object` where the layers now take its type.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use crate::{
    api::Sandbox,
    k8s::{
        health, json::text, object::Object, pod::PodFacts, readiness::Readiness, typed::Typed, view::View,
        workload::Workload,
    },
    ownership::controller::controller_position,
    profile::pools,
};

pub const CONTAINERS: &str = "/spec/template/spec/containers";

fn state_of<T: Typed>(object: &Object, judge: impl FnOnce(&T) -> Readiness) -> Readiness {
    match object.read() {
        Ok(typed) => judge(&typed),
        Err(error) => Readiness::Waiting(object.id.clone(), format!("{error:#}")),
    }
}

/// `Met` for a ready pod, else the pod's own reason.
pub fn pod(pod: &Object) -> Readiness {
    state_of(pod, health::of_pod)
}

pub fn is_unschedulable(pod: &Object) -> bool {
    pod.read::<Pod>().is_ok_and(|pod| pod.is_unschedulable())
}

/// The worst state among `pods`, if any is not ready.
pub fn worst<'a>(pods: impl Iterator<Item = &'a Object>) -> Option<Readiness> {
    Readiness::worst(pods.map(pod))
}

pub fn pod_of<'a>(sandbox: &Object, view: &'a View) -> Option<&'a Object> {
    view.get(&pools::pod_of(&sandbox.read::<Sandbox>().ok()?, view)?.id())
}

pub fn sandbox_state(sandbox: &Object, view: &View) -> Readiness {
    state_of(sandbox, |sandbox| pools::sandbox_state(sandbox, view))
}

/// The controller's own container, among any sidecars.
pub fn controller_container(workload: &Object) -> &Value {
    &workload.at(CONTAINERS)[controller_position(&Workload::of_live(workload).pod.containers)]
}

pub fn controller_image(workload: &Object) -> &str {
    text(&controller_container(workload)["image"])
}
