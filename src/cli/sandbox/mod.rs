//! The `sandbox` commands.

pub(crate) mod command;
pub(crate) mod copy;
pub(crate) mod down;
pub(crate) mod forward;
pub(crate) mod list;
pub(crate) mod proxy;
pub(crate) mod run;
pub(crate) mod terminal;
pub(crate) mod up;
