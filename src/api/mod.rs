//! The four agent-sandbox kinds as types, and the names that go with them.

pub(crate) mod abilities;
mod common;
mod conditions;
pub(crate) mod containers;
pub mod crds;
mod extensions;
pub mod keys;
mod names;
mod sandbox;

pub(crate) use conditions::*;
pub use {common::*, extensions::*, names::*, sandbox::*};
