//! Gives each SandboxClaim one Sandbox, warm if it can, and mirrors its state.

use std::{rc::Rc, time::Duration};

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    action::{Action, Decision, Verb, owner_reference, until},
    blueprint::{self, INHERITED, Pattern},
    cache::{Cached, Key},
    conditions::{self, Conditions, FINISHED, READY, find, is_true},
    context::{Context, code},
    handover::Offer,
    pod_metadata,
    queue::Again,
    sandbox_status::Trouble,
};
use crate::{
    api::{
        self, ClaimShutdownPolicy, ClaimStatus, ClaimedSandbox, Condition, Sandbox, SandboxClaim, SandboxTemplate,
        SandboxWarmPool, Strategy, Truth, keys,
    },
    object::Meta,
};

const EXPIRED: &str = "ClaimExpired";
/// How long a claim waits for a warm pod's address before it starts cold.
const PATIENCE: SignedDuration = SignedDuration::from_secs(2);

pub async fn reconcile(context: &Context, key: Key) -> Result<Again> {
    let Some(claim) = context.caches.claims.get(&key).filter(|claim| !claim.metadata.terminating()) else {
        return Ok(None);
    };
    let expiry = expiry(&claim);
    if expiry.is_some_and(|time| time <= Timestamp::now()) {
        return context.carry_out(expire(&claim, &owned(context, &claim), Timestamp::now()).into()).await;
    }
    let trouble = match provide(context, &claim).await {
        Ok(None) => None,
        Ok(again) => return Ok(again),
        Err(trouble) => Some(trouble),
    };
    let claim = context.caches.claims.get(&key).filter(|now| now.metadata.uid == claim.metadata.uid).unwrap_or(claim);
    let sandboxes = owned(context, &claim);
    let status = status(&claim, sandboxes.first().map(|it| &**it), trouble.as_ref(), Timestamp::now());
    let mut actions = Vec::from_iter(Action::status(&*claim, claim.status.as_ref(), &status));
    let note = note(context, &claim, sandboxes.first().map(|it| &**it)).filter(|_| !actions.is_empty());
    // An adoption whose answer was lost can leave a second one, which nobody was told of.
    actions.extend(sandboxes.iter().skip(1).map(|surplus| Action::delete(&**surplus)));
    context.carry_out(Decision::from(actions)).await?;
    note.into_iter().for_each(|note| context.later(note));
    if is_true(find(&status.conditions, READY)) {
        context.metrics.claim_ready(&claim, sandboxes.first().map(|it| &**it));
    }
    match trouble {
        Some(Trouble { reason: "ReconcilerError" | "AdoptionConflict" | "SandboxCreatePending", message }) => {
            Err(anyhow!(message))
        }
        _ => Ok(expiry.map(|time| until(time, Timestamp::now()).unwrap_or_default())),
    }
}

fn conditions_of(claim: &SandboxClaim) -> &[Condition] {
    claim.status.as_ref().map_or(&[], |status| &status.conditions)
}

/// The claim's Sandboxes, with the one that its status names first.
fn owned(context: &Context, claim: &SandboxClaim) -> Vec<Rc<Sandbox>> {
    let announced = claim.status.as_ref().and_then(|status| status.sandbox.as_ref()?.name.as_ref());
    let mut sandboxes = context.caches.sandboxes.group(&claim.key(), claim.metadata.uid());
    sandboxes.retain(|sandbox| !sandbox.metadata.terminating());
    sandboxes.sort_by_key(|sandbox| sandbox.metadata.name.as_ref() != announced);
    sandboxes
}

/// Sees to it that the claim has a Sandbox with the right metadata, or says when to try again.
async fn provide(context: &Context, claim: &SandboxClaim) -> Result<Again, Trouble> {
    let (key, extra) = (claim.key(), &claim.spec.additional_pod_metadata);
    let domains =
        (!extra.labels.is_empty()).then(|| std::fs::read_to_string(&context.settings.label_domains_file).ok());
    blueprint::check_metadata(extra, &domains.flatten().unwrap_or_default())?;
    let recorded =
        claim.metadata.annotation(keys::SANDBOX_NAME).filter(|name| !name.is_empty()).map(|name| key.sibling(name));
    if let Some(recorded) = recorded.as_ref().filter(|_| owned(context, claim).is_empty())
        && let Some(sandbox) = context.fetch::<Sandbox>(recorded).await?
    {
        context.caches.sandboxes.learn(context, Rc::unwrap_or_clone(sandbox));
    }
    if let Some(sandbox) = owned(context, claim).first() {
        let template = sandbox.metadata.annotation(keys::TEMPLATE_REF);
        if let Some(template) = template.and_then(|name| context.caches.templates.get(&key.sibling(name)))
            && let Some(patch) = blueprint::hand_down(sandbox, &blueprint::claimed_metadata(&template, claim)?)
        {
            match context.perform(&patch).await {
                Err(error) if code(&error) == Some(409) => return Ok(Some(Duration::from_millis(20))),
                outcome => outcome?,
            }
        }
        return Ok(None);
    }

    let (pool, template) = source(context, claim).await?;
    let recreate = pool.spec.update_strategy.kind == Strategy::Recreate;
    let current = recreate.then(|| Pattern::of(&template));
    let fits = |sandbox: &Sandbox| {
        sandbox.metadata.controller() == Some(pool.metadata.uid())
            && current.as_ref().is_none_or(|current| !current.has_outdated(sandbox))
    };
    let plain = claim.spec.env.is_empty() && claim.spec.volume_claim_templates.is_empty();
    let offer =
        plain.then(|| context.handover.offer(&context.caches, (&pool.key(), pool.metadata.uid()), recorded, fits));
    let young = claim
        .metadata
        .creation_timestamp
        .as_ref()
        .is_some_and(|born| Timestamp::now().duration_since(born.0) < PATIENCE);
    let (write, sandbox, event, lost) = match &offer {
        Some(Offer::Warm(hold)) => {
            (adopt(claim, &hold.sandbox, &template)?, Some(&*hold.sandbox), "SandboxAdopted", "AdoptionConflict")
        }
        Some(Offer::Soon) if young => return Ok(Some(Duration::from_millis(100))),
        _ => (start_cold(claim, &template)?, None, "SandboxProvisioned", "SandboxCreatePending"),
    };
    match context.perform(&write).await {
        Err(error) if matches!(code(&error), Some(404 | 409)) => Err(Trouble { reason: lost, ..error.into() }),
        Err(error) => Err(Trouble { reason: "ReconcilerError", ..error.into() }),
        Ok(()) => {
            context.metrics.claim_served(claim, &template, sandbox.is_some());
            if context.settings.claim_events {
                context.later(Action::event(claim, "Normal", event, write.id.to_string(), Timestamp::now()));
            }
            Ok(None)
        }
    }
}

/// The pool and template. The cache is enough only where an older Sandbox may be handed out anyway, and never to say
/// that one is missing: clients give up on that at once.
async fn source(
    context: &Context,
    claim: &SandboxClaim,
) -> Result<(Rc<SandboxWarmPool>, Rc<SandboxTemplate>), Trouble> {
    let key = claim.key().sibling(&claim.spec.warm_pool_ref.name);
    let template_of = |pool: &SandboxWarmPool| key.sibling(&pool.spec.sandbox_template_ref.name);
    let cached = context.caches.pools.get(&key);
    if let Some(pool) =
        cached.clone().filter(|pool| pool.spec.update_strategy.kind == Strategy::OnReplenish && pool.spec.replicas > 0)
        && let Some(template) = context.caches.templates.get(&template_of(&pool))
        && blueprint::claimed(&template, claim).is_ok()
    {
        return Ok((pool, template));
    }
    let missing = |reason, id| Trouble { reason, message: format!("{id} does not exist") };
    let guess = cached.map(|pool| template_of(&pool));
    let (pool, guessed) = tokio::join!(
        context.fetch(&key),
        futures::future::OptionFuture::from(guess.as_ref().map(|it| context.fetch(it)))
    );
    let pool = pool?.ok_or_else(|| missing("WarmPoolNotFound", key.id(&api::POOL)))?;
    let template = match guessed.filter(|_| guess == Some(template_of(&pool))) {
        Some(template) => template?,
        None => context.fetch(&template_of(&pool)).await?,
    };
    let template = template.ok_or_else(|| missing("TemplateNotFound", template_of(&pool).id(&api::TEMPLATE)))?;
    Ok((pool, template))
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
    let patch = json!({
        "metadata": {"ownerReferences": [owner_reference(claim)], "labels": labels, "annotations": annotations},
        "spec": {"podTemplate": {"metadata": pod_metadata::patch(&sandbox.spec.blueprint.pod_template.metadata, &metadata)}},
    });
    Ok(Action::patch(sandbox, patch))
}

fn start_cold(claim: &SandboxClaim, template: &SandboxTemplate) -> Result<Action, Trouble> {
    let blueprint = blueprint::claimed(template, claim)?;
    let (name, template) = (claim.key().name, template.key().name);
    let mut labels = json!({keys::LAUNCH_TYPE: "cold", keys::TEMPLATE_REF_HASH: keys::hash(&template)});
    json_patch::merge(&mut labels, &claimed_labels(claim));
    let record = blueprint::record_of(&blueprint.pod_template.metadata);
    let annotations = json!({keys::TEMPLATE_REF: template, keys::POD_NAME: name, INHERITED: record});
    let body = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": blueprint});
    Ok(Action::create(claim, &api::SANDBOX, &name, body))
}

/// The claim's own annotations. Nothing waits on them: a Sandbox is found by its owner reference, also after a crash.
fn note(context: &Context, claim: &SandboxClaim, sandbox: Option<&Sandbox>) -> Option<Action> {
    let now = format!("{:.9}", Timestamp::now());
    let ready = sandbox.is_some_and(|sandbox| is_true(conditions::of_sandbox(sandbox, READY)));
    let mut notes = api::Strings::new();
    for (key, due) in [(keys::FIRST_OBSERVED, true), (keys::FIRST_READY, ready)] {
        if due && context.settings.claim_annotations && claim.metadata.annotation(key).is_none() {
            notes.insert(key.into(), now.clone());
        }
    }
    let warm = sandbox.map(|sandbox| sandbox.key().name).filter(|name| *name != claim.key().name);
    let unrecorded = warm.filter(|name| claim.metadata.annotation(keys::SANDBOX_NAME) != Some(name));
    notes.extend(unrecorded.map(|name| (keys::SANDBOX_NAME.into(), name)));
    (!notes.is_empty()).then(|| Action::amend(claim, Verb::Patch, json!({"metadata": {"annotations": notes}})))
}

fn status(claim: &SandboxClaim, sandbox: Option<&Sandbox>, trouble: Option<&Trouble>, now: Timestamp) -> ClaimStatus {
    let build = Conditions { old: conditions_of(claim), generation: claim.metadata.generation, now };
    let of_sandbox = |name| conditions::of_sandbox(sandbox?, name);
    let ready = match (trouble, of_sandbox(READY)) {
        (Some(trouble), _) => build.make(READY, Truth::False, trouble.reason, &trouble.message),
        (None, Some(ready)) => build.make(READY, ready.status, &ready.reason, &ready.message),
        (None, None) if sandbox.is_some() => build.make(READY, Truth::False, "SandboxNotReady", "Sandbox is not ready"),
        (None, None) => build.make(READY, Truth::False, "SandboxMissing", "Sandbox does not exist"),
    };
    let finished =
        of_sandbox(FINISHED).map(|finished| Condition { observed_generation: build.generation, ..finished.clone() });
    let sandbox = sandbox.map(|sandbox| {
        let status = sandbox.status.clone().unwrap_or_default();
        ClaimedSandbox {
            name: sandbox.metadata.name.clone(),
            pod_ips: status.pod_ips,
            service_fqdn: status.service_fqdn,
        }
    });
    ClaimStatus { conditions: [ready].into_iter().chain(finished).collect(), sandbox }
}

fn expiry(claim: &SandboxClaim) -> Option<Timestamp> {
    let lifecycle = claim.spec.lifecycle.as_ref()?;
    let finished = find(conditions_of(claim), FINISHED).and_then(|finished| finished.last_transition_time.timestamp());
    let after_finish = finished.zip(lifecycle.ttl_seconds_after_finished);
    let after_finish =
        after_finish.and_then(|(time, ttl)| time.checked_add(SignedDuration::from_secs(ttl.into())).ok());
    lifecycle.shutdown_time.as_ref().and_then(api::Time::timestamp).into_iter().chain(after_finish).min()
}

fn expire(claim: &SandboxClaim, sandboxes: &[Rc<Sandbox>], now: Timestamp) -> Vec<Action> {
    let old = conditions_of(claim);
    // Watchers must see why before anything goes.
    if find(old, READY).is_none_or(|ready| ready.reason != EXPIRED) {
        let mut status =
            status(claim, None, Some(&Trouble { reason: EXPIRED, message: "Claim has expired".into() }), now);
        status.conditions.extend(find(old, FINISHED).cloned());
        let event = Action::event(claim, "Normal", EXPIRED, "Claim has expired".into(), now);
        return Action::status(claim, None, &status).into_iter().chain([event]).collect();
    }
    let mut delete = Action::delete(claim);
    match claim.spec.lifecycle.as_ref().map(|lifecycle| lifecycle.shutdown_policy).unwrap_or_default() {
        ClaimShutdownPolicy::Retain => return sandboxes.iter().map(|sandbox| Action::delete(&**sandbox)).collect(),
        ClaimShutdownPolicy::DeleteForeground => delete.body["propagationPolicy"] = "Foreground".into(),
        ClaimShutdownPolicy::Delete => {}
    }
    vec![delete]
}
