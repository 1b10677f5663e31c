//! Runs cells of Python as a notebook does, for MCP's `run_code` and for E2B's. `interpreter.py` is the sandbox's side.

use std::{collections::BTreeMap, os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::python::Python;
use crate::sandbox::{handle::Handle, job::Job};

const PROGRAM: &str = include_str!("interpreter.py");
/// Beyond the code's own time. The program keeps that itself, so this is for one that is stopped or cut off.
const GRACE_PERIOD: Duration = Duration::from_secs(20);
pub(super) const STATE_LOST: &str =
    "the interpreter ended, so all variables and imports are gone; files are not. Define them again";

#[derive(Clone, Copy)]
pub(super) enum Audience {
    /// It gets this many bytes of each end of a text, and pictures that fit one answer.
    Model { kept: usize },
    /// It gets all output as it comes, and `events`.
    Program,
}

pub(super) struct Cell<'a> {
    pub(super) code: &'a str,
    pub(super) time_limit: Duration,
    /// Environment variables for this cell alone.
    pub(super) variables: &'a BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Image {
    /// In base64.
    pub(super) data: String,
    pub(super) mime_type: String,
}

/// The program's, for one cell.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Outcome {
    pub(super) stdout: String,
    pub(super) stderr: String,
    pub(super) value: Option<String>,
    pub(super) traceback: Option<String>,
    /// With it, the code still runs, and there is nothing else but output.
    pub(super) progress: Option<String>,
    pub(super) images: Vec<Image>,
    pub(super) figures_left_out: usize,
    /// The results and the error, as E2B's SDK reads them.
    pub(super) events: Vec<Box<RawValue>>,
    pub(super) truncated: bool,
    pub(super) timed_out: bool,
    /// The worker's status, as `waitpid` gives it.
    pub(super) died: Option<i32>,
    #[serde(skip)]
    pub(super) was_lost_before: bool,
}

/// It starts with the first cell, and again after it has died.
pub(super) struct Interpreter {
    audience: Audience,
    workdir: Option<String>,
    variables: Vec<(String, String)>,
    python: Option<Python>,
    has_lost_state: bool,
}

impl Interpreter {
    pub(super) fn new(audience: Audience, workdir: Option<String>, variables: Vec<(String, String)>) -> Self {
        Self { audience, workdir, variables, python: None, has_lost_state: false }
    }

    /// `find` gives the sandbox, if a process must be started in it. `cancelled` interrupts the code.
    pub(super) async fn run(
        &mut self,
        find: impl Future<Output = Result<Handle>>,
        cell: &Cell<'_>,
        cancelled: &CancellationToken,
        on_progress: impl AsyncFn(&Outcome),
    ) -> Result<Outcome> {
        let mut begun = None;
        if let Some(mut python) = self.python.take() {
            begun = begin(&mut python, cell).await.is_ok().then_some(python);
            self.has_lost_state |= begun.is_none();
        }
        let mut python = match begun {
            Some(python) => python,
            None => {
                let mut python = self.start(find.await?).await?;
                begin(&mut python, cell).await.context("Python did not take the code; try again")?;
                python
            }
        };
        let finishing = finish(&mut python, cancelled, on_progress);
        let Ok(Ok(outcome)) = timeout(cell.time_limit + GRACE_PERIOD, finishing).await else {
            self.has_lost_state = true;
            bail!("the code's end was not seen: {STATE_LOST}, if the sandbox still runs");
        };
        let has_died = outcome.died.is_some();
        self.python = Some(python).filter(|_| !has_died);
        let was_lost_before = self.has_lost_state;
        // The next answer says so too, and nobody reads that of a cancelled call.
        self.has_lost_state = has_died || (was_lost_before && cancelled.is_cancelled());
        Ok(Outcome { was_lost_before, ..outcome })
    }

    async fn start(&self, sandbox: Handle) -> Result<Python> {
        let (name, kept, longest_answer) = match self.audience {
            Audience::Model { kept } => ("model", kept, 3 << 20),
            Audience::Program => ("program", 1 << 20, 64 << 20),
        };
        let job = Job { workdir: self.workdir.clone(), variables: self.variables.clone(), ..Job::default() };
        Python::start(sandbox, &["-c", PROGRAM, &kept.to_string(), name], job, longest_answer).await
    }
}

/// Fails if the code has not begun to run.
async fn begin(python: &mut Python, cell: &Cell<'_>) -> Result<()> {
    let request = json!({"code": cell.code, "seconds": cell.time_limit.as_secs_f64(), "variables": cell.variables});
    let taken = async {
        python.send(&request.to_string()).await?;
        python.line().await
    };
    timeout(GRACE_PERIOD, taken).await?.map(drop)
}

async fn finish(
    python: &mut Python,
    cancelled: &CancellationToken,
    on_progress: impl AsyncFn(&Outcome),
) -> Result<Outcome> {
    let mut is_interrupted = false;
    loop {
        tokio::select! {
            () = python.readable() => {}
            () = cancelled.cancelled(), if !is_interrupted => {
                is_interrupted = true;
                python.send("").await?;
            }
        }
        let outcome: Outcome = serde_json::from_slice(&python.line().await?)?;
        if outcome.progress.is_none() {
            return Ok(outcome);
        }
        on_progress(&outcome).await;
    }
}

pub(super) fn cause_of_death(status: i32) -> String {
    match ExitStatus::from_raw(status).signal() {
        Some(9) => "Python was killed, as it is at the sandbox's memory limit".into(),
        Some(signal) => format!("Python crashed with signal {signal}"),
        None => "Python exited".into(),
    }
}
