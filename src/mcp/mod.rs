//! A second front end: the tools of an MCP server.

pub(crate) mod capped;
pub(crate) mod catalogue;
pub(crate) mod commands;
pub(crate) mod files;
pub(crate) mod holdings;
pub(crate) mod interpreter;
pub(crate) mod server;
pub(crate) mod shell;
pub(crate) mod workshop;
