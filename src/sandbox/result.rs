//! How a job ended. As JSON, this is what `--result` writes.

use serde::{Serialize, Serializer};

use super::handle::ExceededLimit;
use crate::cluster::advice;

pub(super) const TIMED_OUT: u8 = 124;
/// Every smaller exit code may be the command's own.
pub(crate) const OWN_FAILURE: u8 = 125;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum EndReason {
    Exited,
    Timeout,
    OutOfMemory,
    DiskFull,
    Interrupted,
    SandboxLost,
    #[default]
    NotStarted,
}

impl From<ExceededLimit> for EndReason {
    fn from(limit: ExceededLimit) -> Self {
        match limit {
            ExceededLimit::Memory => Self::OutOfMemory,
            ExceededLimit::Disk => Self::DiskFull,
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobResult {
    pub(crate) exit_code: u8,
    pub(crate) reason: EndReason,
    pub(crate) sandbox: Option<String>,
    pub(crate) wait_seconds: f64,
    pub(crate) run_seconds: f64,
    pub(crate) peak_memory_bytes: Option<u64>,
    /// k3d-gpu's own failure.
    #[serde(serialize_with = "described")]
    pub(crate) error: Option<anyhow::Error>,
    /// What the command's own output does not show of its end.
    #[serde(skip)]
    pub(crate) note: Option<String>,
    /// Why a command that was cut short could not be killed.
    #[serde(skip)]
    pub(crate) may_still_run: Option<anyhow::Error>,
    /// The sandbox may hold files that were asked for and did not come out.
    #[serde(skip)]
    pub(crate) has_files_left: bool,
}

fn described<S: Serializer>(error: &Option<anyhow::Error>, serializer: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(advice::describe).serialize(serializer)
}

impl JobResult {
    pub(crate) fn new(reason: EndReason, exit_code: u8) -> Self {
        Self { reason, exit_code, ..Self::default() }
    }

    pub(crate) fn failed(reason: EndReason, error: anyhow::Error) -> Self {
        Self { error: Some(error), ..Self::new(reason, OWN_FAILURE) }
    }

    pub(super) fn with_note(self, note: String) -> Self {
        Self { note: Some(note), ..self }
    }
}
