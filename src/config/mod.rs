//! Variables, the built-in files, and the state folder.

pub(crate) mod share;
pub(crate) mod state;
pub(crate) mod variables;
