//! A second front end: the tools of an MCP server.

mod capped;
pub(crate) mod claims;
pub(crate) mod files;
pub(crate) mod interpreter;
pub(crate) mod server;
pub(crate) mod session;
pub(crate) mod tools;
