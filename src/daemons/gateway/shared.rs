//! What every connection of one gateway has in common.

use std::net::SocketAddr;

use ipnet::IpNet;
use tokio::sync::watch;
use tokio_rustls::TlsConnector;

use super::{dial::Machine, directory::Directory, journal::Journal, limits::Limits};

pub(crate) struct Settings {
    /// The gateway's, as sandboxes have it.
    pub(crate) address: SocketAddr,
    pub(crate) machine: Machine,
    /// The cluster's own addresses, where they look public.
    pub(crate) cluster_ranges: Vec<IpNet>,
    pub(crate) limits: Limits,
    pub(crate) tls: TlsConnector,
}

pub(crate) struct Gateway {
    pub(crate) settings: Settings,
    pub(crate) directory: watch::Receiver<Directory>,
    pub(crate) journal: Journal,
}
