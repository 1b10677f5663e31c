//! How the server is set up.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::extract::State;

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) root: PathBuf,
    /// With none, the string of an `/execute` is only split into words.
    pub(crate) shell: Option<PathBuf>,
    pub(crate) time_limit: Duration,
    pub(crate) upload_limit: usize,
    /// In bytes, for one file and for all below the root.
    pub(crate) disk_limit: Option<u64>,
}

pub(super) type SharedSettings = State<Arc<Settings>>;
