//! What runs inside a local cluster's namespaces, and what the host's side shares with it.

pub(crate) mod agent;
#[cfg(target_os = "linux")]
pub(crate) mod cards;
pub(crate) mod connection;
pub(crate) mod containerd;
pub(crate) mod crun;
pub(crate) mod disk_guard;
pub(crate) mod disk_use;
#[cfg(target_os = "linux")]
pub(crate) mod door;
pub(crate) mod folder;
pub(crate) mod handlers;
#[cfg(target_os = "linux")]
pub(crate) mod init;
pub(crate) mod layout;
#[cfg(target_os = "linux")]
pub(crate) mod namespaces;
pub(crate) mod network;
pub(crate) mod process;
pub(crate) mod record;
pub(crate) mod sandbox_pods;
pub(crate) mod script;
pub(crate) mod services;
pub(crate) mod snapshotter;
pub(crate) mod volumes;

pub(crate) mod cgroups;
