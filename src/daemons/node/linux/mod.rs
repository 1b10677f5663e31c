//! The node's own processes, which need Linux. `namespaces::launch` starts `init`, and that starts the services.

pub(crate) mod agent;
mod containerd;
pub(crate) mod create;
mod disk;
pub(crate) mod gateway;
mod gpus;
pub(crate) mod init;
pub(crate) mod namespaces;
pub(crate) mod network;
mod pods;
mod services;
