//! The `sandbox` commands.

pub(crate) mod attend;
pub(crate) mod command;
pub(crate) mod copy;
pub(crate) mod down;
pub(crate) mod forward;
pub(crate) mod job;
pub(crate) mod list;
pub(crate) mod pools;
pub(crate) mod proxy;
pub(crate) mod result;
pub(crate) mod run;
pub(crate) mod setup;
pub(crate) mod traffic;
pub(crate) mod up;
