//! The `sandbox` commands. Start at `command.rs`.

mod batch;
pub(crate) mod command;
pub(crate) mod copy;
mod down;
mod forward;
mod list;
mod proxy;
pub(super) mod run;
mod terminal;
mod up;
