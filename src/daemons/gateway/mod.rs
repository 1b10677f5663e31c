//! The sandboxes' way out: a proxy that knows each caller's pool.

#[cfg(target_os = "linux")]
pub(crate) mod access;
pub(crate) mod addresses;
#[cfg(target_os = "linux")]
pub(crate) mod bulk;
pub(crate) mod destination;
#[cfg(target_os = "linux")]
pub(crate) mod dial;
#[cfg(target_os = "linux")]
pub(crate) mod directory;
pub(crate) mod endpoint;
pub(crate) mod entry;
#[cfg(target_os = "linux")]
pub(crate) mod failure;
#[cfg(target_os = "linux")]
pub(crate) mod follow;
#[cfg(target_os = "linux")]
pub(crate) mod journal;
#[cfg(target_os = "linux")]
pub(crate) mod limits;
pub(crate) mod record;
#[cfg(target_os = "linux")]
pub(crate) mod redaction;
pub(crate) mod rules;
#[cfg(test)]
mod rules_tests;
#[cfg(target_os = "linux")]
pub(crate) mod server;
#[cfg(target_os = "linux")]
pub(crate) mod session;
#[cfg(target_os = "linux")]
pub(crate) mod shared;
#[cfg(target_os = "linux")]
pub(crate) mod spellings;
#[cfg(all(test, target_os = "linux"))]
mod tests;
#[cfg(target_os = "linux")]
pub(crate) mod tunnel;
#[cfg(target_os = "linux")]
pub(crate) mod upstream;
