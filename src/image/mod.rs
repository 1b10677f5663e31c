//! Image archives, the built-in images, and the layers of packages and of setups.

pub(crate) mod archive;
pub(crate) mod builtin;
pub(crate) mod cache;
mod credentials;
pub(crate) mod derived;
mod host_files;
mod inputs;
mod installer;
mod layer;
pub(crate) mod packages;
pub(crate) mod pip;
mod python;
pub(crate) mod requirements;
mod settings;
pub(crate) mod system;
