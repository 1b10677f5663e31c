//! Gives each SandboxClaim one Sandbox, warm if it can, and mirrors its state. This file reads and writes; the two
//! beside it decide.

use std::{fs, rc::Rc, time::Duration};

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};

use super::{
    action::{Action, until},
    blueprint,
    blueprint::Pattern,
    cache::Cached,
    claim_decision,
    claim_decision::{Next, Supply},
    claim_status,
    handover::Offer,
    key::Key,
    line::Turn,
    queue::Again,
    routes::route,
    shared::Shared,
    trouble::{Cause, Trouble, code},
};
use crate::{
    api,
    api::{Conditioned, READY, Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, Strategy, keys},
    id::Id,
    k8s::{Meta, Typed, created_at},
};

const AFTER_CONFLICT: Duration = Duration::from_millis(20);
/// The first in line is also woken by the pool's members and their pods.
const IN_LINE: Duration = Duration::from_secs(1);
/// A claim that waits for no longer than this, with room for its pod, is spared a write.
const SHORT_WAIT: SignedDuration = SignedDuration::from_secs(5);

struct PoolWithTemplate {
    pool: Rc<SandboxWarmPool>,
    template: Rc<SandboxTemplate>,
}

/// A claim that needs a warm Sandbox is attended to only when its turn has come.
pub(super) async fn reconcile(shared: &Shared, key: Key) -> Result<Again> {
    let Some(claim) = shared.caches.claims.live(&key) else {
        leave_line(shared, &key);
        return Ok(None);
    };
    if needs_warm_sandbox(shared, &claim) {
        let turn = shared.lines.turn_of(&claim, &shared.caches);
        if turn != Turn::Now {
            // A failure must not put off its next look, for all behind it would wait too.
            let _ = report_waiting(shared, &claim, turn).await;
            return Ok(Some(IN_LINE));
        }
    } else {
        leave_line(shared, &key);
    }
    attend(shared, claim).await
}

fn leave_line(shared: &Shared, claim: &Key) {
    if let Some(next) = shared.lines.leave(claim) {
        shared.queues.claims.push(next);
    }
}

/// One that has expired, or is to be refused, has nothing to wait for.
fn needs_warm_sandbox(shared: &Shared, claim: &SandboxClaim) -> bool {
    owned(shared, claim).is_empty()
        && claim_decision::can_start_warm(claim)
        && claim_status::expiry(claim).is_none_or(|time| time > Timestamp::now())
        && blueprint::check_metadata(&claim.spec.additional_pod_metadata, &label_domains(shared, claim)).is_ok()
}

async fn report_waiting(shared: &Shared, claim: &SandboxClaim, turn: Turn) -> Result<()> {
    let is_new = created_at(&claim.metadata).is_some_and(|born| Timestamp::now().duration_since(born) < SHORT_WAIT);
    let in_line = format!("in line for pool {}", claim.spec.warm_pool_ref.name);
    let says_so = claim.condition(READY).is_some_and(|ready| ready.message.starts_with(&in_line));
    let message = match turn {
        Turn::WhenThereIsRoom(why) => format!("{in_line}, whose next pod has no room: {why}"),
        _ if says_so || (is_new && claim.condition(READY).is_none()) => return Ok(()),
        _ => in_line,
    };
    report(shared, claim, Some(&Trouble { cause: Cause::SandboxCreatePending, message })).await
}

/// Expires the claim if it is due. Otherwise provides for it, and then reports how that went.
async fn attend(shared: &Shared, claim: Rc<SandboxClaim>) -> Result<Again> {
    let key = claim.key();
    let expiry = claim_status::expiry(&claim);
    if expiry.is_some_and(|time| time <= Timestamp::now()) {
        shared.carry_out(claim_status::expire(&claim, &owned(shared, &claim), Timestamp::now())).await?;
        return Ok(None);
    }
    let trouble = match provide(shared, &claim).await {
        // Nothing is said of the claim until then.
        Ok(Some(pause)) => return Ok(Some(pause)),
        outcome => outcome.err(),
    };
    // One whose write lost a race keeps its place.
    if !trouble.as_ref().is_some_and(|trouble| matches!(trouble.cause, Cause::AdoptionConflict)) {
        leave_line(shared, &key);
    }
    let latest = shared.caches.claims.get(&key).filter(|latest| latest.metadata.uid == claim.metadata.uid);
    report(shared, &latest.unwrap_or(claim), trouble.as_ref()).await?;
    if let Some(trouble) = trouble.filter(|trouble| trouble.cause.may_pass()) {
        bail!(trouble.message);
    }
    Ok(expiry.map(|time| until(time, Timestamp::now()).unwrap_or_default()))
}

async fn report(shared: &Shared, claim: &SandboxClaim, trouble: Option<&Trouble>) -> Result<()> {
    let sandboxes = owned(shared, claim);
    let account = claim_status::decide(claim, &sandboxes, trouble, shared.settings.claim_annotations, Timestamp::now());
    shared.carry_out(account.actions).await?;
    if let Some(note) = account.note {
        shared.later(note);
    }
    if account.is_ready {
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
async fn provide(shared: &Shared, claim: &SandboxClaim) -> Result<Again, Trouble> {
    blueprint::check_metadata(&claim.spec.additional_pod_metadata, &label_domains(shared, claim))?;
    if let Some(sandbox) = own_sandbox(shared, claim).await? {
        let template = sandbox.metadata.annotation(keys::TEMPLATE_REF);
        let template = template.and_then(|name| shared.caches.templates.get(&claim.key().sibling(name)));
        return act(shared, claim, &Supply::Own(&sandbox, template.as_deref())).await;
    }
    let origin = origin(shared, claim).await?;
    // The offer keeps other claims off its Sandbox until the write is answered.
    let offer = offer(shared, claim, &origin);
    let supply = match &offer {
        Offer::Warm(hold) => Supply::Warm(&hold.sandbox, &origin.template),
        Offer::Soon => Supply::Soon(&origin.template),
        Offer::Nothing => Supply::Nothing(&origin.template),
    };
    let again = act(shared, claim, &supply).await?;
    if let Supply::Warm(..) = supply {
        shared.lines.give_hope(&origin.pool.key());
    }
    if again.is_none() {
        shared.metrics.claim_served(claim, &origin.template, matches!(supply, Supply::Warm(..)));
    }
    Ok(again)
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
        route(shared, shared.caches.sandboxes.learn(Rc::unwrap_or_clone(sandbox)));
    }
    Ok(owned(shared, claim).into_iter().next())
}

fn offer<'a>(
    shared: &'a Shared,
    claim: &SandboxClaim,
    PoolWithTemplate { pool, template }: &PoolWithTemplate,
) -> Offer<'a> {
    if !claim_decision::can_start_warm(claim) {
        return Offer::Nothing;
    }
    let current = (pool.spec.update_strategy.kind == Strategy::Recreate).then(|| Pattern::of(template));
    let fits = |sandbox: &Sandbox| {
        let is_outdated = current.as_ref().is_some_and(|current| current.has_outdated(sandbox));
        sandbox.metadata.controller() == Some(pool.metadata.uid()) && !is_outdated
    };
    shared.handover.offer(&shared.caches, pool, recorded(claim), fits)
}

async fn act(shared: &Shared, claim: &SandboxClaim, supply: &Supply<'_>) -> Result<Again, Trouble> {
    match claim_decision::decide(claim, supply, Timestamp::now())? {
        Next::Rest => {}
        Next::Wait(pause) => return Ok(Some(pause)),
        Next::HandDown(patch) => match shared.perform(&patch).await {
            Err(error) if code(&error) == Some(409) => return Ok(Some(AFTER_CONFLICT)),
            outcome => outcome?,
        },
        Next::Adopt(write) => {
            // If this fails, the report writes it. It is sent first, since Go starts the later of two requests first.
            let recording = shared.carry_out(Vec::from_iter(claim_status::record(claim, &write.id.name)));
            tokio::join!(recording, serve(shared, claim, &write, "SandboxAdopted", Cause::AdoptionConflict)).1?
        }
        Next::StartCold(write) => {
            serve(shared, claim, &write, "SandboxProvisioned", Cause::SandboxCreatePending).await?
        }
    }
    Ok(None)
}

async fn serve(
    shared: &Shared,
    claim: &SandboxClaim,
    write: &Action,
    event: &str,
    if_lost: Cause,
) -> Result<(), Trouble> {
    if let Err(error) = shared.perform(write).await {
        let cause = if matches!(code(&error), Some(404 | 409)) { if_lost } else { Cause::ReconcilerError };
        return Err(Trouble { cause, ..error.into() });
    }
    if shared.settings.claim_events {
        shared.later(Action::event(claim, "Normal", event, write.id.to_string(), Timestamp::now()));
    }
    Ok(())
}

/// The cache is enough only where an older Sandbox may be handed out anyway, and never to say that the pool or the
/// template is missing: clients give up on that at once.
async fn origin(shared: &Shared, claim: &SandboxClaim) -> Result<PoolWithTemplate, Trouble> {
    let key = claim.key().sibling(&claim.spec.warm_pool_ref.name);
    let template_of = |pool: &SandboxWarmPool| key.sibling(&pool.spec.sandbox_template_ref.name);
    let cached = shared.caches.pools.get(&key);
    if let Some(pool) = cached.clone()
        && pool.spec.update_strategy.kind == Strategy::OnReplenish
        && pool.spec.replicas > 0
        && let Some(template) = shared.caches.templates.get(&template_of(&pool))
        && blueprint::claimed(&template, claim).is_ok()
    {
        return Ok(PoolWithTemplate { pool, template });
    }
    let missing = |cause, id: Id| Trouble { cause, message: format!("{id} does not exist") };
    // Both at once, on the guess that the pool still names the same template.
    let guess = cached.map(|pool| template_of(&pool));
    let guessed = futures::future::OptionFuture::from(guess.as_ref().map(|guess| shared.fetch(guess)));
    let (pool, guessed) = tokio::join!(shared.fetch(&key), guessed);
    let pool = pool?.ok_or_else(|| missing(Cause::WarmPoolNotFound, key.id(&api::POOL)))?;
    let template = match guessed {
        Some(template) if guess == Some(template_of(&pool)) => template?,
        _ => shared.fetch(&template_of(&pool)).await?,
    };
    let template = template.ok_or_else(|| missing(Cause::TemplateNotFound, template_of(&pool).id(&api::TEMPLATE)))?;
    Ok(PoolWithTemplate { pool, template })
}
