//! The claims that wait for a pool's next Sandbox, in the order in which they came.
//!
//! Each could start a pod of its own, but where there is room for only some, the scheduler would pick among them in no
//! order. So the pool's new members are the only pods that wait for a node, and each goes to the oldest claim.
//!
//! Pods that start together become ready in no order, too. So a pool that is large enough for its waitlist keeps its members
//! until they are ready. A smaller one hands them out as they start, since only that makes it start more.

use std::{
    cell::RefCell,
    collections::HashMap,
    ops::ControlFlow,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};

use super::adoption::is_ready;
use crate::{
    api::{Sandbox, SandboxClaim, keys},
    daemons::controller::{
        cache::{Cached, Key},
        pod_template::Revision,
        resources::Caches,
    },
    k8s::{Meta, created_at},
};

/// A waitlist that has not moved for this long, though there is room, starts its claims cold. Each then tells what is wrong.
const LONGEST_STALL: Duration = Duration::from_secs(5);
/// A member of this age is handed out though it is not ready. Its claim then tells what is wrong.
const SLOW_START: SignedDuration = SignedDuration::from_secs(10);
/// A pool that has grown for its waitlist shrinks back after this.
pub(crate) const GROWN_FOR: Duration = Duration::from_secs(10);
const LARGEST_GROWN: usize = 16;

#[derive(Default)]
pub(crate) struct Waitlists {
    waiters: RefCell<Vec<Waiter>>,
    /// For each pool, its longest waitlist of late, and when that was.
    peaks: RefCell<HashMap<Key, (usize, Instant)>>,
}

struct Waiter {
    claim: Key,
    pool: Key,
    created: Option<Timestamp>,
    /// When it joined, or when its waitlist last moved or was seen to lack room.
    last_progress: Instant,
}

struct Position {
    ahead: usize,
    length: usize,
    stalled_for: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    Now,
    Later,
    /// With the scheduler's words on the pool's next pod.
    Unschedulable(String),
}

struct PoolState {
    ahead: usize,
    /// Members that have a node. The counting stops once there are enough available.
    scheduled: usize,
    /// Those of them that the pool would hand out now.
    available: usize,
    unschedulable: Option<String>,
    stalled_for: Duration,
}

impl PoolState {
    fn turn(self) -> Turn {
        if self.available > self.ahead {
            Turn::Now
        } else if self.scheduled > self.ahead {
            Turn::Later
        } else if let Some(why) = self.unschedulable {
            Turn::Unschedulable(why)
        } else if self.ahead == 0 && self.stalled_for >= LONGEST_STALL {
            Turn::Now
        } else {
            Turn::Later
        }
    }
}

impl Waitlists {
    /// Puts the claim on its pool's waitlist, unless that pool will make it no Sandbox.
    pub(super) fn turn_of(&self, claim: &SandboxClaim, caches: &Caches) -> Turn {
        let key = claim.key().sibling(&claim.spec.warm_pool_ref.name);
        let Some(pool) = caches.pools.live(&key).filter(|pool| pool.spec.replicas > 0) else { return Turn::Now };
        let Some(template) = caches.templates.get(&key.sibling(&pool.spec.sandbox_template_ref.name)) else {
            return Turn::Now;
        };
        let Position { ahead, length, stalled_for } = self.join(claim.key(), &key, created_at(&claim.metadata));

        // Only k3d-gpu's own pools grow. Any other keeps its size, as under upstream's controller.
        if pool.metadata.label(keys::POOL).is_some() && length >= self.peak_of(&key) {
            self.peaks.borrow_mut().insert(key.clone(), (length, Instant::now()));
        }
        let waits_until_ready = is_large_enough(pool.spec.replicas, length);
        let (mut scheduled, mut available, mut without_node) = (0, 0, Vec::new());
        caches.sandboxes.walk_group(&key, pool.metadata.uid(), |member| {
            let pod = caches.pods.group(&key, member.metadata.uid()).pop();
            let Some(pod) = pod.filter(|_| !member.metadata.terminating()) else { return ControlFlow::Continue(()) };
            if pod.is_scheduled() {
                scheduled += 1;
                if !waits_until_ready || is_ready(member, &pod) || is_slow(member) {
                    available += 1;
                }
            } else if let Some(why) = pod.unschedulable() {
                without_node.push((member.clone(), why));
            }
            // A look at every member would make a claim on a large pool slower.
            if available > ahead { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let mut unschedulable = None;
        if scheduled <= ahead {
            // A pod from the template as it is now may fit where an older one does not.
            let is_current = |member: &Sandbox| !Revision::of(&template).has_outdated(member);
            unschedulable = without_node.into_iter().find(|(member, _)| is_current(member)).map(|(_, why)| why);
        }
        if unschedulable.is_some() {
            self.note_progress(&key);
        }
        PoolState { ahead, scheduled, available, unschedulable, stalled_for }.turn()
    }

    /// A new leader meets claims in any order, so their age comes first.
    fn join(&self, claim: Key, pool: &Key, created: Option<Timestamp>) -> Position {
        let mut waiters = self.waiters.borrow_mut();
        waiters.retain(|waiter| waiter.claim != claim || (waiter.pool == *pool && waiter.created == created));
        let position = waiters.iter().position(|waiter| waiter.claim == claim).unwrap_or_else(|| {
            let position = waiters.partition_point(|waiter| waiter.created <= created);
            waiters.insert(position, Waiter { claim, pool: pool.clone(), created, last_progress: Instant::now() });
            position
        });
        let of_this_pool = |waiters: &[Waiter]| waiters.iter().filter(|waiter| waiter.pool == *pool).count();
        let ahead = of_this_pool(&waiters[..position]);
        let length = ahead + of_this_pool(&waiters[position..]);
        Position { ahead, length, stalled_for: waiters[position].last_progress.elapsed() }
    }

    pub(super) fn note_progress(&self, pool: &Key) {
        let now = Instant::now();
        self.waiters.borrow_mut().iter_mut().filter(|it| it.pool == *pool).for_each(|it| it.last_progress = now);
    }

    /// Returns the claim that is then the first on that waitlist.
    pub(super) fn leave(&self, claim: &Key) -> Option<Key> {
        let mut waiters = self.waiters.borrow_mut();
        let position = waiters.iter().position(|waiter| waiter.claim == *claim)?;
        let left = waiters.remove(position);
        waiters.iter().find(|waiter| waiter.pool == left.pool).map(|waiter| waiter.claim.clone())
    }

    /// How many members the pool should have for the claims that have waited of late.
    pub(crate) fn peak_of(&self, pool: &Key) -> usize {
        let mut peaks = self.peaks.borrow_mut();
        peaks.retain(|_, (_, time)| time.elapsed() < GROWN_FOR);
        peaks.get(pool).map_or(0, |(length, _)| LARGEST_GROWN.min(*length))
    }

    pub(crate) fn forget_peak(&self, pool: &Key) {
        self.peaks.borrow_mut().remove(pool);
    }

    pub(crate) fn first_in(&self, pool: &Key) -> Option<Key> {
        self.waiters.borrow().iter().find(|waiter| waiter.pool == *pool).map(|waiter| waiter.claim.clone())
    }
}

/// A pool of one has no member that could be ready sooner.
fn is_large_enough(replicas: i32, claims: usize) -> bool {
    replicas > 1 && usize::try_from(replicas).is_ok_and(|replicas| replicas >= claims)
}

fn is_slow(member: &Sandbox) -> bool {
    created_at(&member.metadata).is_none_or(|created| Timestamp::now().duration_since(created) >= SLOW_START)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key { namespace: String::new(), name: name.into() }
    }

    #[test]
    fn a_claim_passes_another_only_when_there_is_enough_for_both() {
        let full = || Some("full".to_owned());
        for (ahead, scheduled, available, unschedulable, seconds, expected) in [
            (0, 1, 1, None, 0, Turn::Now),
            (1, 1, 1, None, 0, Turn::Later),
            (1, 2, 2, full(), 0, Turn::Now),
            (1, 2, 1, None, 0, Turn::Later),
            (0, 1, 0, None, 60, Turn::Later),
            (0, 0, 0, None, 4, Turn::Later),
            (0, 0, 0, None, 5, Turn::Now),
            (1, 0, 0, None, 60, Turn::Later),
            (0, 0, 0, full(), 60, Turn::Unschedulable("full".into())),
        ] {
            let state =
                PoolState { ahead, scheduled, available, unschedulable, stalled_for: Duration::from_secs(seconds) };
            assert_eq!(state.turn(), expected, "{ahead} {scheduled} {available} {seconds}");
        }
    }

    #[test]
    fn a_pool_waits_for_readiness_only_with_a_choice_and_a_member_for_each_claim() {
        for (replicas, claims, expected) in [(1, 1, false), (2, 1, true), (8, 8, true), (8, 9, false), (-1, 1, false)] {
            assert_eq!(is_large_enough(replicas, claims), expected, "{replicas} {claims}");
        }
    }

    #[test]
    fn each_pool_has_its_own_waitlist_by_age_and_then_by_arrival() {
        let waitlists = Waitlists::default();
        let join = |claim, pool, second| waitlists.join(key(claim), &key(pool), Timestamp::from_second(second).ok());
        let ahead = |claim, pool, second| join(claim, pool, second).ahead;
        assert_eq!([ahead("z", "p", 5), ahead("other", "q", 5), ahead("a", "p", 5)], [0, 0, 1]);
        assert_eq!([ahead("old", "p", 4), ahead("z", "p", 5), ahead("a", "p", 5)], [0, 1, 2]);
        assert_eq!([join("z", "p", 5).length, join("other", "q", 5).length], [3, 1]);
        assert_eq!(waitlists.leave(&key("old")), Some(key("z")));
        // Made anew under its old name, it starts at the back.
        assert_eq!(ahead("z", "p", 6), 1);
        assert_eq!(waitlists.first_in(&key("p")), Some(key("a")));
        assert_eq!(waitlists.leave(&key("other")), None);
    }
}
