//! The tests that span several layers and need no root and no cluster.

mod cores;
mod crds;
#[allow(dead_code, reason = "only the suite uses some")]
mod fixtures;
#[cfg(target_os = "linux")]
mod gateway;
mod gateway_rules;
mod k3d_config;
mod layout;
mod manual;
mod marks;
mod plans;
mod pool_file;
mod reports;
mod world;
