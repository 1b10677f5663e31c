//! The driver that runs Kubernetes on this machine, with no Docker.

pub(crate) mod containerd;
mod logins;
mod pki;
pub(super) mod ready;
pub(crate) mod requirements;
pub(super) mod start;
pub(super) mod teardown;
