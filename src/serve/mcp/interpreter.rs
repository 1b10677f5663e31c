//! `run_code`: a Python that stays in a sandbox, over one connection that stays open.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::answer::{Answer, Control, Image, KEPT, USUAL_SIZE, size_of};
use crate::sandbox::{
    capped::Capped,
    handle::Handle,
    job::{Caller, Job},
    result::EndReason,
    runner::Streams,
};

const PROGRAM: &str = include_str!("interpreter.py");
const PIPE: usize = 256 << 10;
/// It has room for all that the program sends, and bounds an answer even if code has taken the program's place.
const LONGEST_ANSWER: u64 = 3 << 20;
/// Beyond the code's own time. The program keeps that itself, so this is for one that is stopped or cut off.
const GRACE_PERIOD: Duration = Duration::from_secs(20);
const STATE_LOST: &str =
    "the interpreter ended, so all variables and imports are gone; files are not. Define them again";

/// The program's, for one cell.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outcome {
    stdout: String,
    stderr: String,
    value: Option<String>,
    traceback: Option<String>,
    /// With it, the code still runs, and there is nothing else.
    progress: Option<String>,
    images: Vec<Image>,
    figures_left_out: usize,
    truncated: bool,
    timed_out: bool,
    /// The worker's status, as `waitpid` gives it.
    died: Option<i32>,
}

struct Process {
    requests: DuplexStream,
    answers: BufReader<DuplexStream>,
    _ends_it: DropGuard,
}

/// Of one sandbox. It starts with the first cell, and again after it has died.
#[derive(Default)]
pub(super) struct Interpreter {
    process: Option<Process>,
    has_lost_state: bool,
}

impl Process {
    async fn start(sandbox: Handle) -> Result<Self> {
        let (requests, stdin) = duplex(PIPE);
        let (stdout, answers) = duplex(PIPE);
        let ending = CancellationToken::new();
        let mut process = Self { requests, answers: BufReader::new(answers), _ends_it: ending.clone().drop_guard() };
        let running = tokio::task::spawn_local(async move {
            let words = ["python3", "-u", "-c", PROGRAM, &KEPT.to_string()].map(String::from).into();
            let mut stderr = Capped::keeping(KEPT);
            // It is not killed: the end of its input ends it, and leaves running what its code has started.
            let job = Job { words, ..Job::default() };
            let result = job.run(&sandbox, Caller::quiet(Streams::new(stdin, stdout, stderr.writer()), &ending)).await;
            (result.reason, stderr.text())
        });
        if timeout(GRACE_PERIOD, process.line()).await.is_ok_and(|line| line.is_ok()) {
            return Ok(process);
        }
        drop(process);
        match running.await? {
            (EndReason::NotStarted, _) => {
                bail!("this pool has no python3; use execute_command, or another from list_pools")
            }
            (_, said) => bail!("Python did not start; call get_sandbox_status, and try again. {said:.2000}"),
        }
    }

    async fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.answers).take(LONGEST_ANSWER).read_until(b'\n', &mut line).await?;
        anyhow::ensure!(line.ends_with(b"\n"), "it ended");
        Ok(line)
    }

    /// Fails if the code has not begun to run.
    async fn begin(&mut self, code: &str, time_limit: Duration) -> Result<()> {
        let request = format!("{}\n", json!({"code": code, "seconds": time_limit.as_secs_f64()}));
        let taken = async {
            self.requests.write_all(request.as_bytes()).await?;
            self.line().await
        };
        timeout(GRACE_PERIOD, taken).await?.map(drop)
    }

    async fn finish(&mut self, control: &Control) -> Result<Outcome> {
        let mut is_interrupted = false;
        loop {
            tokio::select! {
                _ = self.answers.fill_buf() => {}
                () = control.cancelled.cancelled(), if !is_interrupted => {
                    is_interrupted = true;
                    self.requests.write_all(b"\n").await?;
                }
            }
            let outcome: Outcome = serde_json::from_slice(&self.line().await?)?;
            let Some(output) = &outcome.progress else { return Ok(outcome) };
            control.note(output.as_bytes());
        }
    }
}

impl Interpreter {
    /// `find` gives the sandbox, if a process must be started in it.
    pub(super) async fn run(
        &mut self,
        find: impl Future<Output = Result<Handle>>,
        code: &str,
        time_limit: Duration,
        control: &Control,
    ) -> Result<Answer> {
        let mut begun = None;
        if let Some(mut process) = self.process.take() {
            begun = process.begin(code, time_limit).await.is_ok().then_some(process);
            self.has_lost_state |= begun.is_none();
        }
        let mut process = match begun {
            Some(process) => process,
            None => {
                let mut process = Process::start(find.await?).await?;
                process.begin(code, time_limit).await.context("Python did not take the code; try again")?;
                process
            }
        };
        let Ok(Ok(outcome)) = timeout(time_limit + GRACE_PERIOD, process.finish(control)).await else {
            self.has_lost_state = true;
            bail!("the code's end was not seen: {STATE_LOST}. get_sandbox_status tells whether the sandbox still runs");
        };
        let has_died = outcome.died.is_some();
        self.process = Some(process).filter(|_| !has_died);
        let was_lost_before = self.has_lost_state;
        // The next answer says so too, and nobody reads that of a cancelled call.
        self.has_lost_state = has_died || (was_lost_before && control.cancelled.is_cancelled());
        Ok(outcome.into_answer(was_lost_before))
    }
}

impl Outcome {
    fn into_answer(mut self, was_lost_before: bool) -> Answer {
        let mut size = size_of(&json!([self.stdout, self.stderr, self.value, self.traceback]));
        let count = self.images.len();
        self.images.retain(|image| {
            size += image.data.len() + image.mime_type.len();
            size <= USUAL_SIZE
        });
        let left_out = self.figures_left_out.saturating_add(count - self.images.len());
        let mut notes = Vec::new();
        if was_lost_before {
            notes.push(format!("before this code ran, {STATE_LOST}"));
        }
        match (self.died, self.timed_out) {
            (Some(_), true) => {
                notes.push(format!("the code ran past its timeout and ignored the interrupt; {STATE_LOST}"))
            }
            (Some(status), false) => notes.push(format!("{}; {STATE_LOST}", describe(status))),
            (None, true) => notes.push(
                "the code ran past its timeout and was interrupted, with the programs that it had started".into(),
            ),
            (None, false) => {}
        }
        if self.died.is_some() {
            notes.push("A server that earlier code started may have ended too".into());
        }
        if left_out > 0 {
            notes.push(format!("{left_out} figures are left out, as too many or too large"));
        }
        let reason = match (self.timed_out, self.died.is_some(), self.traceback.is_some()) {
            (true, ..) => "timeout",
            (_, true, _) => "died",
            (_, _, true) => "raised",
            _ => "finished",
        };
        let mut result = json!({
            "reason": reason,
            "stdout": self.stdout,
            "stderr": self.stderr,
            "value": self.value,
            "figures": self.images.len(),
            "truncated": self.truncated,
            "state_lost": was_lost_before || self.died.is_some(),
        });
        let note = Some(notes.join(". ")).filter(|note| !note.is_empty());
        json_patch::merge(&mut result, &json!({"traceback": self.traceback, "note": note}));
        Answer { fields: result, images: self.images }
    }
}

fn describe(status: i32) -> String {
    use std::os::unix::process::ExitStatusExt;
    match std::process::ExitStatus::from_raw(status).signal() {
        Some(9) => "Python was killed, as it is at the sandbox's memory limit".into(),
        Some(signal) => format!("Python crashed with signal {signal}"),
        None => "Python exited".into(),
    }
}
