//! The proxy itself, which needs Linux. Start at `server.rs`.

pub(crate) mod access;
pub(crate) mod dial;
mod directory;
mod failure;
pub(crate) mod limits;
mod redaction;
mod resolver;
pub(crate) mod server;
mod session;
mod splice;
mod targets;
#[cfg(test)]
mod tests;
mod traffic_log;
pub(crate) mod upstream;
