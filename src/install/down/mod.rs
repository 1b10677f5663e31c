//! `sandbox down`. Start at `run.rs`.

pub(crate) mod inventory;
pub(crate) mod plan;
pub(crate) mod removal;
mod run;
