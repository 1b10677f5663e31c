//! The API, for the node's own processes.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;

use super::layout::{INSIDE, SERVICES_KUBECONFIG};
use crate::k8s::Connection;

pub(super) const API_TIMEOUT: Duration = Duration::from_secs(30);

/// The kubeconfig of the node's own processes.
pub(super) fn services_kubeconfig() -> Result<String> {
    Ok(fs::read_to_string(Path::new(INSIDE).join(SERVICES_KUBECONFIG))?)
}

pub(super) fn connect_inside() -> Result<Connection> {
    Connection::of_kubeconfig(&services_kubeconfig()?, API_TIMEOUT, API_TIMEOUT)
}
