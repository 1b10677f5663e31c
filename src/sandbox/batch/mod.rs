//! Many jobs, several at a time. Start at `schedule.rs`.

pub(crate) mod lines;
pub(crate) mod schedule;
mod worker;
