//! This process and its children: variables, signals, streams, progress and time limits.

pub(crate) mod child;
pub(crate) mod environment;
pub(crate) mod progress;
pub(crate) mod proxy;
pub(crate) mod signal;
pub(crate) mod stdio;
