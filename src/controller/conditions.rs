//! Builds a status's conditions.

use jiff::Timestamp;

use crate::api::{Condition, Sandbox, Time, Truth};

pub const READY: &str = "Ready";
pub const FINISHED: &str = "Finished";

pub fn find<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.name == name)
}

pub fn of_sandbox<'a>(sandbox: &'a Sandbox, name: &str) -> Option<&'a Condition> {
    find(&sandbox.status.as_ref()?.conditions, name)
}

pub fn is_true(condition: Option<&Condition>) -> bool {
    condition.is_some_and(|condition| condition.status == Truth::True)
}

pub struct Conditions<'a> {
    pub old: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// The transition time moves only with the status.
    pub fn make(&self, name: &str, status: Truth, reason: &str, message: &str) -> Condition {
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
