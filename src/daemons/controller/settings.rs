//! How the controller is set up.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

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
