//! The node's own processes, which need Linux. `namespaces::launch` starts `init`, and that starts the services.

pub(crate) mod agent;
mod bundle;
mod containerd;
pub(crate) mod create;
mod disk;
pub(crate) mod exec;
pub(crate) mod gateway;
mod gpus;
pub(crate) mod init;
mod jobs;
pub(crate) mod namespaces;
pub(crate) mod network;
mod pods;
mod services;
mod setuid;
mod snapshots;
