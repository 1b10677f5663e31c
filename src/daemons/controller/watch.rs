//! Feeds the caches from the API server, and tells which change wakes which reconciler. Children find their owner by
//! reference, never by name.

use std::time::Duration;

use futures::StreamExt;
use kube::{Api, runtime::watcher};

use super::{
    action::Action,
    cache::{Cache, CacheChange, Cached, Key},
    raw_object::RawObject,
    resources::{Caches, Pod, Policy, Service},
    shared::{Queues, Shared},
};
use crate::{
    api,
    api::{Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, keys},
    k8s::{Meta, controller_of},
};

/// The API server refuses the first watch of a new CRD, just when the first claim is due. kube's own pauses start near a
/// second and grow to a minute.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);

pub(super) async fn watch_all(shared: &Shared) {
    let Caches { sandboxes, claims, pools, templates, pods, services, policies } = &shared.caches;
    let extensions = async {
        if shared.settings.extensions {
            tokio::join!(
                watch_kind(shared, claims),
                watch_kind(shared, pools),
                watch_kind(shared, templates),
                watch_kind(shared, policies)
            );
        }
    };
    tokio::join!(watch_kind(shared, sandboxes), watch_kind(shared, pods), watch_kind(shared, services), extensions);
}

pub(super) async fn wait_until_filled(shared: &Shared) {
    let Caches { sandboxes, claims, pools, templates, pods, services, policies } = &shared.caches;
    loop {
        let has_core = sandboxes.is_filled() && pods.is_filled() && services.is_filled();
        let has_extensions = claims.is_filled() && pools.is_filled() && templates.is_filled() && policies.is_filled();
        if has_core && (has_extensions || !shared.settings.extensions) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn watch_kind<T: Watched>(shared: &Shared, cache: &Cache<T>) {
    let api = Api::<RawObject>::all_with(shared.client.clone(), &T::KIND.api_resource());
    let config = watcher::Config::default().labels(T::LABEL.unwrap_or_default()).page_size(50);
    let mut events = watcher(api, config).boxed_local();
    let mut pause = FIRST_RETRY;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                // The others also come before a list or a watch that fails.
                if matches!(event, watcher::Event::Apply(_) | watcher::Event::Delete(_)) {
                    pause = FIRST_RETRY;
                }
                enqueue(shared, cache.apply_event(event));
            }
            Err(error) => {
                tracing::warn!("watching {}: {error}", T::KIND.plural);
                tokio::time::sleep(pause).await;
                pause = LAST_RETRY.min(pause * 2);
            }
        }
    }
}

pub(super) trait Watched: Cached {
    /// Queues the work that a change calls for.
    fn enqueue(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(shared, old, new);
    }
}

pub(super) fn enqueue<T: Watched>(shared: &Shared, changes: impl IntoIterator<Item = CacheChange<T>>) {
    for CacheChange { old, new } in changes {
        T::enqueue(shared, old.as_deref(), new.as_deref());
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
fn collect_garbage<T: Cached, C: Cached>(shared: &Shared, old: Option<&T>, new: Option<&T>, children: &Cache<C>) {
    let (Some(gone), None) = (old, new) else { return };
    for child in children.group(&gone.key(), gone.meta().uid()) {
        if !child.meta().terminating() && child.meta().owner_references.as_ref().is_some_and(|all| all.len() == 1) {
            shared.defer(Action::delete(&*child));
        }
    }
}

fn wake_claims(shared: &Shared, pool: &Key) {
    shared.caches.claims.group(pool, &pool.name).iter().for_each(|claim| shared.queues.claims.push(claim.key()));
}

/// A member that gets a node, or becomes ready, is for the first on its pool's waitlist.
fn wake_first_waiter(shared: &Shared, member: &Sandbox) {
    if let Some(pool) = controller_of(&member.metadata).filter(|owner| api::POOL.is_named_by(owner))
        && let Some(first) = shared.waitlists.first_in(&member.key().sibling(&pool.name))
    {
        shared.queues.claims.push(first);
    }
}

impl Watched for Sandbox {
    fn enqueue(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(shared, old, new);
        collect_garbage(shared, old, new, &shared.caches.pods);
        let Some(sandbox) = new else { return };
        shared.queues.sandboxes.push(sandbox.key());
        wake_first_waiter(shared, sandbox);
        if let (None, Some(hash)) = (sandbox.metadata.controller(), sandbox.metadata.label(keys::WARM_POOL)) {
            let pools = shared.caches.pools.keys().into_iter();
            pools.filter(|pool| keys::hash(&pool.name) == hash).for_each(|pool| shared.queues.pools.push(pool));
        }
    }
}

impl Watched for SandboxClaim {
    fn enqueue(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        shared.metrics.claim_changed(old, new);
        collect_garbage(shared, old, new, &shared.caches.sandboxes);
        // One that is gone may have been on a waitlist.
        new.or(old).into_iter().for_each(|claim| shared.queues.claims.push(claim.key()));
    }
}

impl Watched for SandboxWarmPool {
    fn enqueue(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        collect_garbage(shared, old, new, &shared.caches.sandboxes);
        let Some(pool) = new.or(old) else { return };
        shared.queues.pools.push(pool.key());
        if old.map(|old| old.metadata.generation) != new.map(|new| new.metadata.generation) {
            shared.adoptions.forget(&pool.key());
            shared.waitlists.forget_peak(&pool.key());
            wake_claims(shared, &pool.key());
        }
    }
}

impl Watched for SandboxTemplate {
    fn enqueue(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        let Some(key) = new.or(old).map(Cached::key) else { return };
        for pool in shared.caches.pools.group(&key, &key.name) {
            shared.queues.pools.push(pool.key());
            wake_claims(shared, &pool.key());
        }
        shared.queues.templates.push(key);
    }
}

impl Watched for Pod {
    fn enqueue(shared: &Shared, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(shared, old, new);
        if let Some(pod) = new
            && let Some(owner) = controller_of(&pod.metadata)
            && let Some(sandbox) = shared.caches.sandboxes.get(&pod.key().sibling(&owner.name))
        {
            wake_first_waiter(shared, &sandbox);
        }
    }
}

impl Watched for Service {}

impl Watched for Policy {}
