//! k3d-gpu's modules. Each imports only from those listed after it.

#![deny(unsafe_code)]

pub mod cli;

pub mod report;

pub mod install;

pub mod profile;

pub mod client;

pub mod cluster;

pub mod apply;

pub mod ownership;

pub mod host;

pub mod controller;

pub mod runtime;

pub mod api;

mod child;
mod credential;
pub mod finding;
pub mod lease;
pub mod object;
pub mod progress;
mod quantity;
pub mod signal;
pub mod transport;
pub mod yaml;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[cfg(test)]
extern crate self as k3d_gpu;
#[cfg(test)]
mod tests;
