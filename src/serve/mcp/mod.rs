//! The MCP server and its tools. Start at `server.rs`.

mod answer;
mod cell;
mod claims;
mod files;
pub(crate) mod server;
pub(crate) mod session;
mod tools;
mod transport;
