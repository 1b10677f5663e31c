//! The `sandbox` commands. Start at `command.rs`.

pub(crate) mod command;
pub(crate) mod copy;
mod down;
mod forward;
mod list;
mod proxy;
mod run;
mod terminal;
mod up;
