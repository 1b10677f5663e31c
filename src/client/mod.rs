//! Using sandboxes, through the API server alone.

mod claim;
pub mod command;
pub mod copy;
mod exec;
mod pod;
pub mod proxy;
mod terminal;
mod unpack;

pub use claim::{Claim, Listed, list, remove};
pub use exec::capture;
pub use pod::SandboxPod;
