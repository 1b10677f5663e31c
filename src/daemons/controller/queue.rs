//! A work queue: each key waits once, never runs twice at a time, and is retried with a growing pause. kube's
//! `Controller` has one too, but only together with its own store.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::Notify;
use tokio_util::time::{DelayQueue, delay_queue};

use super::cache::Key;

/// When to look again, if no change comes first.
pub(super) type Requeue = Option<Duration>;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// A far-off expiry is approached in steps, as the timer's range is limited.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Queue {
    keys: RefCell<Keys>,
    wake: Notify,
}

#[derive(Default)]
struct Keys {
    order: VecDeque<Key>,
    waiting: HashSet<Key>,
    running: HashSet<Key>,
}

impl Queue {
    pub(super) fn push(&self, key: Key) {
        let mut keys = self.keys.borrow_mut();
        if keys.waiting.insert(key.clone()) && !keys.running.contains(&key) {
            keys.order.push_back(key);
            self.wake.notify_one();
        }
    }

    fn start(&self) -> Option<Key> {
        let mut keys = self.keys.borrow_mut();
        let key = keys.order.pop_front()?;
        keys.waiting.remove(&key);
        keys.running.insert(key.clone());
        Some(key)
    }

    fn finish(&self, key: &Key) {
        let mut keys = self.keys.borrow_mut();
        keys.running.remove(key);
        if keys.waiting.contains(key) {
            keys.order.push_back(key.clone());
        }
    }

    pub(super) async fn run<F: Future<Output = Result<Requeue>>>(&self, workers: usize, reconcile: impl Fn(Key) -> F) {
        let mut running = FuturesUnordered::new();
        let mut timers = DelayQueue::<Key>::new();
        let mut timer_of = HashMap::<Key, delay_queue::Key>::new();
        let mut pauses = HashMap::<Key, Duration>::new();
        loop {
            while running.len() < workers.max(1)
                && let Some(key) = self.start()
            {
                if let Some(timer) = timer_of.remove(&key) {
                    timers.remove(&timer);
                }
                let work = reconcile(key.clone());
                running.push(async { (key, work.await) });
            }
            tokio::select! {
                () = self.wake.notified() => {}
                Some(timer) = timers.next() => {
                    timer_of.remove(timer.get_ref());
                    self.push(timer.into_inner());
                }
                Some((key, outcome)) = running.next() => {
                    self.finish(&key);
                    let last_pause = pauses.remove(&key);
                    let requeue = outcome.unwrap_or_else(|error| {
                        let pause = last_pause.map_or(FIRST_RETRY, |pause| LAST_RETRY.min(pause * 2));
                        // A first failure is mostly a lost race, which the retry settles.
                        if last_pause.is_some() {
                            tracing::warn!("{}/{}: {error:#}", key.namespace, key.name);
                        }
                        pauses.insert(key.clone(), pause);
                        Some(pause)
                    });
                    if let Some(requeue) = requeue {
                        timer_of.insert(key.clone(), timers.insert(key, requeue.min(LONGEST_SLEEP)));
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key { namespace: String::new(), name: name.into() }
    }

    #[test]
    fn a_key_waits_once_and_never_runs_twice_at_a_time() {
        // `+a` pushes, `-a` finishes, and `>` starts the next, which is noted, or `.` if there is none.
        for (story, expected) in [
            ("+a +b > > >", "ab."),
            ("+a +b +a > > >", "ab."),
            ("+a > +a >", "a."),
            ("+a > +a +a -a > >", "aa."),
            ("+a > +a +b -a > >", "aba"),
            ("+a > -a >", "a."),
        ] {
            let queue = Queue::default();
            let mut started = String::new();
            for step in story.split(' ') {
                match step.split_at(1) {
                    ("+", name) => queue.push(key(name)),
                    ("-", name) => queue.finish(&key(name)),
                    _ => started += &queue.start().map_or(".".into(), |key| key.name),
                }
            }
            assert_eq!(started, expected, "{story}");
        }
    }

    #[tokio::test]
    async fn a_key_comes_again_after_a_failure_and_when_it_asks_to() {
        let queue = Queue::default();
        let answers = RefCell::new(vec![Ok(None), Ok(Some(FIRST_RETRY)), Err(anyhow::anyhow!("no"))]);
        let is_through = Notify::new();
        let reconcile = async |_| {
            let answer = answers.borrow_mut().pop().unwrap();
            if answers.borrow().is_empty() {
                is_through.notify_one();
            }
            answer
        };
        queue.push(key("a"));
        tokio::select! {
            () = queue.run(1, reconcile) => {}
            () = is_through.notified() => {}
            () = tokio::time::sleep(LAST_RETRY) => {}
        }
        assert_eq!(answers.borrow().len(), 0);
    }
}
