//! What the tests and the benchmarks take from the crate. No layer uses it.

pub(crate) mod paths;
pub(crate) mod requests;
