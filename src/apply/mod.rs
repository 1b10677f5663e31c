//! Carries out plans against a cluster, safely. Knows nothing of sandboxes.

pub(crate) mod converge;
pub(crate) mod drift;
pub(crate) mod execute;
pub(crate) mod fence;
pub(crate) mod fence_policy;
pub(crate) mod lock;
pub(crate) mod own_node;
pub(crate) mod plan;
pub(crate) mod preflight;
pub(crate) mod report;
pub(crate) mod send;
pub(crate) mod setback;
pub(crate) mod write;

pub use crate::compat::paths::apply::*;
