//! A work queue: each key waits once, never runs twice at a time, and is retried with a growing pause.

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
pub type Again = Option<Duration>;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// A far-off expiry is approached in steps, as the timer's range is limited.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Queue {
    state: RefCell<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    order: VecDeque<Key>,
    waiting: HashSet<Key>,
    running: HashSet<Key>,
}

impl Queue {
    pub fn push(&self, key: Key) {
        let mut state = self.state.borrow_mut();
        if state.waiting.insert(key.clone()) && !state.running.contains(&key) {
            state.order.push_back(key);
            self.wake.notify_one();
        }
    }

    fn start(&self) -> Option<Key> {
        let mut state = self.state.borrow_mut();
        let key = state.order.pop_front()?;
        state.waiting.remove(&key);
        state.running.insert(key.clone());
        Some(key)
    }

    fn finish(&self, key: &Key) {
        let mut state = self.state.borrow_mut();
        state.running.remove(key);
        if state.waiting.contains(key) {
            state.order.push_back(key.clone());
        }
    }

    pub async fn run<F: Future<Output = Result<Again>>>(&self, workers: usize, reconcile: impl Fn(Key) -> F) {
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
                    let again = outcome.unwrap_or_else(|error| {
                        let pause = last_pause.map_or(FIRST_RETRY, |pause| LAST_RETRY.min(pause * 2));
                        // A first failure is mostly a lost race, which the retry settles.
                        if last_pause.is_some() {
                            tracing::warn!("{}/{}: {error:#}", key.namespace, key.name);
                        }
                        pauses.insert(key.clone(), pause);
                        Some(pause)
                    });
                    if let Some(again) = again {
                        timer_of.insert(key.clone(), timers.insert(key, again.min(LONGEST_SLEEP)));
                    }
                }
            }
        }
    }
}
