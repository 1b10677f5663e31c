//! Picks the warm Sandbox for a claim, and makes other work wait while claims do.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    collections::{HashMap, HashSet},
    rc::Rc,
    time::{Duration, Instant},
};

use crate::{
    api::{HasConditions, READY, Sandbox, SandboxWarmPool},
    daemons::controller::{
        cache::{Cached, Key},
        resources::{Caches, Pod},
    },
    k8s::Meta,
};

/// Other work goes on once no adoption has been seen for this long…
const QUIET: Duration = Duration::from_millis(30);
/// …or once claims have had the API server to themselves for this long.
const LONGEST_BURST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Adoptions {
    /// Per pool, ready members with the best last. Entries are checked when taken.
    candidates: RefCell<HashMap<Key, Vec<Key>>>,
    reserved: RefCell<HashSet<Key>>,
    /// When the current run of adoptions began, and when it was last active.
    burst: Cell<Option<(Instant, Instant)>>,
    first_adopted_at: RefCell<HashMap<Key, Instant>>,
}

/// Keeps other workers off a Sandbox. Across processes the lock is the Sandbox's resourceVersion.
pub(super) struct Reservation<'a> {
    pub(super) sandbox: Rc<Sandbox>,
    adoptions: &'a Adoptions,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.adoptions.reserved.borrow_mut().remove(&self.sandbox.key());
        self.adoptions.touch();
    }
}

pub(super) enum Offer<'a> {
    Warm(Reservation<'a>),
    /// Members exist, but none has a node yet.
    Soon,
    Nothing,
}

impl Adoptions {
    /// `fits` tells whether a Sandbox is the pool's and may be handed out; `first` is one that an earlier try chose.
    pub(super) fn offer(
        &self,
        caches: &Caches,
        pool: &SandboxWarmPool,
        first: Option<Key>,
        fits: impl Fn(&Sandbox) -> bool,
    ) -> Offer<'_> {
        let pool_uid = pool.metadata.uid();
        let pool = &pool.key();
        let free = |it: &Sandbox| !it.metadata.terminating() && !self.reserved.borrow().contains(&it.key()) && fits(it);
        let pod = |it: &Sandbox| caches.pods.group(pool, it.metadata.uid()).pop().filter(|pod| pod.is_scheduled());
        let ready = |it: &Sandbox| pod(it).is_some_and(|pod| is_ready(it, &pod));

        let mut candidates = self.candidates.borrow_mut();
        let ranked = candidates.entry(pool.clone()).or_default();
        let next = |ranked: &mut Vec<Key>| {
            std::iter::from_fn(|| ranked.pop())
                .filter_map(|key| caches.sandboxes.get(&key))
                .find(|it| free(it) && ready(it))
        };
        ranked.extend(first);
        let mut chosen = next(ranked);
        if chosen.is_none() {
            let mut members = caches.sandboxes.group(pool, pool_uid);
            members.retain(|member| free(member));
            *ranked = rank(members.iter().filter(|member| ready(member)));
            let starting = members.iter().filter(|member| pod(member).is_some());
            chosen =
                next(ranked).or_else(|| starting.min_by_key(|member| &member.metadata.creation_timestamp).cloned());
            if chosen.is_none() && !members.is_empty() {
                return Offer::Soon;
            }
        }
        let Some(sandbox) = chosen else { return Offer::Nothing };
        self.touch();
        self.reserved.borrow_mut().insert(sandbox.key());
        self.first_adopted_at.borrow_mut().entry(pool.clone()).or_insert_with(Instant::now);
        Offer::Warm(Reservation { sandbox, adoptions: self })
    }

    pub(crate) fn forget(&self, pool: &Key) {
        self.candidates.borrow_mut().remove(pool);
        self.first_adopted_at.borrow_mut().remove(pool);
    }

    fn touch(&self) {
        let began = self.burst.get().filter(|_| self.busy()).map(|(began, _)| began);
        self.burst.set(Some((began.unwrap_or_else(Instant::now), Instant::now())));
    }

    fn busy(&self) -> bool {
        !self.reserved.borrow().is_empty() || self.burst.get().is_some_and(|(_, last)| last.elapsed() < QUIET)
    }

    /// Someone waits on an adoption and nobody on its follow-up, and both draw on the same API server.
    pub(crate) async fn yield_to_claims(&self) {
        let asked = Instant::now();
        while self.busy() && self.burst.get().is_some_and(|(began, _)| began.min(asked).elapsed() < LONGEST_BURST) {
            tokio::time::sleep(QUIET / 3).await;
        }
    }

    /// What is left of the pause between the first adoption since the last refill, and the next refill.
    pub(crate) fn refill_pause(&self, pool: &Key, pause: Duration) -> Option<Duration> {
        let adopted = self.first_adopted_at.borrow().get(pool).copied()?;
        let rest = pause.checked_sub(adopted.elapsed());
        if rest.is_none() {
            self.first_adopted_at.borrow_mut().remove(pool);
        }
        rest
    }
}

/// A Sandbox's status trails its pod, so the pod itself is asked too.
pub(super) fn is_ready(member: &Sandbox, pod: &Pod) -> bool {
    member.is(READY) && pod.ready()
}

/// Orders members so that each is taken from the node that has the most left, oldest first.
fn rank<'a>(members: impl Iterator<Item = &'a Rc<Sandbox>>) -> Vec<Key> {
    let mut members: Vec<_> = members.collect();
    members.sort_by_key(|member| Reverse(member.metadata.creation_timestamp.clone()));
    let mut on_node = HashMap::<Option<&str>, usize>::new();
    let mut ranked = Vec::new();
    for member in members {
        let count = on_node.entry(member.status.as_ref().and_then(|status| status.node_name.as_deref())).or_default();
        *count += 1;
        ranked.push((*count, member.key()));
    }
    ranked.sort_by_key(|(count, _)| *count);
    ranked.into_iter().map(|(_, key)| key).collect()
}
