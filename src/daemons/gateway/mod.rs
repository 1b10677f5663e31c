//! The sandboxes' way out: a proxy that knows each caller's pool. The files beside `proxy/` are pure, and the CLI uses
//! them too.

pub(crate) mod addresses;
pub(crate) mod destination;
pub(crate) mod endpoint;
pub(crate) mod entry;
#[cfg(target_os = "linux")]
pub(crate) mod proxy;
pub(crate) mod record;
pub(crate) mod rules;
