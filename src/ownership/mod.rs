//! Whose an object is. Pure: no client and no clock.

pub(crate) mod controller;
pub(crate) mod dependents;
pub(crate) mod installation;
pub(crate) mod judge;
pub(crate) mod managers;
pub(crate) mod marks;
pub(crate) mod verdict;
