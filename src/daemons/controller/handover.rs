//! Picks the warm Sandbox for a claim, and makes other work wait while claims do.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    collections::{HashMap, HashSet},
    rc::Rc,
    time::{Duration, Instant},
};

use super::{cache::Cached, caches::Caches, children::Pod, key::Key};
use crate::{
    api::{Conditioned, READY, Sandbox, SandboxWarmPool},
    k8s::Meta,
};

/// Other work goes on once no hand-over has been seen for this long…
const QUIET: Duration = Duration::from_millis(30);
/// …or once claims have had the API server to themselves for this long.
const LONGEST_RUSH: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Handover {
    /// Per pool, ready members with the best last. Entries are checked when taken.
    lines: RefCell<HashMap<Key, Vec<Key>>>,
    held: RefCell<HashSet<Key>>,
    /// When the current run of hand-overs began, and when it was last active.
    rush: Cell<Option<(Instant, Instant)>>,
    drawn_at: RefCell<HashMap<Key, Instant>>,
}

/// Keeps other workers off a Sandbox. Across processes the lock is the Sandbox's resourceVersion.
pub(super) struct Hold<'a> {
    pub(super) sandbox: Rc<Sandbox>,
    handover: &'a Handover,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.handover.held.borrow_mut().remove(&self.sandbox.key());
        self.handover.touch();
    }
}

pub(super) enum Offer<'a> {
    Warm(Hold<'a>),
    /// Members exist, but none has a node yet.
    Soon,
    Nothing,
}

impl Handover {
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
        let free = |it: &Sandbox| !it.metadata.terminating() && !self.held.borrow().contains(&it.key()) && fits(it);
        let pod = |it: &Sandbox| caches.pods.group(pool, it.metadata.uid()).pop().filter(|pod| pod.is_placed());
        let ready = |it: &Sandbox| pod(it).is_some_and(|pod| is_ready(it, &pod));

        let mut lines = self.lines.borrow_mut();
        let line = lines.entry(pool.clone()).or_default();
        let next = |line: &mut Vec<Key>| {
            std::iter::from_fn(|| line.pop())
                .filter_map(|key| caches.sandboxes.get(&key))
                .find(|it| free(it) && ready(it))
        };
        line.extend(first);
        let mut chosen = next(line);
        if chosen.is_none() {
            let mut members = caches.sandboxes.group(pool, pool_uid);
            members.retain(|member| free(member));
            *line = line_up(members.iter().filter(|member| ready(member)));
            let starting = members.iter().filter(|member| pod(member).is_some());
            chosen = next(line).or_else(|| starting.min_by_key(|member| &member.metadata.creation_timestamp).cloned());
            if chosen.is_none() && !members.is_empty() {
                return Offer::Soon;
            }
        }
        let Some(sandbox) = chosen else { return Offer::Nothing };
        self.touch();
        self.held.borrow_mut().insert(sandbox.key());
        self.drawn_at.borrow_mut().entry(pool.clone()).or_insert_with(Instant::now);
        Offer::Warm(Hold { sandbox, handover: self })
    }

    pub(super) fn forget(&self, pool: &Key) {
        self.lines.borrow_mut().remove(pool);
        self.drawn_at.borrow_mut().remove(pool);
    }

    fn touch(&self) {
        let began = self.rush.get().filter(|_| self.busy()).map(|(began, _)| began);
        self.rush.set(Some((began.unwrap_or_else(Instant::now), Instant::now())));
    }

    fn busy(&self) -> bool {
        !self.held.borrow().is_empty() || self.rush.get().is_some_and(|(_, last)| last.elapsed() < QUIET)
    }

    /// Someone waits on a hand-over and nobody on its follow-up, and both draw on the same API server.
    pub(super) async fn give_way(&self) {
        let asked = Instant::now();
        while self.busy() && self.rush.get().is_some_and(|(began, _)| began.min(asked).elapsed() < LONGEST_RUSH) {
            tokio::time::sleep(QUIET / 3).await;
        }
    }

    /// What is left of the pause between the first hand-over since the last refill, and the next refill.
    pub(super) fn refill_pause(&self, pool: &Key, pause: Duration) -> Option<Duration> {
        let drawn = self.drawn_at.borrow().get(pool).copied()?;
        let rest = pause.checked_sub(drawn.elapsed());
        if rest.is_none() {
            self.drawn_at.borrow_mut().remove(pool);
        }
        rest
    }
}

/// A Sandbox's status trails its pod, so the pod itself is asked too.
pub(super) fn is_ready(member: &Sandbox, pod: &Pod) -> bool {
    member.is(READY) && pod.ready()
}

/// Orders members so that each is taken from the node that has the most left, oldest first.
fn line_up<'a>(members: impl Iterator<Item = &'a Rc<Sandbox>>) -> Vec<Key> {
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
