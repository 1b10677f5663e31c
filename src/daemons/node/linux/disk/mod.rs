//! Keeps pods within their disk limits. Start at `guard.rs`.

mod enforce;
pub(super) mod guard;
mod usage;
