//! What the reconcilers share: settings, caches, queues and deferred writes.

use std::{
    cell::RefCell,
    collections::HashSet,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use kube::Client;
use tokio::sync::Notify;

use super::{
    action::Action,
    cache::Key,
    claim::{adoption::Adoptions, waitlist::Waitlists},
    metrics::Metrics,
    queue::Queue,
    resources::Caches,
};

#[cfg_attr(test, derive(Default))]
pub(crate) struct Settings {
    pub(crate) extensions: bool,
    pub(crate) leader_elect: bool,
    pub(crate) lease_namespace: Option<String>,
    pub(crate) metrics_address: Option<SocketAddr>,
    pub(crate) health_address: Option<SocketAddr>,
    pub(crate) cluster_domain: String,
    pub(crate) label_domains_file: PathBuf,
    pub(crate) sandbox_workers: usize,
    pub(crate) claim_workers: usize,
    pub(crate) pool_workers: usize,
    pub(crate) template_workers: usize,
    pub(crate) max_batch: usize,
    pub(crate) readiness_grace: Duration,
    pub(crate) unschedulable_recheck: Duration,
    pub(crate) replenish_delay: Duration,
    pub(crate) evictable: bool,
    pub(crate) claim_events: bool,
    pub(crate) claim_annotations: bool,
}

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
    pub(super) adoptions: Adoptions,
    pub(super) waitlists: Waitlists,
    pub(super) metrics: Metrics,
    pub(super) stalled_pools: RefCell<HashSet<Key>>,
    pub(super) started: Instant,
    deferred: RefCell<Vec<Action>>,
    has_deferred: Notify,
}

impl Shared {
    pub(super) fn new(client: Client, settings: Settings) -> Self {
        Self {
            client,
            settings,
            caches: Caches::default(),
            queues: Queues::default(),
            adoptions: Adoptions::default(),
            waitlists: Waitlists::default(),
            metrics: Metrics::new(),
            stalled_pools: RefCell::default(),
            started: Instant::now(),
            deferred: RefCell::default(),
            has_deferred: Notify::new(),
        }
    }

    /// For a write that nothing waits on, and that is tried once.
    pub(super) fn defer(&self, action: Action) {
        self.deferred.borrow_mut().push(action);
        self.has_deferred.notify_one();
    }

    pub(super) async fn next_deferred(&self) -> Vec<Action> {
        self.has_deferred.notified().await;
        self.adoptions.yield_to_claims().await;
        self.deferred.take()
    }
}
