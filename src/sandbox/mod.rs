//! A handle on one sandbox. Streams, deadlines and cancellation are passed in.

pub(crate) mod capped;
pub(crate) mod claim;
pub(crate) mod command;
pub(crate) mod copy;
pub(crate) mod exec;
pub(crate) mod find;
pub(crate) mod forward;
pub(crate) mod handle;
pub(crate) mod job;
pub(crate) mod list;
pub(crate) mod remove;
pub(crate) mod shell;
pub(crate) mod wrapper;
