//! The folders of the crate. `docs/architecture.md` gives the order in which they may import each other.

#![deny(unsafe_code)]
#![warn(unreachable_pub)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the local node uses some"))]

#[allow(clippy::duplicated_attributes, reason = "two printer columns may have one type")]
mod api;
mod apply;
mod cli;
mod cluster;
mod daemons;
mod doctor;
mod finding;
#[cfg(test)]
#[allow(dead_code, reason = "only the suite uses some")]
mod fixtures;
mod id;
mod image;
mod install;
mod k8s;
mod ownership;
mod pool;
mod sandbox;
mod serve;
mod sys;
#[doc(hidden)]
pub mod testing;

pub use cli::entry::main;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[cfg(test)]
extern crate self as k3d_gpu;
