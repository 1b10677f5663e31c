//! The MCP server and its tools. Start at `server.rs`.

mod answer;
mod capped;
mod claims;
mod files;
mod interpreter;
pub(crate) mod server;
mod session;
mod tools;
mod transport;
