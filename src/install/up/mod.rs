//! `sandbox up`. Start at `run.rs`.

pub(crate) mod gateway;
pub(crate) mod images;
pub(crate) mod key_holders;
pub(crate) mod options;
pub(crate) mod plan;
pub(crate) mod pool_checks;
pub(crate) mod refusal;
pub(crate) mod run;
pub(crate) mod snapshot;
pub(crate) mod trial;
pub(crate) mod validate;
