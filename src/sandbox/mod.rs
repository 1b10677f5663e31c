//! A handle on one sandbox. Streams, deadlines and cancellation are passed in.

pub(crate) mod choice;
pub(crate) mod claim;
pub(crate) mod command;
pub(crate) mod copy;
pub(crate) mod download;
pub(crate) mod ending;
pub(crate) mod exec;
pub(crate) mod find;
pub(crate) mod forward;
pub(crate) mod git;
pub(crate) mod handle;
pub(crate) mod list;
pub(crate) mod listener;
pub(crate) mod loss;
pub(crate) mod merge;
pub(crate) mod pack;
pub(crate) mod proxy;
pub(crate) mod record;
pub(crate) mod remove;
pub(crate) mod traffic;
pub(crate) mod unpack;
pub(crate) mod upload;
pub(crate) mod usage;
pub(crate) mod variables;
pub(crate) mod witness;
