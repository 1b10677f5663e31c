//! Front ends for other programs, each thin over `sandbox`, and what they share.

mod claimed;
pub(crate) mod e2b;
mod interpreter;
pub(crate) mod listener;
pub(crate) mod mcp;
pub(crate) mod proxy;
mod python;
mod relay;
