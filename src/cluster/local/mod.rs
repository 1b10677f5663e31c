//! The driver that runs Kubernetes on this machine, with no Docker.

pub(crate) mod containerd;
pub(crate) mod pki;
pub(crate) mod ready;
pub(crate) mod requirements;
pub(crate) mod start;
pub(crate) mod teardown;
