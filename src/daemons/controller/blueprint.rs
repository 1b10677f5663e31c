//! From a template, and what a claim adds, to a Sandbox's blueprint.

use std::{cell::OnceCell, collections::HashSet, sync::Arc};

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    action::Action,
    cache::Cached,
    pod_metadata,
    pod_metadata::reserved,
    trouble::{Cause, Trouble},
};
use crate::{
    api::{
        Blueprint, ClaimVariable, Injection, Management, Opaque, PodMetadata, Sandbox, SandboxClaim, SandboxTemplate,
        Strings, keys,
    },
    k8s::{
        Meta, Typed, items,
        names::{is_label_key, is_label_value},
    },
};

/// On a Sandbox: the pod metadata last handed down to it, so that an edit made to the Sandbox itself is not undone.
pub(super) const INHERITED: &str = "k3d-gpu.io/inherited-pod-metadata";

pub(super) fn of(template: &SandboxTemplate) -> Blueprint {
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

/// What a pool's members are made from.
pub(super) struct Pattern {
    template: String,
    blueprint: Blueprint,
    /// Costly, and needed only where a member differs.
    hash: OnceCell<String>,
}

impl Pattern {
    pub(super) fn of(template: &SandboxTemplate) -> Self {
        Self { template: template.key().name, blueprint: of(template), hash: OnceCell::new() }
    }

    fn hash(&self) -> &str {
        self.hash.get_or_init(|| keys::hash(&json!(self.blueprint).to_string()))
    }

    /// Pod metadata alone does not make a Sandbox stale, and nor does what admission made of one from this very pattern.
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
pub(super) fn hand_down(sandbox: &Sandbox, wanted: &PodMetadata) -> Option<Action> {
    let has = &sandbox.spec.blueprint.pod_template.metadata;
    let record = sandbox.metadata.annotation(INHERITED).and_then(|record| serde_json::from_str(record).ok());
    let last = record.unwrap_or_else(|| unreserved(has));
    let wanted = unreserved(wanted);
    (last != wanted).then(|| {
        let spec = json!({"podTemplate": {"metadata": pod_metadata::patch(&last, &wanted)}});
        Action::patch(sandbox, json!({"metadata": {"annotations": {INHERITED: record_of(&wanted)}}, "spec": spec}))
    })
}

pub(super) fn record_of(metadata: &PodMetadata) -> String {
    json!(unreserved(metadata)).to_string()
}

fn unreserved(metadata: &PodMetadata) -> PodMetadata {
    let keep = |map: &Strings| map.clone().into_iter().filter(|(key, _)| !reserved(key)).collect();
    PodMetadata { labels: keep(&metadata.labels), annotations: keep(&metadata.annotations) }
}

fn under(key: &str, domain: &str) -> bool {
    key.split_once('/').is_some_and(|(prefix, _)| {
        prefix.to_lowercase().strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    })
}

/// `domains` is the text of the file that lists the label domains open to claims.
pub(super) fn check_metadata(extra: &PodMetadata, domains: &str) -> Result<(), Trouble> {
    let mut domains: Vec<_> = domains.split([',', '\n']).map(str::trim).filter(|domain| !domain.is_empty()).collect();
    if domains.is_empty() {
        domains.push("sandbox.users.io");
    }
    let invalid = |message| Err(Trouble { cause: Cause::InvalidMetadata, message });
    for (key, value) in &extra.labels {
        if !is_label_key(key) || !is_label_value(value) {
            return invalid(format!("{key}={value} is not a valid label"));
        } else if !domains.iter().any(|domain| under(key, domain)) {
            return invalid(format!("label {key} is not in an allowed domain: {}", domains.join(", ")));
        }
    }
    let restricted = |key: &str| ["kubernetes.io", "k8s.io", "agents.x-k8s.io"].iter().any(|domain| under(key, domain));
    match extra.annotations.keys().find(|key| !is_label_key(key) || (restricted(key) && *key != keys::SAFE_TO_EVICT)) {
        Some(key) => invalid(format!("annotation {key} is not valid, or is in a restricted domain")),
        None => Ok(()),
    }
}

pub(super) fn claimed_metadata(template: &SandboxTemplate, claim: &SandboxClaim) -> Result<PodMetadata, Trouble> {
    let mut all = template.spec.blueprint.pod_template.metadata.clone();
    let extra = &claim.spec.additional_pod_metadata;
    for (all, extra) in [(&mut all.labels, &extra.labels), (&mut all.annotations, &extra.annotations)] {
        for (key, value) in extra {
            if all.insert(key.clone(), value.clone()).is_some_and(|templates| templates != *value) {
                return Err(anyhow::anyhow!("metadata conflict: the template sets {key} to another value").into());
            }
        }
    }
    all.labels.insert(keys::TEMPLATE_REF_HASH.into(), keys::hash(template.name()));
    Ok(all)
}

/// The blueprint for a cold start.
pub(super) fn claimed(template: &SandboxTemplate, claim: &SandboxClaim) -> Result<Blueprint, Trouble> {
    let mut blueprint = of(template);
    Arc::make_mut(&mut blueprint.pod_template).metadata = claimed_metadata(template, claim)?;
    let mut spec = blueprint.pod_template.spec.value();
    for variable in &claim.spec.env {
        inject(&mut spec, variable, template.spec.env_vars_injection_policy).map_err(|why| Trouble {
            cause: Cause::EnvVarsInjectionRejected,
            message: format!("variable {}: {why}", variable.name),
        })?;
    }
    Arc::make_mut(&mut blueprint.pod_template).spec = Opaque::new(&spec);
    add_volumes(&mut blueprint, claim, template.spec.volume_claim_templates_policy)
        .map_err(|message| Trouble { cause: Cause::VolumeClaimTemplatesError, message })?;
    Ok(blueprint)
}

fn inject(spec: &mut Value, variable: &ClaimVariable, policy: Injection) -> Result<(), &'static str> {
    let target = variable.container_name.as_deref().filter(|name| !name.is_empty());
    let (main, init): (Vec<_>, Vec<_>) = (spec.as_object_mut().into_iter().flatten())
        .filter(|(key, _)| ["containers", "initContainers"].contains(&key.as_str()))
        .partition(|(key, _)| *key == "containers");
    let mut containers = main.into_iter().chain(init).filter_map(|(_, list)| list.as_array_mut()).flatten();
    let container = containers.find(|it| target.is_none_or(|name| it["name"] == name)).ok_or("no such container")?;
    let mut env = items(&container["env"]).to_vec();
    let entry = json!({"name": variable.name, "value": variable.value});
    match (policy, env.iter_mut().find(|other| other["name"] == entry["name"])) {
        (Injection::Disallowed, _) => return Err("the template's envVarsInjectionPolicy is Disallowed"),
        (Injection::Allowed, Some(_)) => return Err("the template sets it, and its policy is not Overrides"),
        (Injection::Allowed, None) if !items(&container["envFrom"]).is_empty() => {
            return Err("it could override the container's envFrom, and the policy is not Overrides");
        }
        (_, Some(existing)) => *existing = entry,
        (_, None) => env.push(entry),
    }
    json_patch::merge(container, &json!({"env": env}));
    Ok(())
}

fn add_volumes(blueprint: &mut Blueprint, claim: &SandboxClaim, policy: Injection) -> Result<(), String> {
    let mut names = HashSet::new();
    for volume in &claim.spec.volume_claim_templates {
        let name = &volume.metadata.name;
        let volumes = &mut blueprint.volume_claim_templates;
        match (policy, volumes.iter_mut().find(|other| other.metadata.name == *name)) {
            (Injection::Disallowed, _) => return Err("volume claim templates are disallowed by the template".into()),
            _ if name.is_empty() => return Err("a volume claim template's name must not be empty".into()),
            _ if !names.insert(name) => return Err(format!("duplicate volume claim template name {name:?}")),
            (Injection::Allowed, Some(_)) => {
                return Err(format!("overriding volume claim template {name:?} is forbidden"));
            }
            (_, Some(existing)) => *existing = volume.clone(),
            (_, None) => volumes.push(volume.clone()),
        }
    }
    Ok(())
}
