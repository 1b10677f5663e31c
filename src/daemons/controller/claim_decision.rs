//! What to do so that a claim has a Sandbox with the right metadata. Pure.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    action::{Action, owner_reference},
    blueprint,
    blueprint::INHERITED,
    cache::Cached,
    pod_metadata,
    trouble::Trouble,
};
use crate::{
    api,
    api::{Sandbox, SandboxClaim, SandboxTemplate, keys},
    k8s::{Meta, created_at},
};

/// How long a claim waits for a warm pod to get a node before it starts cold.
const PATIENCE: SignedDuration = SignedDuration::from_secs(2);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// What there is for a claim.
pub(super) enum Supply<'a> {
    /// It has its Sandbox. The template may be gone.
    Own(&'a Sandbox, Option<&'a SandboxTemplate>),
    Warm(&'a Sandbox, &'a SandboxTemplate),
    /// The pool has members, but none has a node yet.
    Soon(&'a SandboxTemplate),
    Nothing(&'a SandboxTemplate),
}

#[derive(Debug)]
pub(super) enum Next {
    Rest,
    Wait(Duration),
    HandDown(Action),
    Adopt(Action),
    StartCold(Action),
}

/// A warm Sandbox is running already, so it cannot get variables or volumes.
pub(super) fn can_start_warm(claim: &SandboxClaim) -> bool {
    claim.spec.env.is_empty() && claim.spec.volume_claim_templates.is_empty()
}

pub(super) fn decide(claim: &SandboxClaim, supply: &Supply, now: Timestamp) -> Result<Next, Trouble> {
    let is_young = created_at(&claim.metadata).is_some_and(|born| now.duration_since(born) < PATIENCE);
    match *supply {
        Supply::Own(_, None) => Ok(Next::Rest),
        Supply::Own(sandbox, Some(template)) => {
            let wanted = blueprint::claimed_metadata(template, claim)?;
            Ok(blueprint::hand_down(sandbox, &wanted).map_or(Next::Rest, Next::HandDown))
        }
        Supply::Warm(sandbox, template) => adopt(claim, sandbox, template).map(Next::Adopt),
        Supply::Soon(_) if is_young => Ok(Next::Wait(LOOK_AGAIN_AFTER)),
        Supply::Soon(template) | Supply::Nothing(template) => start_cold(claim, template).map(Next::StartCold),
    }
}

fn claimed_labels(claim: &SandboxClaim) -> Value {
    json!({keys::CLAIM_UID: claim.metadata.uid, keys::CREATED_BY: claim.metadata.label(keys::CREATED_BY)})
}

fn adopt(claim: &SandboxClaim, sandbox: &Sandbox, template: &SandboxTemplate) -> Result<Action, Trouble> {
    let metadata = blueprint::claimed_metadata(template, claim)?;
    let mut labels = claimed_labels(claim);
    for key in [keys::WARM_POOL, keys::TEMPLATE_HASH, keys::POD_TEMPLATE_HASH] {
        labels[key] = Value::Null;
    }
    let annotations = json!({INHERITED: blueprint::record_of(&metadata)});
    let mut patch = json!({
        "metadata": {"ownerReferences": [owner_reference(claim)], "labels": labels, "annotations": annotations},
        "spec": {"podTemplate": {"metadata": pod_metadata::patch(&sandbox.spec.blueprint.pod_template.metadata, &metadata)}},
    });
    // Tracking fields is a fifth of this write's time. One empty entry clears them, so never where another has some.
    if sandbox.metadata.managed_fields.as_ref().is_none_or(Vec::is_empty) {
        patch["metadata"]["managedFields"] = json!([{}]);
    }
    Ok(Action::patch(sandbox, patch))
}

fn start_cold(claim: &SandboxClaim, template: &SandboxTemplate) -> Result<Action, Trouble> {
    let blueprint = blueprint::claimed(template, claim)?;
    let name = claim.key().name;
    let template = template.key().name;
    let mut labels = json!({keys::LAUNCH_TYPE: "cold", keys::TEMPLATE_REF_HASH: keys::hash(&template)});
    json_patch::merge(&mut labels, &claimed_labels(claim));
    let record = blueprint::record_of(&blueprint.pod_template.metadata);
    let annotations = json!({keys::TEMPLATE_REF: template, keys::POD_NAME: name, INHERITED: record});
    let body = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": blueprint});
    Ok(Action::create(claim, &api::SANDBOX, &name, body))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemons::controller::samples::*;

    fn next(claim: &SandboxClaim, supply: &Supply) -> String {
        match decide(claim, supply, NOW) {
            Ok(Next::Rest) => "rest".into(),
            Ok(Next::Wait(_)) => "wait".into(),
            Ok(Next::HandDown(write)) => format!("hand down: {}", told([&write])),
            Ok(Next::Adopt(write)) => format!("adopt: {}", told([&write])),
            Ok(Next::StartCold(write)) => format!("cold: {}", told([&write])),
            Err(trouble) => trouble.cause.reason(),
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
        for (change, supply, expected) in [
            (same(), Supply::Own(warm, Some(plain)), "rest"),
            (labelled(), Supply::Own(warm, Some(plain)), "hand down: Patch Sandbox warm"),
            (labelled(), Supply::Own(warm, None), "rest"),
            (same(), Supply::Warm(warm, plain), "adopt: Patch Sandbox warm"),
            (labelled(), Supply::Warm(warm, strict), "ReconcilerError"),
            (born(1), Supply::Soon(plain), "wait"),
            (born(2), Supply::Soon(plain), "cold: Create Sandbox claim"),
            (born(0), Supply::Nothing(plain), "cold: Create Sandbox claim"),
            (variable(), Supply::Nothing(open), "cold: Create Sandbox claim"),
            (variable(), Supply::Nothing(plain), "EnvVarsInjectionRejected"),
            (volume(), Supply::Nothing(plain), "VolumeClaimTemplatesError"),
        ] {
            assert_eq!(next(&claim(std::slice::from_ref(&change)), &supply), expected, "{change}");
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
