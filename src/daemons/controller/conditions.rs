//! Builds a status's conditions, and names the reasons why an object cannot be brought to its wanted state.

use jiff::Timestamp;

use crate::api::{Condition, ConditionStatus, Time};

pub(super) struct Conditions<'a> {
    pub(super) old: &'a [Condition],
    pub(super) generation: Option<i64>,
    pub(super) now: Timestamp,
}

impl Conditions<'_> {
    /// The transition time moves only with the status.
    pub(super) fn make(&self, name: &str, status: ConditionStatus, reason: &str, message: &str) -> Condition {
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

/// Each name is the reason in a Ready condition, which clients compare letter for letter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    ReconcilerError,
    InvalidConfiguration,
    InvalidMetadata,
    EnvVarsInjectionRejected,
    VolumeClaimTemplatesError,
    WarmPoolNotFound,
    TemplateNotFound,
    AdoptionConflict,
    SandboxCreatePending,
    ClaimExpired,
}

impl Reason {
    pub(super) fn name(self) -> String {
        format!("{self:?}")
    }

    /// Any other lasts until an object changes, which brings on a new try by itself.
    pub(super) fn is_transient(self) -> bool {
        matches!(self, Self::ReconcilerError | Self::AdoptionConflict | Self::SandboxCreatePending)
    }
}

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) reason: Reason,
    pub(super) message: String,
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let reason =
            if status_code(&error) == Some(422) { Reason::InvalidConfiguration } else { Reason::ReconcilerError };
        let message = match error.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            _ => format!("{error:#}"),
        };
        Self { reason, message }
    }
}

/// The HTTP status of a refused request.
pub(super) fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}
