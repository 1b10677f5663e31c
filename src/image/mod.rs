//! Image archives, the built-in images, and layers of packages.

pub(crate) mod archive;
pub(crate) mod builtin;
pub(crate) mod cache;
pub(crate) mod credentials;
pub(crate) mod inputs;
pub(crate) mod installer;
pub(crate) mod layer;
pub(crate) mod libraries;
pub(crate) mod names;
pub(crate) mod packages;
pub(crate) mod public;
pub(crate) mod python;
pub(crate) mod requirements;
pub(crate) mod settings;
pub(crate) mod system;
