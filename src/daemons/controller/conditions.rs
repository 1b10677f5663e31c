//! Builds a status's conditions.

use jiff::Timestamp;

use crate::api::{Condition, Time, Truth};

fn find<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.name == name)
}

pub(super) struct Conditions<'a> {
    pub(super) old: &'a [Condition],
    pub(super) generation: Option<i64>,
    pub(super) now: Timestamp,
}

impl Conditions<'_> {
    /// The transition time moves only with the status.
    pub(super) fn make(&self, name: &str, status: Truth, reason: &str, message: &str) -> Condition {
        let unchanged = find(self.old, name).filter(|old| old.status == status);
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
