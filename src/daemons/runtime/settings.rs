//! How the server is set up.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) root: PathBuf,
    pub(crate) time_limit: Duration,
    pub(crate) upload_limit: usize,
    /// In bytes, for one file and for all below the root.
    pub(crate) disk_limit: Option<u64>,
}
