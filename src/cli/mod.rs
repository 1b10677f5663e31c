//! The command line: flags, signals, stdio and exit codes.

mod cluster;
mod controller;
mod daemons;
mod e2b;
pub(crate) mod entry;
#[cfg(target_os = "linux")]
mod gateway;
mod image;
mod invocation;
mod mcp;
mod page;
mod report;
mod router;
mod sandbox;
mod target_flags;
#[cfg(test)]
mod tests;
mod values;
