//! The API, for the node's own processes.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;

use super::{
    layout::{API_PORT, INSIDE, SERVICES_KUBECONFIG},
    record::Record,
};
use crate::k8s::Connection;

const TIMEOUT: Duration = Duration::from_secs(30);

fn kubeconfig() -> Result<String> {
    Ok(fs::read_to_string(Path::new(INSIDE).join(SERVICES_KUBECONFIG))?)
}

pub(super) fn connect_inside() -> Result<Connection> {
    Connection::of_kubeconfig(&kubeconfig()?, TIMEOUT, TIMEOUT)
}

/// For a process that is about to leave for the machine's network, and its right to read the credentials.
pub(super) fn connect_from_machine(record: &Record) -> Result<impl FnOnce() -> Result<Connection> + use<>> {
    let kubeconfig = kubeconfig()?.replace(&format!("127.0.0.1:{API_PORT}"), &format!("127.0.0.1:{}", record.port));
    Ok(move || Connection::of_kubeconfig(&kubeconfig, TIMEOUT, TIMEOUT))
}
