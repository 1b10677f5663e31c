//! How labels and annotations travel from a Sandbox to its pod.

use super::action::difference;
use crate::{
    api,
    api::{PodMetadata, Sandbox, Strings, keys},
    k8s::{Meta, Typed},
};

pub(super) fn reserved(key: &str) -> bool {
    key.starts_with("agents.x-k8s.io/")
        || key.starts_with("extensions.agents.x-k8s.io/")
        || key == "opentelemetry.io/trace-context"
}

/// What the pod should carry, given what it carries now. Other writers' keys stay.
pub(super) fn wanted(sandbox: &Sandbox, mut pod: PodMetadata) -> PodMetadata {
    let template = &sandbox.spec.blueprint.pod_template.metadata;
    let [old_labels, old_annotations] =
        [keys::PROPAGATED_LABELS, keys::PROPAGATED_ANNOTATIONS].map(|record| pod.annotations.remove(record));
    let labels = propagate(&mut pod.labels, &template.labels, old_labels);
    let annotations = propagate(&mut pod.annotations, &template.annotations, old_annotations);
    set(&mut pod.annotations, keys::PROPAGATED_LABELS, Some(&*labels).filter(|record| !record.is_empty()));
    set(&mut pod.annotations, keys::PROPAGATED_ANNOTATIONS, Some(&*annotations).filter(|record| !record.is_empty()));

    let own = &sandbox.metadata;
    let pooled = api::POOL.controls(own);
    let claimed = api::CLAIM.controls(own);
    let from_template = pooled || claimed;
    let creator = own.label(keys::CREATED_BY).map(|creator| match creator {
        "go-client" | "python-client" | "controller" => creator,
        _ => "unknown",
    });
    set(&mut pod.labels, keys::NAME_HASH, Some(&keys::hash(sandbox.name())));
    set(&mut pod.labels, keys::TEMPLATE_REF_HASH, own.label(keys::TEMPLATE_REF_HASH).filter(|_| from_template));
    set(&mut pod.labels, keys::WARM_POOL, own.label(keys::WARM_POOL).filter(|_| pooled));
    set(&mut pod.labels, keys::CLAIM_UID, own.controller().filter(|_| claimed));
    set(&mut pod.labels, keys::CREATED_BY, creator);
    pod
}

/// Returns the new record of copied keys.
fn propagate(onto: &mut Strings, from: &Strings, old_record: Option<String>) -> String {
    for key in old_record.unwrap_or_default().split(',') {
        onto.remove(key);
    }
    let copied = from.iter().filter(|(key, _)| !reserved(key));
    onto.extend(copied.clone().map(|(key, value)| (key.clone(), value.clone())));
    copied.map(|(key, _)| key.as_str()).collect::<Vec<_>>().join(",")
}

fn set(map: &mut Strings, key: &str, value: Option<&str>) {
    match value {
        Some(value) => map.insert(key.into(), value.into()),
        None => map.remove(key),
    };
}

/// A merge patch between two sets of metadata. It never nulls a whole map, which would drop unseen keys too.
pub(super) fn patch(old: &PodMetadata, new: &PodMetadata) -> serde_json::Value {
    let both = |marks: &PodMetadata| serde_json::json!({"labels": marks.labels, "annotations": marks.annotations});
    difference(&both(old), &both(new))
}
