//! The target and the two drivers, on the host's side.

pub(crate) mod abilities;
pub(crate) mod access;
pub(crate) mod advice;
pub(crate) mod connect;
pub(crate) mod disk;
pub(crate) mod driver;
pub(crate) mod existing;
pub(crate) mod images;
pub(crate) mod k3d;
mod kept;
pub(crate) mod lifecycle;
pub(crate) mod listing;
pub(crate) mod local;
pub(crate) mod target;
