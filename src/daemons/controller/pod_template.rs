//! How a pod template passes from a SandboxTemplate to a Sandbox, and its labels and annotations on to the pod.

use std::{cell::OnceCell, sync::Arc};

use serde_json::{Value, json};

use super::{
    action::{Action, difference},
    cache::Cached,
};
use crate::{
    api,
    api::{Blueprint, Management, Opaque, PodMetadata, Sandbox, SandboxTemplate, Strings, keys},
    k8s::{Meta, Typed},
};

/// On a Sandbox: the pod metadata last propagated to it, so that an edit made to the Sandbox itself is not undone.
pub(super) const INHERITED: &str = "k3d-gpu.io/inherited-pod-metadata";

pub(super) fn blueprint_of(template: &SandboxTemplate) -> Blueprint {
    let mut blueprint = template.spec.blueprint.clone();
    let mut spec = blueprint.pod_template.spec.value();
    if spec["automountServiceAccountToken"].is_null() {
        json_patch::merge(&mut spec, &json!({"automountServiceAccountToken": false}));
    }
    // The default policy shuts out the cluster's own DNS.
    let default_policy =
        template.spec.network_policy_management == Management::Managed && template.spec.network_policy.is_none();
    if default_policy && spec["dnsPolicy"].is_null() {
        json_patch::merge(
            &mut spec,
            &json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": ["8.8.8.8", "1.1.1.1"]}}),
        );
    }
    Arc::make_mut(&mut blueprint.pod_template).spec = Opaque::new(&spec);
    blueprint
}

/// A template as it is now, to compare a pool's members with.
pub(super) struct Revision {
    template: String,
    blueprint: Blueprint,
    /// Costly, and needed only where a member differs.
    hash: OnceCell<String>,
}

impl Revision {
    pub(super) fn of(template: &SandboxTemplate) -> Self {
        Self { template: template.key().name, blueprint: blueprint_of(template), hash: OnceCell::new() }
    }

    fn hash(&self) -> &str {
        self.hash.get_or_init(|| keys::hash(&json!(self.blueprint).to_string()))
    }

    /// Pod metadata alone does not make a Sandbox stale, and nor does what admission made of one from this very revision.
    pub(super) fn has_outdated(&self, sandbox: &Sandbox) -> bool {
        sandbox.metadata.annotation(keys::TEMPLATE_REF) != Some(&self.template)
            || (differs(&sandbox.spec.blueprint, &self.blueprint)
                && sandbox.metadata.label(keys::TEMPLATE_HASH) != Some(self.hash()))
    }
}

fn differs(has: &Blueprint, wanted: &Blueprint) -> bool {
    // Upstream's controller writes empty fields, such as `resources: {}`, that the template leaves out.
    let same = |has: Value, wanted: Value| without_empties(has) == without_empties(wanted);
    has.service != wanted.service
        || (has.pod_template.spec != wanted.pod_template.spec
            && !same(json!(has.pod_template.spec), json!(wanted.pod_template.spec)))
        || (has.volume_claim_templates != wanted.volume_claim_templates
            && !same(json!(has.volume_claim_templates), json!(wanted.volume_claim_templates)))
}

fn without_empties(value: Value) -> Value {
    let empty = |field: &Value| *field == json!({}) || *field == json!([]);
    match value {
        Value::Array(list) => list.into_iter().map(without_empties).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, field)| (key, without_empties(field)))
            .filter(|(_, field)| !empty(field))
            .collect(),
        scalar => scalar,
    }
}

/// The patch that passes a change of a template's or claim's pod metadata on to a Sandbox.
pub(super) fn propagate_to_sandbox(sandbox: &Sandbox, wanted: &PodMetadata) -> Option<Action> {
    let has = &sandbox.spec.blueprint.pod_template.metadata;
    let record = sandbox.metadata.annotation(INHERITED).and_then(|record| serde_json::from_str(record).ok());
    let last = record.unwrap_or_else(|| unreserved(has));
    let wanted = unreserved(wanted);
    (last != wanted).then(|| {
        let spec = json!({"podTemplate": {"metadata": metadata_patch(&last, &wanted)}});
        Action::patch(sandbox, json!({"metadata": {"annotations": {INHERITED: record_of(&wanted)}}, "spec": spec}))
    })
}

pub(super) fn record_of(metadata: &PodMetadata) -> String {
    json!(unreserved(metadata)).to_string()
}

fn unreserved(metadata: &PodMetadata) -> PodMetadata {
    let keep = |map: &Strings| map.clone().into_iter().filter(|(key, _)| !is_reserved(key)).collect();
    PodMetadata { labels: keep(&metadata.labels), annotations: keep(&metadata.annotations) }
}

fn is_reserved(key: &str) -> bool {
    key.starts_with("agents.x-k8s.io/")
        || key.starts_with("extensions.agents.x-k8s.io/")
        || key == "opentelemetry.io/trace-context"
}

/// What the pod should carry, given what it carries now. Other writers' keys stay.
pub(super) fn wanted_on_pod(sandbox: &Sandbox, mut pod: PodMetadata) -> PodMetadata {
    let template = &sandbox.spec.blueprint.pod_template.metadata;
    let [old_labels, old_annotations] =
        [keys::PROPAGATED_LABELS, keys::PROPAGATED_ANNOTATIONS].map(|record| pod.annotations.remove(record));
    let labels = copy_keys(&mut pod.labels, &template.labels, old_labels);
    let annotations = copy_keys(&mut pod.annotations, &template.annotations, old_annotations);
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
fn copy_keys(onto: &mut Strings, from: &Strings, old_record: Option<String>) -> String {
    for key in old_record.unwrap_or_default().split(',') {
        onto.remove(key);
    }
    let copied = from.iter().filter(|(key, _)| !is_reserved(key));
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
pub(super) fn metadata_patch(old: &PodMetadata, new: &PodMetadata) -> serde_json::Value {
    let both = |marks: &PodMetadata| serde_json::json!({"labels": marks.labels, "annotations": marks.annotations});
    difference(&both(old), &both(new))
}
