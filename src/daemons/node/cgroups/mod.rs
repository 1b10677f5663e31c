//! The cgroups of a local cluster, in either version.

pub(crate) mod groups;
pub(crate) mod hierarchy;
pub(super) mod version;
