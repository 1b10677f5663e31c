//! The command line: flags, signals, stdio and exit codes.

pub(crate) mod cluster;
pub(crate) mod controller;
pub(crate) mod daemons;
pub(crate) mod entry;
#[cfg(target_os = "linux")]
mod gateway;
pub(crate) mod image;
pub(crate) mod invocation;
pub(crate) mod mcp;
pub(crate) mod page;
pub(crate) mod report;
pub(crate) mod sandbox;
pub(crate) mod target_flags;
#[cfg(test)]
mod tests;
pub(crate) mod values;
