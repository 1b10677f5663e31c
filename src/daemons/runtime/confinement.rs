//! Sees that the sandbox is shut in, before the server answers and so makes it ready.

use std::{
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, bail};

use crate::sys::variables::variable;

/// Kubernetes shows this file's text as the reason why a container ended.
const TERMINATION_LOG: &str = "/dev/termination-log";
const OPEN: &str = "the node's firewall does not hold: a sandbox reached the API server. Restart the cluster with \
                    `k3d-gpu stop` and `up`; or run without confinement: k3d-gpu sandbox up --allow-open-network";

/// The API server always listens, and no pool allows it.
pub(crate) fn check() -> Result<()> {
    let address = || {
        let host = variable("KUBERNETES_SERVICE_HOST")?.parse().ok()?;
        Some(SocketAddr::new(host, variable("KUBERNETES_SERVICE_PORT")?.parse().ok()?))
    };
    let address = address().context("cannot check the network: kubelet gave no address of the API server")?;
    if TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok() {
        // The error says the same in the log.
        let _ = std::fs::write(TERMINATION_LOG, OPEN);
        bail!(OPEN);
    }
    Ok(())
}
