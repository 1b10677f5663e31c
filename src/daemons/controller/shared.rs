//! What the reconcilers share.

use std::{cell::RefCell, collections::HashSet, time::Instant};

use kube::Client;
use tokio::sync::Notify;

use super::{
    action::Action, caches::Caches, handover::Handover, key::Key, line::Lines, metrics::Metrics, queue::Queue,
    settings::Settings,
};

#[derive(Default)]
pub(super) struct Queues {
    pub(super) sandboxes: Queue,
    pub(super) claims: Queue,
    pub(super) pools: Queue,
    pub(super) templates: Queue,
}

pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) settings: Settings,
    pub(super) caches: Caches,
    pub(super) queues: Queues,
    pub(super) handover: Handover,
    pub(super) lines: Lines,
    pub(super) metrics: Metrics,
    pub(super) stalled_pools: RefCell<HashSet<Key>>,
    pub(super) started: Instant,
    chores: RefCell<Vec<Action>>,
    new_chore: Notify,
}

impl Shared {
    pub(super) fn new(client: Client, settings: Settings) -> Self {
        Self {
            client,
            settings,
            caches: Caches::default(),
            queues: Queues::default(),
            handover: Handover::default(),
            lines: Lines::default(),
            metrics: Metrics::new(),
            stalled_pools: RefCell::default(),
            started: Instant::now(),
            chores: RefCell::default(),
            new_chore: Notify::new(),
        }
    }

    /// For a write that nothing waits on, and that is tried once.
    pub(super) fn later(&self, action: Action) {
        self.chores.borrow_mut().push(action);
        self.new_chore.notify_one();
    }

    pub(super) async fn next_chores(&self) -> Vec<Action> {
        self.new_chore.notified().await;
        self.handover.give_way().await;
        self.chores.take()
    }
}
