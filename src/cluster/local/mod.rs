//! The driver that runs Kubernetes on this machine, with no Docker.

pub(crate) mod containerd;
pub(crate) mod halt;
pub(crate) mod logs;
pub(crate) mod pki;
pub(crate) mod placement;
pub(crate) mod proxy_settings;
pub(crate) mod ready;
pub(crate) mod requirements;
pub(crate) mod start;

pub use crate::compat::paths::local::*;
