//! Front ends for other programs, each thin over `sandbox`.

pub(crate) mod listener;
pub(crate) mod mcp;
pub(crate) mod proxy;
