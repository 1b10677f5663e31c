//! The API, from inside the cluster's namespaces.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;

use super::layout::{INSIDE, SERVICES_KUBECONFIG};
use crate::k8s::connection::Connection;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn connect_inside() -> Result<Connection> {
    let kubeconfig = fs::read_to_string(Path::new(INSIDE).join(SERVICES_KUBECONFIG))?;
    Connection::of_kubeconfig(&kubeconfig, TIMEOUT, TIMEOUT)
}
