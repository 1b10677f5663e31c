//! A Kubernetes client that knows nothing of k3d-gpu's work.

pub(crate) mod channels;
mod connection;
mod discovery;
pub(crate) mod health;
pub(crate) mod image_reference;
pub(crate) mod kinds;
mod kubeconfig;
mod lease;
pub(crate) mod names;
mod object;
mod pod;
mod quantity;
mod read;
pub(crate) mod transport;
mod typed;
mod wait;
mod workload;
pub(crate) mod write;
pub(crate) mod yaml;

pub(crate) use connection::*;
pub(crate) use discovery::*;
pub(crate) use kubeconfig::*;
pub(crate) use lease::*;
pub(crate) use object::*;
pub use object::{items, text};
pub(crate) use pod::*;
pub(crate) use quantity::*;
pub(crate) use read::*;
pub(crate) use typed::*;
pub(crate) use wait::*;
pub(crate) use workload::*;
