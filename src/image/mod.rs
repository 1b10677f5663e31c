//! Image archives, the built-in images, and layers of packages.

pub(crate) mod archive;
pub(crate) mod builtin;
pub(crate) mod cache;
mod credentials;
mod host_files;
mod inputs;
mod installer;
mod layer;
pub(crate) mod packages;
mod python;
pub(crate) mod requirements;
mod settings;
pub(crate) mod system;
