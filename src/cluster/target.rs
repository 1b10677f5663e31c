//! Which cluster a command talks to, as its flags and variables say.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use crate::k8s::connection::Connection;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);
/// Unless a timeout was asked for, a cluster that is simply down should not cost the whole default.
const DEFAULT_OUTAGE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Target {
    pub cluster: String,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub timeout: Option<Duration>,
}

impl Target {
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub(crate) fn own_context(&self) -> String {
        format!("k3d-{}", self.cluster)
    }

    pub(super) fn outage(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_OUTAGE)
    }

    /// To the cluster of a kubeconfig that a driver made. It may still be starting.
    pub(super) fn connect_to(&self, kubeconfig: &str) -> Result<Connection> {
        Connection::of_kubeconfig(kubeconfig, self.timeout(), self.outage())
    }
}
