//! `sandbox up`. Start at `run.rs`.

mod gateway;
pub(crate) mod images;
mod key_holders;
mod loader;
pub(crate) mod options;
pub(crate) mod plan;
mod pool_checks;
pub(crate) mod refusal;
mod router;
mod run;
mod setup;
mod snapshot;
mod trial;
mod validate;
mod volumes;
