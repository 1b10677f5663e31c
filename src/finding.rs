//! What commands find: objects kept, problems, and checks.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use crate::id::Id;

/// Stable codes for scripts; `docs/reference/json.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Reason {
    ForeignController,
    TakenOver,
    ForeignCrd,
    ForeignObject,
    Unmarked,
    SandboxObject,
    ClaimHasVolume,
    Workload,
    NamespaceContent,
    NamespaceNotEmpty,
    DiscoveryFailed,
    InUse,
    RunInProgress,
    OtherUser,
    OtherProject,
    NoController,
    NoExtensions,
    VersionNotServed,
    StoredVersion,
    NewerInstall,
    NoGpu,
    DiskFull,
    Terminating,
    Forbidden,
    ReadFailed,
    WriteFailed,
    Locked,
    Timeout,
    Unhealthy,
    Interrupted,
    Usage,
    Error,
}

impl Reason {
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Finding>().map_or(Self::Error, |finding| finding.reason)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Finding {
    pub(crate) object: Option<Id>,
    pub(crate) owner: Option<String>,
    pub(crate) evidence: String,
    pub(crate) reason: Reason,
}

impl Finding {
    pub(crate) fn new(reason: Reason, evidence: impl Into<String>) -> Self {
        Self { object: None, owner: None, evidence: evidence.into(), reason }
    }

    pub(crate) fn about(object: &Id, reason: Reason, evidence: impl Into<String>) -> Self {
        Self { object: Some(object.clone()), ..Self::new(reason, evidence) }
    }

    pub(crate) fn owned_by(self, owner: impl Into<String>) -> Self {
        Self { owner: Some(owner.into()), ..self }
    }
}

impl From<anyhow::Error> for Finding {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(Reason::Error, format!("{error:#}")))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) => write!(formatter, "{object}: {}", self.evidence),
            None => formatter.write_str(&self.evidence),
        }
    }
}

impl std::error::Error for Finding {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Ok,
    Warn,
    Fail,
}

/// One row of `status` or `doctor`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Check {
    pub(crate) name: String,
    pub(crate) state: State,
    pub(crate) detail: String,
    pub(crate) fix: Option<String>,
    pub(crate) object: Option<Id>,
}

impl Check {
    pub(crate) fn new(state: State, name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), state, detail: detail.into(), fix: None, object: None }
    }

    pub(crate) fn ok(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self::new(State::Ok, name, detail)
    }

    pub(crate) fn of(object: &Id, health: Result<String, String>) -> Self {
        let state = if health.is_ok() { State::Ok } else { State::Fail };
        Self { object: Some(object.clone()), ..Self::new(state, object.to_string(), health.unwrap_or_else(|why| why)) }
    }

    /// The fix is kept only where there is something to fix.
    pub(crate) fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: (self.state != State::Ok).then(|| fix.into()), ..self }
    }
}

/// The error in other words, with its reason code and its object.
pub(crate) fn reworded(error: impl Into<Finding>, reword: impl FnOnce(&str) -> String) -> anyhow::Error {
    let finding = error.into();
    Finding { evidence: reword(&finding.evidence), ..finding }.into()
}

pub(crate) fn adding(error: impl Into<Finding>, more: &str) -> anyhow::Error {
    reworded(error, |evidence| format!("{evidence}{more}"))
}

/// For a read that the command can do without: what this user may not read is taken to be absent.
pub(crate) fn unless_forbidden<T: Default>(read: Result<T>) -> Result<T> {
    match read {
        Err(error) if Reason::of(&error) == Reason::Forbidden => Ok(T::default()),
        outcome => outcome,
    }
}
