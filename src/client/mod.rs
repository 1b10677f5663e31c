//! Using sandboxes, through the API server alone.

mod claim;
pub mod command;
pub mod copy;
mod exec;
mod list;
mod loss;
mod pack;
mod pod;
pub mod proxy;
mod terminal;
mod unpack;
mod witness;

pub use claim::{Claim, remove};
pub use exec::capture;
pub(crate) use list::list_with_losses;
pub use list::{Listed, list};
pub use pod::SandboxPod;
pub(crate) use pod::own_container;
