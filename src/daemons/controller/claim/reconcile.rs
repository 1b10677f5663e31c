//! Gives each SandboxClaim one Sandbox, warm if it can, and mirrors its state. This file reads and writes; `decision.rs`
//! and `status.rs` decide.

use std::{fs, rc::Rc, time::Duration};

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};

use super::{
    adoption::Offer,
    decision,
    decision::{Available, Next},
    status,
    waitlist::Turn,
};
use crate::{
    api,
    api::{HasConditions, READY, Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, Strategy, keys},
    daemons::controller::{
        action::{Action, until},
        cache::{Cached, Key},
        conditions::{Failure, Reason, status_code},
        pod_template::Revision,
        queue::Requeue,
        shared::Shared,
        watch::enqueue,
    },
    id::Id,
    k8s::{Meta, Typed, created_at},
};

const AFTER_CONFLICT: Duration = Duration::from_millis(20);
/// The first on a waitlist is also woken by the pool's members and their pods.
const RECHECK_WAITING: Duration = Duration::from_secs(1);
/// A claim that waits for no longer than this, with room for its pod, is spared a write.
const SHORT_WAIT: SignedDuration = SignedDuration::from_secs(5);

struct PoolWithTemplate {
    pool: Rc<SandboxWarmPool>,
    template: Rc<SandboxTemplate>,
}

/// A claim that needs a warm Sandbox is served only when its turn has come.
pub(crate) async fn reconcile(shared: &Shared, key: Key) -> Result<Requeue> {
    let Some(claim) = shared.caches.claims.live(&key) else {
        leave_waitlist(shared, &key);
        return Ok(None);
    };
    if needs_warm_sandbox(shared, &claim) {
        let turn = shared.waitlists.turn_of(&claim, &shared.caches);
        if turn != Turn::Now {
            // It may grow for this claim.
            shared.queues.pools.push(claim.key().sibling(&claim.spec.warm_pool_ref.name));
            // A failure must not put off its next look, for all behind it would wait too.
            let _ = report_waiting(shared, &claim, turn).await;
            return Ok(Some(RECHECK_WAITING));
        }
    } else {
        leave_waitlist(shared, &key);
    }
    reconcile_now(shared, claim).await
}

fn leave_waitlist(shared: &Shared, claim: &Key) {
    if let Some(next) = shared.waitlists.leave(claim) {
        shared.queues.claims.push(next);
    }
}

/// One that has expired, or is to be refused, has nothing to wait for.
fn needs_warm_sandbox(shared: &Shared, claim: &SandboxClaim) -> bool {
    owned(shared, claim).is_empty()
        && decision::can_start_warm(claim)
        && status::expiry(claim).is_none_or(|time| time > Timestamp::now())
        && decision::validate_metadata(&claim.spec.additional_pod_metadata, &label_domains(shared, claim)).is_ok()
}

async fn report_waiting(shared: &Shared, claim: &SandboxClaim, turn: Turn) -> Result<()> {
    let is_new =
        created_at(&claim.metadata).is_some_and(|created| Timestamp::now().duration_since(created) < SHORT_WAIT);
    let in_line = format!("in line for pool {}", claim.spec.warm_pool_ref.name);
    let says_so = claim.condition(READY).is_some_and(|ready| ready.message.starts_with(&in_line));
    let message = match turn {
        Turn::Unschedulable(why) => format!("{in_line}, whose next pod has no room: {why}"),
        _ if says_so || (is_new && claim.condition(READY).is_none()) => return Ok(()),
        _ => in_line,
    };
    report(shared, claim, Some(&Failure { reason: Reason::SandboxCreatePending, message })).await
}

/// Expires the claim if it is due. Otherwise gives it a Sandbox, and then reports how that went.
async fn reconcile_now(shared: &Shared, claim: Rc<SandboxClaim>) -> Result<Requeue> {
    let key = claim.key();
    let expiry = status::expiry(&claim);
    if expiry.is_some_and(|time| time <= Timestamp::now()) {
        shared.perform_all(status::expire(&claim, &owned(shared, &claim), Timestamp::now())).await?;
        return Ok(None);
    }
    let failure = match provision(shared, &claim).await {
        // Nothing is said of the claim until then.
        Ok(Some(pause)) => return Ok(Some(pause)),
        outcome => outcome.err(),
    };
    // One whose write lost a race keeps its place.
    if !failure.as_ref().is_some_and(|failure| matches!(failure.reason, Reason::AdoptionConflict)) {
        leave_waitlist(shared, &key);
    }
    let latest = shared.caches.claims.get(&key).filter(|latest| latest.metadata.uid == claim.metadata.uid);
    report(shared, &latest.unwrap_or(claim), failure.as_ref()).await?;
    if let Some(failure) = failure.filter(|failure| failure.reason.is_transient()) {
        bail!(failure.message);
    }
    Ok(expiry.map(|time| until(time, Timestamp::now()).unwrap_or_default()))
}

async fn report(shared: &Shared, claim: &SandboxClaim, failure: Option<&Failure>) -> Result<()> {
    let sandboxes = owned(shared, claim);
    let update = status::decide(claim, &sandboxes, failure, shared.settings.claim_annotations, Timestamp::now());
    shared.perform_all(update.actions).await?;
    if let Some(timestamps) = update.timestamps {
        shared.defer(timestamps);
    }
    if update.is_ready {
        shared.metrics.claim_ready(claim, sandboxes.first().map(|sandbox| &**sandbox));
    }
    Ok(())
}

/// The claim's Sandboxes, with the one that its status names first.
fn owned(shared: &Shared, claim: &SandboxClaim) -> Vec<Rc<Sandbox>> {
    let mut sandboxes = shared.caches.sandboxes.group(&claim.key(), claim.metadata.uid());
    sandboxes.retain(|sandbox| !sandbox.metadata.terminating());
    sandboxes.sort_by_key(|sandbox| Some(sandbox.name()) != claim.sandbox_name());
    sandboxes
}

/// The Sandbox that an earlier try chose.
fn recorded(claim: &SandboxClaim) -> Option<Key> {
    let name = claim.metadata.annotation(keys::SANDBOX_NAME).filter(|name| !name.is_empty())?;
    Some(claim.key().sibling(name))
}

/// Returns a pause if the claim must be tried again first.
async fn provision(shared: &Shared, claim: &SandboxClaim) -> Result<Requeue, Failure> {
    decision::validate_metadata(&claim.spec.additional_pod_metadata, &label_domains(shared, claim))?;
    if let Some(sandbox) = own_sandbox(shared, claim).await? {
        let template = sandbox.metadata.annotation(keys::TEMPLATE_REF);
        let template = template.and_then(|name| shared.caches.templates.get(&claim.key().sibling(name)));
        return act(shared, claim, &Available::Own(&sandbox, template.as_deref())).await;
    }
    let source = pool_with_template(shared, claim).await?;
    // The offer keeps other claims off its Sandbox until the write is answered.
    let offer = offer(shared, claim, &source);
    let available = match &offer {
        Offer::Warm(reservation) => Available::Warm(&reservation.sandbox, &source.template),
        Offer::Soon => Available::Soon(&source.template),
        Offer::Nothing => Available::Nothing(&source.template),
    };
    let requeue = act(shared, claim, &available).await?;
    if let Available::Warm(..) = available {
        shared.waitlists.note_progress(&source.pool.key());
    }
    if requeue.is_none() {
        shared.metrics.claim_served(claim, &source.template, matches!(available, Available::Warm(..)));
    }
    Ok(requeue)
}

fn label_domains(shared: &Shared, claim: &SandboxClaim) -> String {
    if claim.spec.additional_pod_metadata.labels.is_empty() {
        return String::new();
    }
    fs::read_to_string(&shared.settings.label_domains_file).unwrap_or_default()
}

/// The watch may not yet have shown one that the claim has on record.
async fn own_sandbox(shared: &Shared, claim: &SandboxClaim) -> Result<Option<Rc<Sandbox>>> {
    if owned(shared, claim).is_empty()
        && let Some(recorded) = recorded(claim)
        && let Some(sandbox) = shared.fetch::<Sandbox>(&recorded).await?
    {
        enqueue(shared, shared.caches.sandboxes.apply_response(Rc::unwrap_or_clone(sandbox)));
    }
    Ok(owned(shared, claim).into_iter().next())
}

fn offer<'a>(
    shared: &'a Shared,
    claim: &SandboxClaim,
    PoolWithTemplate { pool, template }: &PoolWithTemplate,
) -> Offer<'a> {
    if !decision::can_start_warm(claim) {
        return Offer::Nothing;
    }
    let current = (pool.spec.update_strategy.kind == Strategy::Recreate).then(|| Revision::of(template));
    let fits = |sandbox: &Sandbox| {
        let is_outdated = current.as_ref().is_some_and(|current| current.has_outdated(sandbox));
        sandbox.metadata.controller() == Some(pool.metadata.uid()) && !is_outdated
    };
    shared.adoptions.offer(&shared.caches, pool, recorded(claim), fits)
}

async fn act(shared: &Shared, claim: &SandboxClaim, available: &Available<'_>) -> Result<Requeue, Failure> {
    match decision::decide(claim, available, Timestamp::now())? {
        Next::Done => {}
        Next::Wait(pause) => return Ok(Some(pause)),
        Next::Propagate(patch) => match shared.perform(&patch).await {
            Err(error) if status_code(&error) == Some(409) => return Ok(Some(AFTER_CONFLICT)),
            outcome => outcome?,
        },
        Next::Adopt(write) => {
            // Upstream's tests read this annotation as soon as the claim is Ready, so it is written beside the hand-over.
            // If this fails, the report writes it. It is sent first, since Go starts the later of two requests first.
            let recording = shared.perform_all(Vec::from_iter(status::record(claim, &write.id.name)));
            tokio::join!(recording, serve(shared, claim, &write, "SandboxAdopted", Reason::AdoptionConflict)).1?
        }
        Next::StartCold(write) => {
            serve(shared, claim, &write, "SandboxProvisioned", Reason::SandboxCreatePending).await?
        }
    }
    Ok(None)
}

async fn serve(
    shared: &Shared,
    claim: &SandboxClaim,
    write: &Action,
    event: &str,
    if_lost: Reason,
) -> Result<(), Failure> {
    if let Err(error) = shared.perform(write).await {
        let reason = if matches!(status_code(&error), Some(404 | 409)) { if_lost } else { Reason::ReconcilerError };
        return Err(Failure { reason, ..error.into() });
    }
    if shared.settings.claim_events {
        shared.defer(Action::event(claim, "Normal", event, write.id.to_string(), Timestamp::now()));
    }
    Ok(())
}

/// The cache is enough only where an older Sandbox may be handed out anyway, and never to say that the pool or the
/// template is missing: clients give up on that at once.
async fn pool_with_template(shared: &Shared, claim: &SandboxClaim) -> Result<PoolWithTemplate, Failure> {
    let key = claim.key().sibling(&claim.spec.warm_pool_ref.name);
    let template_of = |pool: &SandboxWarmPool| key.sibling(&pool.spec.sandbox_template_ref.name);
    let cached = shared.caches.pools.get(&key);
    if let Some(pool) = cached.clone()
        && pool.spec.update_strategy.kind == Strategy::OnReplenish
        && pool.spec.replicas > 0
        && let Some(template) = shared.caches.templates.get(&template_of(&pool))
        && decision::cold_blueprint(&template, claim).is_ok()
    {
        return Ok(PoolWithTemplate { pool, template });
    }
    let missing = |reason, id: Id| Failure { reason, message: format!("{id} does not exist") };
    // Both at once, on the guess that the pool still names the same template.
    let guess = cached.map(|pool| template_of(&pool));
    let guessed = futures::future::OptionFuture::from(guess.as_ref().map(|guess| shared.fetch(guess)));
    let (pool, guessed) = tokio::join!(shared.fetch(&key), guessed);
    let pool = pool?.ok_or_else(|| missing(Reason::WarmPoolNotFound, key.id(&api::POOL)))?;
    let template = match guessed {
        Some(template) if guess == Some(template_of(&pool)) => template?,
        _ => shared.fetch(&template_of(&pool)).await?,
    };
    let template = template.ok_or_else(|| missing(Reason::TemplateNotFound, template_of(&pool).id(&api::TEMPLATE)))?;
    Ok(PoolWithTemplate { pool, template })
}
