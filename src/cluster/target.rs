//! Which cluster a command talks to, as its flags and variables say.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use crate::k8s::Connection;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);
/// Unless a timeout was asked for, a cluster that is simply down should not cost the whole default.
const DEFAULT_OUTAGE: Duration = Duration::from_secs(15);

/// The flags that choose a cluster, as they were typed.
pub(crate) struct TargetFlags {
    pub(crate) cluster: Option<String>,
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) context: Option<String>,
}

impl TargetFlags {
    /// Each with its value.
    pub(crate) fn given(&self) -> Vec<(&'static str, String)> {
        let flags = [
            ("--cluster", self.cluster.clone()),
            ("--kubeconfig", self.kubeconfig.as_ref().map(|file| file.to_string_lossy().into_owned())),
            ("--context", self.context.clone()),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect()
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) cluster: String,
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) context: Option<String>,
    pub(crate) timeout: Option<Duration>,
}

impl Target {
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Whether `cluster` alone says which cluster it is.
    pub(crate) fn is_by_name(&self) -> bool {
        self.kubeconfig.is_none() && self.context.is_none()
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
