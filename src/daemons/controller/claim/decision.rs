//! What to do so that a claim has a Sandbox, with the metadata, environment variables and volumes that it adds. Pure.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    api,
    api::{Blueprint, ClaimVariable, Injection, Opaque, PodMetadata, Sandbox, SandboxClaim, SandboxTemplate, keys},
    daemons::controller::{
        action::{Action, owner_reference},
        cache::Cached,
        conditions::{Failure, Reason},
        pod_template,
        pod_template::INHERITED,
    },
    k8s::{
        Meta, Typed, created_at, items,
        names::{is_label_key, is_label_value},
    },
};

/// How long a claim waits for a warm pod to get a node before it starts cold.
const WAIT_FOR_A_NODE: SignedDuration = SignedDuration::from_secs(2);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// What there is for a claim.
pub(super) enum Available<'a> {
    /// It has its Sandbox. The template may be gone.
    Own(&'a Sandbox, Option<&'a SandboxTemplate>),
    Warm(&'a Sandbox, &'a SandboxTemplate),
    /// The pool has members, but none has a node yet.
    Soon(&'a SandboxTemplate),
    Nothing(&'a SandboxTemplate),
}

#[derive(Debug)]
pub(super) enum Next {
    Done,
    Wait(Duration),
    Propagate(Action),
    Adopt(Action),
    StartCold(Action),
}

/// A warm Sandbox is running already, so it cannot get variables or volumes.
pub(super) fn can_start_warm(claim: &SandboxClaim) -> bool {
    claim.spec.env.is_empty() && claim.spec.volume_claim_templates.is_empty()
}

pub(super) fn decide(claim: &SandboxClaim, available: &Available, now: Timestamp) -> Result<Next, Failure> {
    let is_young = created_at(&claim.metadata).is_some_and(|created| now.duration_since(created) < WAIT_FOR_A_NODE);
    match *available {
        Available::Own(_, None) => Ok(Next::Done),
        Available::Own(sandbox, Some(template)) => {
            let wanted = claimed_metadata(template, claim)?;
            Ok(pod_template::propagate_to_sandbox(sandbox, &wanted).map_or(Next::Done, Next::Propagate))
        }
        Available::Warm(sandbox, template) => adopt(claim, sandbox, template).map(Next::Adopt),
        Available::Soon(_) if is_young => Ok(Next::Wait(LOOK_AGAIN_AFTER)),
        Available::Soon(template) | Available::Nothing(template) => start_cold(claim, template).map(Next::StartCold),
    }
}

fn claimed_labels(claim: &SandboxClaim) -> Value {
    json!({keys::CLAIM_UID: claim.metadata.uid, keys::CREATED_BY: claim.metadata.label(keys::CREATED_BY)})
}

/// A patch, since a replace would drop the fields that this controller does not know, and is hardly quicker.
fn adopt(claim: &SandboxClaim, sandbox: &Sandbox, template: &SandboxTemplate) -> Result<Action, Failure> {
    let metadata = claimed_metadata(template, claim)?;
    let mut labels = claimed_labels(claim);
    for key in [keys::WARM_POOL, keys::TEMPLATE_HASH, keys::POD_TEMPLATE_HASH] {
        labels[key] = Value::Null;
    }
    let annotations = json!({INHERITED: pod_template::record_of(&metadata)});
    let mut patch = json!({
        "metadata": {"ownerReferences": [owner_reference(claim)], "labels": labels, "annotations": annotations},
        "spec": {"podTemplate": {"metadata": pod_template::metadata_patch(&sandbox.spec.blueprint.pod_template.metadata, &metadata)}},
    });
    // Tracking fields is a fifth of this write's time. One empty entry clears them, so never where another has some.
    if sandbox.metadata.managed_fields.as_ref().is_none_or(Vec::is_empty) {
        patch["metadata"]["managedFields"] = json!([{}]);
    }
    Ok(Action::patch(sandbox, patch))
}

fn start_cold(claim: &SandboxClaim, template: &SandboxTemplate) -> Result<Action, Failure> {
    let blueprint = cold_blueprint(template, claim)?;
    let name = claim.key().name;
    let template = template.key().name;
    let mut labels = json!({keys::LAUNCH_TYPE: "cold", keys::TEMPLATE_REF_HASH: keys::hash(&template)});
    json_patch::merge(&mut labels, &claimed_labels(claim));
    let record = pod_template::record_of(&blueprint.pod_template.metadata);
    let annotations = json!({keys::TEMPLATE_REF: template, keys::POD_NAME: name, INHERITED: record});
    let body = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": blueprint});
    Ok(Action::create(claim, &api::SANDBOX, &name, body))
}

fn is_in_domain(key: &str, domain: &str) -> bool {
    key.split_once('/').is_some_and(|(prefix, _)| {
        prefix.to_lowercase().strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    })
}

/// `domains` is the text of the file that lists the label domains open to claims.
pub(super) fn validate_metadata(extra: &PodMetadata, domains: &str) -> Result<(), Failure> {
    let mut domains: Vec<_> = domains.split([',', '\n']).map(str::trim).filter(|domain| !domain.is_empty()).collect();
    if domains.is_empty() {
        domains.push("sandbox.users.io");
    }
    let invalid = |message| Err(Failure { reason: Reason::InvalidMetadata, message });
    for (key, value) in &extra.labels {
        if !is_label_key(key) || !is_label_value(value) {
            return invalid(format!("{key}={value} is not a valid label"));
        } else if !domains.iter().any(|domain| is_in_domain(key, domain)) {
            return invalid(format!("label {key} is not in an allowed domain: {}", domains.join(", ")));
        }
    }
    let restricted =
        |key: &str| ["kubernetes.io", "k8s.io", "agents.x-k8s.io"].iter().any(|domain| is_in_domain(key, domain));
    match extra.annotations.keys().find(|key| !is_label_key(key) || (restricted(key) && *key != keys::SAFE_TO_EVICT)) {
        Some(key) => invalid(format!("annotation {key} is not valid, or is in a restricted domain")),
        None => Ok(()),
    }
}

fn claimed_metadata(template: &SandboxTemplate, claim: &SandboxClaim) -> Result<PodMetadata, Failure> {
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
pub(super) fn cold_blueprint(template: &SandboxTemplate, claim: &SandboxClaim) -> Result<Blueprint, Failure> {
    let mut blueprint = pod_template::blueprint_of(template);
    Arc::make_mut(&mut blueprint.pod_template).metadata = claimed_metadata(template, claim)?;
    let mut spec = blueprint.pod_template.spec.value();
    for variable in &claim.spec.env {
        inject_variable(&mut spec, variable, template.spec.env_vars_injection_policy).map_err(|why| Failure {
            reason: Reason::EnvVarsInjectionRejected,
            message: format!("variable {}: {why}", variable.name),
        })?;
    }
    Arc::make_mut(&mut blueprint.pod_template).spec = Opaque::new(&spec);
    add_volumes(&mut blueprint, claim, template.spec.volume_claim_templates_policy)
        .map_err(|message| Failure { reason: Reason::VolumeClaimTemplatesError, message })?;
    Ok(blueprint)
}

fn inject_variable(spec: &mut Value, variable: &ClaimVariable, policy: Injection) -> Result<(), &'static str> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemons::controller::fixtures::*;

    fn next(claim: &SandboxClaim, available: &Available) -> String {
        match decide(claim, available, NOW) {
            Ok(Next::Done) => "done".into(),
            Ok(Next::Wait(_)) => "wait".into(),
            Ok(Next::Propagate(write)) => format!("propagate: {}", summary([&write])),
            Ok(Next::Adopt(write)) => format!("adopt: {}", summary([&write])),
            Ok(Next::StartCold(write)) => format!("cold: {}", summary([&write])),
            Err(failure) => failure.reason.name(),
        }
    }

    #[test]
    fn what_a_claim_gets() {
        let plain = &template(same());
        let open = &template(spec(json!({"envVarsInjectionPolicy": "Allowed"})));
        let strict = &template(spec(json!({"podTemplate": {"metadata": {"labels": {"sandbox.users.io/a": "c"}}}})));
        let warm = &sandbox("warm", &[]);
        let labelled = || spec(json!({"additionalPodMetadata": {"labels": {"sandbox.users.io/a": "b"}}}));
        let variable = || spec(json!({"env": [{"name": "A", "value": "b"}]}));
        let volume = || spec(json!({"volumeClaimTemplates": [{"metadata": {"name": "v"}, "spec": {}}]}));
        for (change, available, expected) in [
            (same(), Available::Own(warm, Some(plain)), "done"),
            (labelled(), Available::Own(warm, Some(plain)), "propagate: Patch Sandbox warm"),
            (labelled(), Available::Own(warm, None), "done"),
            (same(), Available::Warm(warm, plain), "adopt: Patch Sandbox warm"),
            (labelled(), Available::Warm(warm, strict), "ReconcilerError"),
            (created(1), Available::Soon(plain), "wait"),
            (created(2), Available::Soon(plain), "cold: Create Sandbox claim"),
            (created(0), Available::Nothing(plain), "cold: Create Sandbox claim"),
            (variable(), Available::Nothing(open), "cold: Create Sandbox claim"),
            (variable(), Available::Nothing(plain), "EnvVarsInjectionRejected"),
            (volume(), Available::Nothing(plain), "VolumeClaimTemplatesError"),
        ] {
            assert_eq!(next(&claim(std::slice::from_ref(&change)), &available), expected, "{change}");
        }
        assert!(can_start_warm(&claim(&[labelled()])));
        assert!(!can_start_warm(&claim(&[variable()])));
        assert!(!can_start_warm(&claim(&[volume()])));
    }

    #[test]
    fn an_adoption_takes_only_the_version_seen_and_leaves_the_pool() {
        let write = adopt(&claim(&[]), &sandbox("warm", &[owned_by("pool")]), &template(same())).unwrap();
        let metadata = &write.body["metadata"];
        assert_eq!(metadata["resourceVersion"], "7");
        assert_eq!(metadata["ownerReferences"].as_array().unwrap().len(), 1);
        assert_eq!(metadata["ownerReferences"][0]["uid"], "claim-uid");
        assert_eq!(metadata["labels"][keys::CLAIM_UID], "claim-uid");
        assert_eq!(metadata["labels"].get(keys::WARM_POOL), Some(&Value::Null));
    }
}
