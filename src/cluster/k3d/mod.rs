//! The driver that runs k3s in Docker, through k3d.

pub(crate) mod add_ons;
pub(crate) mod balloons;
pub(crate) mod config;
pub(crate) mod docker;
pub(crate) mod files;
pub(crate) mod images;
pub(crate) mod listed;
pub(crate) mod program;
pub(crate) mod requirements;
pub(crate) mod start;
pub(crate) mod teardown;
