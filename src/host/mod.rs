//! What this machine has: CPUs, GPUs and programs.

pub mod cpus;
pub mod cpuset;
pub mod gpus;
pub(crate) mod invocation;
pub mod programs;
pub(crate) mod systemd;
pub(crate) mod uvm;
