//! Which change wakes which reconciler. Children find their owner by reference, never by name.

use kube::api::ObjectMeta;

use super::{
    action::Action,
    cache::{Cache, Cached, Key},
    children::{Pod, Policy, Service, VolumeClaim},
    context::{Context, Queues},
};
use crate::{
    api::{self, Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, keys},
    object::{Kind, Meta, controller_of, kinds},
};

const POD_TEMPLATES_SHARED: usize = 16;

fn wake_owner(context: &Context, child: &ObjectMeta) {
    let Some(owner) = controller_of(child) else { return };
    let Queues { sandboxes, claims, pools, templates } = &context.queues;
    let queues = [(api::SANDBOX, sandboxes), (api::CLAIM, claims), (api::POOL, pools), (api::TEMPLATE, templates)];
    if let Some((_, queue)) = queues.iter().find(|(kind, _)| kind.is_named_by(owner)) {
        queue.push(Key::of(child).sibling(&owner.name));
    }
}

fn wake_owners<T: Cached>(context: &Context, old: Option<&T>, new: Option<&T>) {
    old.into_iter().chain(new).for_each(|child| wake_owner(context, child.meta()));
}

/// The garbage collector learns of a new CRD only every 30 s, and until then would leave a released sandbox running.
fn collect<T: Cached, C: Cached>(context: &Context, old: Option<&T>, new: Option<&T>, children: &Cache<C>) {
    let Some(gone) = old.filter(|_| new.is_none()) else { return };
    for child in children.group(&gone.key(), gone.meta().uid()) {
        if !child.meta().terminating() && child.meta().owner_references.as_ref().is_some_and(|all| all.len() == 1) {
            context.later(Action::delete(&*child));
        }
    }
}

fn wake_claims(context: &Context, pool: &Key) {
    context.caches.claims.group(pool, &pool.name).iter().for_each(|claim| context.queues.claims.push(claim.key()));
}

impl Cached for Sandbox {
    const KIND: Kind = api::SANDBOX;

    fn group(&self) -> Option<&str> {
        self.metadata.controller().or(self.metadata.label(keys::WARM_POOL))
    }

    fn share(&mut self, context: &Context) {
        let (own, mut recent) = (&mut self.spec.blueprint.pod_template, context.recent_pod_templates.borrow_mut());
        match recent.iter().find(|known| *known == own) {
            Some(known) => *own = known.clone(),
            None => {
                recent.truncate(POD_TEMPLATES_SHARED - 1);
                recent.push_front(own.clone());
            }
        }
    }

    fn route(context: &Context, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(context, old, new);
        collect(context, old, new, &context.caches.pods);
        let Some(sandbox) = new else { return };
        context.queues.sandboxes.push(sandbox.key());
        if let (None, Some(hash)) = (sandbox.metadata.controller(), sandbox.metadata.label(keys::WARM_POOL)) {
            let pools = context.caches.pools.keys().into_iter();
            pools.filter(|pool| keys::hash(&pool.name) == hash).for_each(|pool| context.queues.pools.push(pool));
        }
    }
}

impl Cached for SandboxClaim {
    const KIND: Kind = api::CLAIM;

    fn group(&self) -> Option<&str> {
        Some(&self.spec.warm_pool_ref.name)
    }

    fn route(context: &Context, old: Option<&Self>, new: Option<&Self>) {
        context.metrics.claim_changed(old, new);
        collect(context, old, new, &context.caches.sandboxes);
        new.into_iter().for_each(|claim| context.queues.claims.push(claim.key()));
    }
}

impl Cached for SandboxWarmPool {
    const KIND: Kind = api::POOL;

    fn group(&self) -> Option<&str> {
        Some(&self.spec.sandbox_template_ref.name)
    }

    fn route(context: &Context, old: Option<&Self>, new: Option<&Self>) {
        collect(context, old, new, &context.caches.sandboxes);
        let Some(pool) = new.or(old) else { return };
        context.queues.pools.push(pool.key());
        if old.map(|old| old.metadata.generation) != new.map(|new| new.metadata.generation) {
            context.handover.forget(&pool.key());
            wake_claims(context, &pool.key());
        }
    }
}

impl Cached for SandboxTemplate {
    const KIND: Kind = api::TEMPLATE;

    fn route(context: &Context, old: Option<&Self>, new: Option<&Self>) {
        let Some(key) = new.or(old).map(Cached::key) else { return };
        for pool in context.caches.pools.group(&key, &key.name) {
            context.queues.pools.push(pool.key());
            wake_claims(context, &pool.key());
        }
        context.queues.templates.push(key);
    }
}

impl Cached for Pod {
    const KIND: Kind = kinds::POD;
    const LABEL: Option<&str> = Some(keys::NAME_HASH);

    fn route(context: &Context, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(context, old, new);
    }
}

impl Cached for Service {
    const KIND: Kind = kinds::SERVICE;
    const LABEL: Option<&str> = Some(keys::NAME_HASH);

    fn route(context: &Context, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(context, old, new);
    }
}

impl Cached for Policy {
    const KIND: Kind = kinds::NETWORK_POLICY;

    fn route(context: &Context, old: Option<&Self>, new: Option<&Self>) {
        wake_owners(context, old, new);
    }
}

/// Read when a pod is about to be made, and never watched.
impl Cached for VolumeClaim {
    const KIND: Kind = kinds::VOLUME_CLAIM;

    fn route(_: &Context, _: Option<&Self>, _: Option<&Self>) {}
}
