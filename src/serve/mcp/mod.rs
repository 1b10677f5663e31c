//! The MCP server and its tools. Start at `server.rs`.

mod answer;
mod claims;
mod files;
mod interpreter;
pub(crate) mod server;
pub(crate) mod session;
mod tools;
mod transport;
