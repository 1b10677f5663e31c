//! This machine and this process: CPUs, GPUs, programs, environment variables, folders, signals and progress.

pub(crate) mod child;
pub(crate) mod cpus;
pub(crate) mod digest;
pub(crate) mod gpus;
pub(crate) mod invocation;
pub(crate) mod programs;
pub(crate) mod progress;
pub(crate) mod proxy;
pub(crate) mod signal;
pub(crate) mod state;
pub(crate) mod stdio;
pub(crate) mod variables;
