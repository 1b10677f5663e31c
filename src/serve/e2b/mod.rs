//! A server for E2B's SDKs. It plays E2B's API, and the two daemons that E2B has in each sandbox. Start at `server.rs`.

mod call;
mod code;
mod entries;
mod files;
mod options;
mod processes;
mod refusal;
mod sandbox;
mod sandboxes;
pub(crate) mod server;
mod watch;
