//! Which change wakes which reconciler. Children find their owner by reference, never by name.

use super::{
    action::Action,
    cache::{Cache, CacheChange, Cached},
    children::{Pod, Policy, Service},
    key::Key,
    shared::{Queues, Shared},
};
use crate::{
    api,
    api::{Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, keys},
    k8s::{Meta, controller_of},
};

pub(super) trait Routed: Cached {
    /// Queues the work that a change calls for.
    fn route(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(shared, old, new);
    }
}

pub(super) fn route<T: Routed>(shared: &Shared, changes: impl IntoIterator<Item = CacheChange<T>>) {
    for CacheChange { old, new } in changes {
        T::route(shared, old.as_deref(), new.as_deref());
    }
}

fn wake_owners<T: Cached>(shared: &Shared, old: Option<&T>, new: Option<&T>) {
    let Queues { sandboxes, claims, pools, templates } = &shared.queues;
    let queues = [(api::SANDBOX, sandboxes), (api::CLAIM, claims), (api::POOL, pools), (api::TEMPLATE, templates)];
    for child in old.into_iter().chain(new) {
        if let Some(owner) = controller_of(child.meta())
            && let Some((_, queue)) = queues.iter().find(|(kind, _)| kind.is_named_by(owner))
        {
            queue.push(child.key().sibling(&owner.name));
        }
    }
}

/// The garbage collector learns of a new CRD only every 30 s, and until then would leave a released sandbox running.
fn collect<T: Cached, C: Cached>(shared: &Shared, old: Option<&T>, new: Option<&T>, children: &Cache<C>) {
    let (Some(gone), None) = (old, new) else { return };
    for child in children.group(&gone.key(), gone.meta().uid()) {
        if !child.meta().terminating() && child.meta().owner_references.as_ref().is_some_and(|all| all.len() == 1) {
            shared.later(Action::delete(&*child));
        }
    }
}

fn wake_claims(shared: &Shared, pool: &Key) {
    shared.caches.claims.group(pool, &pool.name).iter().for_each(|claim| shared.queues.claims.push(claim.key()));
}

/// A member that gets a node, or becomes ready, is for the first in its pool's line.
fn wake_first_in_line(shared: &Shared, member: &Sandbox) {
    if let Some(pool) = controller_of(&member.metadata).filter(|owner| api::POOL.is_named_by(owner))
        && let Some(first) = shared.lines.first_for(&member.key().sibling(&pool.name))
    {
        shared.queues.claims.push(first);
    }
}

impl Routed for Sandbox {
    fn route(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(shared, old, new);
        collect(shared, old, new, &shared.caches.pods);
        let Some(sandbox) = new else { return };
        shared.queues.sandboxes.push(sandbox.key());
        wake_first_in_line(shared, sandbox);
        if let (None, Some(hash)) = (sandbox.metadata.controller(), sandbox.metadata.label(keys::WARM_POOL)) {
            let pools = shared.caches.pools.keys().into_iter();
            pools.filter(|pool| keys::hash(&pool.name) == hash).for_each(|pool| shared.queues.pools.push(pool));
        }
    }
}

impl Routed for SandboxClaim {
    fn route(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        shared.metrics.claim_changed(old, new);
        collect(shared, old, new, &shared.caches.sandboxes);
        // One that is gone may have been in line.
        new.or(old).into_iter().for_each(|claim| shared.queues.claims.push(claim.key()));
    }
}

impl Routed for SandboxWarmPool {
    fn route(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        collect(shared, old, new, &shared.caches.sandboxes);
        let Some(pool) = new.or(old) else { return };
        shared.queues.pools.push(pool.key());
        if old.map(|old| old.metadata.generation) != new.map(|new| new.metadata.generation) {
            shared.handover.forget(&pool.key());
            wake_claims(shared, &pool.key());
        }
    }
}

impl Routed for SandboxTemplate {
    fn route(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        let Some(key) = new.or(old).map(Cached::key) else { return };
        for pool in shared.caches.pools.group(&key, &key.name) {
            shared.queues.pools.push(pool.key());
            wake_claims(shared, &pool.key());
        }
        shared.queues.templates.push(key);
    }
}

impl Routed for Pod {
    fn route(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(shared, old, new);
        if let Some(pod) = new
            && let Some(owner) = controller_of(&pod.metadata)
            && let Some(sandbox) = shared.caches.sandboxes.get(&pod.key().sibling(&owner.name))
        {
            wake_first_in_line(shared, &sandbox);
        }
    }
}

impl Routed for Service {}

impl Routed for Policy {}
