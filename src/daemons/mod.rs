//! What runs inside a cluster.

pub(crate) mod controller;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) mod gateway;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) mod node;
pub(crate) mod runtime;
