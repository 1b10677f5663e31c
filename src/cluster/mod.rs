//! Clusters: finding one, bringing one up with either driver, and reading what it can do.

mod abilities;
mod access;
mod archive;
pub mod doctor;
mod existing;
pub mod gpu_test;
pub mod k3d;
mod kept;
mod kubeconfig;
mod lifecycle;
pub(crate) mod listing;
pub mod local;
pub mod share;
mod state;
mod target;

pub use abilities::{Abilities, GPU};
pub use existing::Existing;
pub(crate) use existing::{import, kubeconfig_of, logs_of};
pub use kubeconfig::Kubeconfig;
pub(crate) use lifecycle::stop;
pub use lifecycle::{down, up};
pub use state::state_folder;
pub use target::Target;

/// The most processes and threads in one pod, on the clusters that k3d-gpu makes.
const PROCESSES_IN_A_POD: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Driver {
    /// k3s in Docker
    K3d,
    /// Kubernetes straight on this machine, in namespaces of its own; needs root
    Local,
}

impl Driver {
    fn word(self) -> &'static str {
        match self {
            Self::K3d => "k3d",
            Self::Local => "local",
        }
    }
}
