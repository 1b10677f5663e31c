//! The four agent-sandbox kinds as types, and the names that go with them.

pub(crate) mod abilities;
pub(crate) mod crds;
mod extensions;
pub(crate) mod keys;
mod names;
mod sandbox;
pub(crate) mod share;
mod status;

pub(crate) use extensions::*;
pub(crate) use names::*;
pub(crate) use sandbox::*;
pub(crate) use status::*;
