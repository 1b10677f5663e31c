//! The templates and pools that k3d-gpu offers, and their rendering into objects.

pub(crate) mod container;
pub(crate) mod description;
mod fields;
pub(crate) mod file;
pub(crate) mod network;
pub(crate) mod profile;
pub(crate) mod readiness;
pub(crate) mod render;
pub(crate) mod setup;
mod template;
#[cfg(test)]
mod tests;
pub(crate) mod user;
pub(crate) mod volumes;
pub(crate) mod wanted;
