//! The built-in controller: a pure `decide` and a thin `reconcile` for each kind.

mod action;
mod cache;
mod claim;
mod conditions;
#[cfg(test)]
mod fixtures;
pub(crate) mod manager;
mod metrics;
mod pod_template;
mod pool;
mod queue;
mod raw_object;
mod requests;
mod resources;
mod sandbox;
pub(crate) mod shared;
mod template;
mod watch;
