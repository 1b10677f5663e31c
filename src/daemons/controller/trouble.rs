//! Why an object cannot be brought to its wanted state.

/// Each name is the reason in a Ready condition, which clients compare letter for letter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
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

impl Cause {
    pub(super) fn reason(self) -> String {
        format!("{self:?}")
    }

    /// Any other lasts until an object changes, which brings on a new try by itself.
    pub(super) fn may_pass(self) -> bool {
        matches!(self, Self::ReconcilerError | Self::AdoptionConflict | Self::SandboxCreatePending)
    }
}

#[derive(Debug)]
pub(super) struct Trouble {
    pub(super) cause: Cause,
    pub(super) message: String,
}

impl From<anyhow::Error> for Trouble {
    fn from(error: anyhow::Error) -> Self {
        let cause = if code(&error) == Some(422) { Cause::InvalidConfiguration } else { Cause::ReconcilerError };
        let message = match error.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            _ => format!("{error:#}"),
        };
        Self { cause, message }
    }
}

/// The HTTP status of a refused request.
pub(super) fn code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}
