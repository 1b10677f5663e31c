//! `sandbox up`. Start at `run.rs`.

mod gateway;
mod images;
mod key_holders;
pub(crate) mod options;
pub(crate) mod plan;
mod pool_checks;
pub(crate) mod refusal;
mod run;
mod snapshot;
mod trial;
mod validate;
