//! Image archives, the built-in images, and layers of packages.

pub(crate) mod archive;
pub(crate) mod builtin;
pub(crate) mod cache;
pub(crate) mod credentials;
pub(crate) mod host_files;
pub(crate) mod inputs;
pub(crate) mod layer;
pub(crate) mod packages;
pub(crate) mod python;
pub(crate) mod requirements;
pub(crate) mod settings;
pub(crate) mod system;
