//! The target and the two drivers, on the host's side.

pub(crate) mod abilities;
pub(crate) mod absence;
pub(crate) mod access;
pub(crate) mod advice;
pub(crate) mod connect;
pub(crate) mod disk;
pub(crate) mod driver;
pub(crate) mod existing;
pub(crate) mod hardware;
pub(crate) mod images;
pub(crate) mod kept;
pub(crate) mod lifecycle;
pub(crate) mod listing;
pub(crate) mod prerequisites;
pub(crate) mod scope;
pub(crate) mod target;

pub mod k3d;

pub mod local;

pub use crate::compat::paths::cluster::*;
