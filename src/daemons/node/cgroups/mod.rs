//! The cgroups of a local cluster, in either version.

pub(crate) mod groups;
pub(crate) mod hierarchy;
pub(crate) mod v1;
pub(crate) mod v2;
pub(crate) mod version;
