//! Builds a status's conditions.

use jiff::Timestamp;

use crate::api::{Condition, Time, Truth};

pub(super) struct Conditions<'a> {
    pub(super) old: &'a [Condition],
    pub(super) generation: Option<i64>,
    pub(super) now: Timestamp,
}

impl Conditions<'_> {
    /// The transition time moves only with the status.
    pub(super) fn make(&self, name: &str, status: Truth, reason: &str, message: &str) -> Condition {
        let unchanged = self.old.iter().find(|old| old.name == name).filter(|old| old.status == status);
        Condition {
            name: name.into(),
            status,
            reason: reason.into(),
            message: format!("{message:.4096}"),
            observed_generation: self.generation,
            last_transition_time: unchanged.map_or_else(|| Time::new(self.now), |old| old.last_transition_time.clone()),
        }
    }
}
