//! Keeps pods within their disk limits. Start at `guard.rs`.

pub(super) mod enforce;
pub(super) mod guard;
pub(super) mod usage;
