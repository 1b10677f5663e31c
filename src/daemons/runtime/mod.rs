//! The HTTP server inside a sandbox, compatible with upstream's python-runtime.

pub(super) mod disk;
mod execute;
mod files;
pub(crate) mod init;
pub(crate) mod server;
pub(crate) mod shared;
