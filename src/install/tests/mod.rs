//! The plans of `up` and `down` together, on clusters that are made up.

mod plans;
pub(crate) mod world;
