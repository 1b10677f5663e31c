//! How the server is set up.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub(crate) struct Settings {
    pub listen: SocketAddr,
    pub root: PathBuf,
    pub time_limit: Duration,
    pub upload_limit: usize,
}
