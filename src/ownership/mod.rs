//! Whose an object is. Pure: no client and no clock.

mod dependents;
mod installation;
mod managers;
mod marks;
mod verdict;

pub(crate) use dependents::*;
pub(crate) use installation::*;
pub(crate) use managers::*;
pub(crate) use marks::*;
pub(crate) use verdict::*;
