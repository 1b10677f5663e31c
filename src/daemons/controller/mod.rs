//! The built-in controller: a pure `decide` and a thin `reconcile` for each kind.

pub(crate) mod action;
pub(crate) mod blueprint;
pub(crate) mod cache;
pub(crate) mod caches;
pub(crate) mod children;
pub(crate) mod claim;
pub(crate) mod claim_decision;
pub(crate) mod claim_status;
pub(crate) mod conditions;
pub(crate) mod handover;
pub(crate) mod key;
pub(crate) mod lead;
pub(crate) mod line;
pub(crate) mod metrics;
pub(crate) mod pod_metadata;
pub(crate) mod pool;
pub(crate) mod pool_decision;
pub(crate) mod queue;
pub(crate) mod requests;
pub(crate) mod routes;
#[cfg(test)]
mod samples;
pub(crate) mod sandbox;
pub(crate) mod sandbox_decision;
pub(crate) mod sandbox_status;
pub(crate) mod settings;
pub(crate) mod shared;
pub(crate) mod surroundings;
pub(crate) mod template;
pub(crate) mod trouble;
pub(crate) mod unread;
pub(crate) mod watch;
