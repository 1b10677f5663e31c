//! Carries out plans against a cluster, safely. Knows nothing of sandboxes.

mod converge;
mod execute;
mod fence;
mod lock;
mod plan;
mod report;
mod send;
mod write;

pub(crate) use converge::*;
pub(crate) use plan::*;
pub(crate) use report::*;
pub(crate) use send::*;
pub(crate) use write::*;
