//! The cgroups of a local cluster, in either version.

pub(crate) mod groups;
pub(super) mod hierarchy;
pub(super) mod version;
