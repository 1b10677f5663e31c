//! What `--result` writes: how a command ended, for a program to read.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    cluster::advice,
    sandbox::{ending::EndReason, record::Inode},
};

/// For `run` and `exec`, where every smaller code may be the command's own.
pub(crate) const OWN_FAILURE: u8 = 125;

/// Filled in as the run goes on.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunResult {
    exit_code: u8,
    pub(super) reason: EndReason,
    pub(super) sandbox: Option<String>,
    pub(super) wait_seconds: f64,
    pub(super) run_seconds: f64,
    pub(super) peak_memory_bytes: Option<u64>,
    /// k3d-gpu's own failure.
    error: Option<String>,
}

/// To the millisecond.
pub(super) fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

pub(super) struct ResultFile {
    path: PathBuf,
    file: File,
}

impl ResultFile {
    /// Before anything else, so that a bad path costs no run and an earlier result never stands for this one.
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot write {}; give --result another", path.display()))?;
        Ok(Self { path: path.into(), file })
    }

    pub(super) fn inode(&self) -> Result<Inode> {
        Ok(Inode::of(&self.file.metadata()?))
    }

    pub(super) fn write(mut self, mut result: RunResult, outcome: &Result<u8>) -> Result<()> {
        result.exit_code = *outcome.as_ref().unwrap_or(&OWN_FAILURE);
        result.error = outcome.as_ref().err().map(advice::describe);
        let line = serde_json::to_string(&result)? + "\n";
        let unwritable = || format!("cannot write {}", self.path.display());
        // A folder or a link on the way to it may have been replaced.
        if self.path.metadata().ok().map(|facts| Inode::of(&facts)) != Some(self.inode()?) {
            self.file = File::create(&self.path).with_context(unwritable)?;
        }
        self.file.write_all(line.as_bytes()).with_context(unwritable)
    }
}
