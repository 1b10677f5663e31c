//! How the server is set up.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub(crate) struct Settings {
    pub listen: SocketAddr,
    pub root: PathBuf,
    pub time_limit: Duration,
    pub upload_limit: usize,
    /// In bytes, for one file and for all below the root.
    pub disk_limit: Option<u64>,
}
