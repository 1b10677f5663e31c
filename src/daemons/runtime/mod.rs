//! The HTTP server inside a sandbox, compatible with upstream's python-runtime.

pub(crate) mod confinement;
pub(crate) mod disk;
pub(crate) mod execute;
pub(crate) mod failure;
pub(crate) mod files;
pub(crate) mod init;
pub(crate) mod processes;
pub(crate) mod root;
pub(crate) mod server;
pub(crate) mod settings;
pub(crate) mod upload;
