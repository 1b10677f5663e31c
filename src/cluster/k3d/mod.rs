//! The driver that runs k3s in Docker, through k3d.

pub(crate) mod add_ons;
pub(crate) mod balloons;
mod config;
pub(crate) mod docker;
pub(super) mod files;
pub(crate) mod images;
pub(crate) mod listed;
pub(crate) mod network;
pub(crate) mod program;
pub(crate) mod requirements;
pub(super) mod start;
pub(super) mod teardown;
