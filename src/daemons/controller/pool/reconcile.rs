//! Reads a pool's members, and carries out the decision in batches.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;

use super::{decision, decision::Observed};
use crate::{
    api::keys,
    daemons::controller::{
        action::{Action, EVENT},
        cache::Key,
        queue::Requeue,
        shared::Shared,
    },
    k8s::Meta,
};

/// A pass looks at every member, so changes are gathered for this long.
const GATHER: Duration = Duration::from_millis(20);
const LARGEST_BATCH: usize = 16;

pub(crate) async fn reconcile(shared: &Shared, key: Key) -> Result<Requeue> {
    tokio::time::sleep(GATHER).await;
    shared.adoptions.yield_to_claims().await;
    if let Some(rest) = shared.adoptions.refill_pause(&key, shared.settings.replenish_delay)
        && shared.waitlists.first_in(&key).is_none()
    {
        return Ok(Some(rest));
    }
    let Some(pool) = shared.caches.pools.live(&key) else { return Ok(None) };
    let observed = Observed {
        template: shared.caches.templates.get(&key.sibling(&pool.spec.sandbox_template_ref.name)),
        members: shared.caches.sandboxes.group(&key, pool.metadata.uid()),
        orphans: shared.caches.sandboxes.group(&key, &keys::hash(&key.name)),
        was_stalled: shared.stalled_pools.borrow_mut().remove(&key),
        demand: shared.waitlists.peak_of(&key),
        pool,
    };
    let decision = decision::decide(&observed, &shared.settings, Timestamp::now());
    if decision.is_stalled {
        shared.stalled_pools.borrow_mut().insert(key);
    }
    let (events, writes): (Vec<_>, Vec<_>) = decision.actions.into_iter().partition(|action| action.id.kind == EVENT);
    shared.perform_all(events).await?;
    in_batches(shared, writes).await?;
    Ok(decision.requeue)
}

/// Of 1, 2, 4…, so that a refused template costs one request and not hundreds.
async fn in_batches(shared: &Shared, mut writes: Vec<Action>) -> Result<()> {
    let mut size = 1;
    while !writes.is_empty() {
        let batch: Vec<_> = writes.drain(..size.min(writes.len())).collect();
        join_all(batch.iter().map(|write| shared.perform(write))).await.into_iter().collect::<Result<()>>()?;
        size = LARGEST_BATCH.min(size * 2);
    }
    Ok(())
}
