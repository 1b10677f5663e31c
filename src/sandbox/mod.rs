//! One sandbox, and one job in it from claim to result. Streams, deadlines and cancellation are passed in.

pub(crate) mod batch;
pub(crate) mod capped;
pub(crate) mod changes;
pub(crate) mod claim;
pub(crate) mod copy;
mod exec;
pub(crate) mod file_type;
pub(crate) mod files;
pub(crate) mod find;
pub(crate) mod forward;
pub(crate) mod handle;
pub(crate) mod job;
pub(crate) mod list;
mod node;
pub(crate) mod remove;
pub(crate) mod result;
pub(crate) mod runner;
pub(crate) mod shell;
pub(crate) mod snapshot;
mod wrapper;
