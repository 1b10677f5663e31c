//! The command line: flags, signals, stdio and exit codes.

pub(crate) mod arguments;
pub(crate) mod blocking;
pub(crate) mod choices;
pub(crate) mod cluster;
pub(crate) mod controller;
pub(crate) mod entry;
#[cfg(target_os = "linux")]
pub(crate) mod gateway;
pub(crate) mod global;
pub(crate) mod image;
pub(crate) mod internal;
pub(crate) mod invocation;
pub(crate) mod list;
pub(crate) mod mcp;
pub(crate) mod output;
pub(crate) mod target_flags;
pub(crate) mod terminal;
pub(crate) mod values;

pub(crate) mod sandbox;

pub use crate::compat::paths::cli::*;
