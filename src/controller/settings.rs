//! How the controller is set up.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub(crate) struct Settings {
    pub extensions: bool,
    pub leader_elect: bool,
    pub lease_namespace: Option<String>,
    pub metrics_address: Option<SocketAddr>,
    pub health_address: Option<SocketAddr>,
    pub cluster_domain: String,
    pub label_domains_file: PathBuf,
    pub sandbox_workers: usize,
    pub claim_workers: usize,
    pub pool_workers: usize,
    pub template_workers: usize,
    pub max_batch: usize,
    pub readiness_grace: Duration,
    pub unschedulable_recheck: Duration,
    pub replenish_delay: Duration,
    pub evictable: bool,
    pub claim_events: bool,
    pub claim_annotations: bool,
}
