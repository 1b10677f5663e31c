//! The folders of the crate. `docs/architecture.md` gives the order in which they may import each other.

#![deny(unsafe_code)]
#![warn(unreachable_pub)]

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub use compat::paths::{object, transport, yaml};

#[allow(clippy::duplicated_attributes, reason = "two printer columns may have one type")]
pub mod api;
pub mod apply;
mod checks;
pub mod cli;
pub mod cluster;
mod compat;
mod config;
mod controller;
mod finding;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod gateway;
pub mod host;
mod id;
mod image;
mod install;
mod k8s;
mod mcp;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]
mod node;
mod ownership;
mod process;
mod profile;
mod report;
mod runtime;
mod sandbox;

#[cfg(test)]
extern crate self as k3d_gpu;
#[cfg(test)]
mod tests;
