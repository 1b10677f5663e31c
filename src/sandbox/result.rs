//! How a job ended. As JSON, this is what `--result` writes.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use crate::{
    cluster::advice,
    daemons::node::requests::{ExceededLimit, Usage},
};

pub(super) const TIMED_OUT: u8 = 124;
/// Every smaller exit code may be the command's own.
pub(crate) const OWN_FAILURE: u8 = 125;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

impl EndReason {
    /// Whether it says something of the command, and not only of its sandbox or its caller.
    pub(crate) fn is_verdict(self) -> bool {
        !matches!(self, Self::Interrupted | Self::SandboxLost | Self::NotStarted)
    }
}

impl From<ExceededLimit> for EndReason {
    fn from(limit: ExceededLimit) -> Self {
        match limit {
            ExceededLimit::Memory => Self::OutOfMemory,
            ExceededLimit::Disk => Self::DiskFull,
            ExceededLimit::Time | ExceededLimit::CpuTime => Self::Timeout,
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
    pub(crate) cpu_seconds: Option<f64>,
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

    pub(super) fn with_usage(self, usage: Usage) -> Self {
        Self { cpu_seconds: usage.cpu.map(seconds), peak_memory_bytes: usage.peak_memory, ..self }
    }

    pub(super) fn with_note(self, note: String) -> Self {
        Self { note: Some(note), ..self }
    }
}

/// To the millisecond.
pub(super) fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
