//! How far something is that a command waits for.

use anyhow::Result;

use super::kinds;
use crate::{finding::Finding, id::Id};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Readiness {
    Met,
    Waiting(Id, String),
    /// Will not come right unaided, so the wait ends early.
    Stuck(Finding),
    /// What was awaited is gone.
    Vanished(Id),
}

impl Readiness {
    /// For a row of `status`: `ready` if met, else the reason.
    pub(crate) fn health(self, ready: impl Into<String>) -> Result<String, String> {
        match self {
            Self::Met => Ok(ready.into()),
            Self::Waiting(id, why) | Self::Stuck(Finding { object: Some(id), evidence: why, .. })
                if id.kind == kinds::POD =>
            {
                Err(format!("pod {}: {why}", id.name))
            }
            Self::Waiting(_, why) | Self::Stuck(Finding { evidence: why, .. }) => Err(why),
            Self::Vanished(_) => Err("missing".into()),
        }
    }

    /// Empty if it is met.
    pub(crate) fn reason(self) -> String {
        self.health("").err().unwrap_or_default()
    }

    /// The worst among `states`, unless all are met.
    pub(crate) fn worst(states: impl IntoIterator<Item = Self>) -> Option<Self> {
        states.into_iter().filter(|state| *state != Self::Met).max_by_key(|state| matches!(state, Self::Stuck(_)))
    }
}
