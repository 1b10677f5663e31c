//! Results as text and JSON.

pub(crate) mod page;
pub(crate) mod print;
pub(crate) mod text;
