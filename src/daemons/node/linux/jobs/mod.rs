//! Runs the jobs of a batch, each in a new container beside a sandbox's own. Start at `server.rs`.

mod limits;
mod network;
mod server;
mod slot;

pub(super) use server::serve;
