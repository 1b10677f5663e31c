//! Reads a pool's members, and carries out the decision in waves.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;

use super::{
    action::{Action, EVENT},
    key::Key,
    pool_decision,
    pool_decision::Membership,
    queue::Again,
    shared::Shared,
};
use crate::{api::keys, k8s::Meta};

/// A pass looks at every member, so changes are gathered for this long.
const GATHER: Duration = Duration::from_millis(20);
const LARGEST_WAVE: usize = 16;

pub(super) async fn reconcile(shared: &Shared, key: Key) -> Result<Again> {
    tokio::time::sleep(GATHER).await;
    shared.handover.give_way().await;
    if let Some(rest) = shared.handover.refill_pause(&key, shared.settings.replenish_delay)
        && shared.lines.first_for(&key).is_none()
    {
        return Ok(Some(rest));
    }
    let Some(pool) = shared.caches.pools.live(&key) else { return Ok(None) };
    let observed = Membership {
        template: shared.caches.templates.get(&key.sibling(&pool.spec.sandbox_template_ref.name)),
        members: shared.caches.sandboxes.group(&key, pool.metadata.uid()),
        orphans: shared.caches.sandboxes.group(&key, &keys::hash(&key.name)),
        was_stalled: shared.stalled_pools.borrow_mut().remove(&key),
        pool,
    };
    let decision = pool_decision::decide(&observed, &shared.settings, Timestamp::now());
    if decision.is_stalled {
        shared.stalled_pools.borrow_mut().insert(key);
    }
    let (events, writes): (Vec<_>, Vec<_>) = decision.actions.into_iter().partition(|action| action.id.kind == EVENT);
    shared.carry_out(events).await?;
    in_waves(shared, writes).await?;
    Ok(decision.again)
}

/// Of 1, 2, 4…, so that a refused template costs one request and not hundreds.
async fn in_waves(shared: &Shared, mut writes: Vec<Action>) -> Result<()> {
    let mut size = 1;
    while !writes.is_empty() {
        let wave: Vec<_> = writes.drain(..size.min(writes.len())).collect();
        join_all(wave.iter().map(|write| shared.perform(write))).await.into_iter().collect::<Result<()>>()?;
        size = LARGEST_WAVE.min(size * 2);
    }
    Ok(())
}
