//! The node of a local cluster. `linux/` runs inside its namespaces, and the host's side uses the rest too.

pub(crate) mod cgroups;
pub(crate) mod classes;
pub(crate) mod folder;
pub(crate) mod layout;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
pub(crate) mod record;
pub(crate) mod requests;
