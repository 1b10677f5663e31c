//! A Python program of ours that stays in a sandbox, and exchanges lines of JSON over one connection.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::sandbox::{
    capped::Capped,
    handle::Handle,
    job::{Caller, Job},
    result::EndReason,
    runner::Streams,
};

const PIPE: usize = 256 << 10;
const STARTS_WITHIN: Duration = Duration::from_secs(20);
const KEPT_OF_STDERR: usize = 1000;

/// It is not killed: the end of its input ends it, and leaves running what it has started.
pub(super) struct Python {
    requests: DuplexStream,
    answers: BufReader<DuplexStream>,
    /// It bounds an answer even if the sandbox's code has taken the program's place.
    longest_line: u64,
    _ends_it: DropGuard,
}

impl Python {
    /// Waits for the program's first line. The `job` lacks only its words. It needs a `LocalSet`.
    pub(super) async fn start(sandbox: Handle, arguments: &[&str], job: Job, longest_line: u64) -> Result<Self> {
        let (requests, stdin) = duplex(PIPE);
        let (stdout, answers) = duplex(PIPE);
        let ending = CancellationToken::new();
        let mut python =
            Self { requests, answers: BufReader::new(answers), longest_line, _ends_it: ending.clone().drop_guard() };
        let words = ["python3", "-u"].iter().chain(arguments).map(|word| (*word).into()).collect();
        let running = tokio::task::spawn_local(async move {
            let mut stderr = Capped::keeping(KEPT_OF_STDERR);
            let job = Job { words, ..job };
            let result = job.run(&sandbox, Caller::quiet(Streams::new(stdin, stdout, stderr.writer()), &ending)).await;
            (result, stderr.text())
        });
        if timeout(STARTS_WITHIN, python.line()).await.is_ok_and(|line| line.is_ok()) {
            return Ok(python);
        }
        drop(python);
        let (result, said) = running.await?;
        match (result.reason, result.error) {
            (EndReason::NotStarted, None) => bail!("this pool has no python3; choose another, or run a command"),
            (EndReason::NotStarted, Some(error)) => Err(error),
            _ => bail!("Python did not start; check that the sandbox still runs, and try again. {said}"),
        }
    }

    pub(super) async fn send(&mut self, line: &str) -> Result<()> {
        Ok(self.requests.write_all(format!("{line}\n").as_bytes()).await?)
    }

    /// Until `line` has something to read. Unlike that, it may be cancelled.
    pub(super) async fn readable(&mut self) {
        // `line` meets an error again.
        let _ = self.answers.fill_buf().await;
    }

    pub(super) async fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.answers).take(self.longest_line).read_until(b'\n', &mut line).await?;
        ensure!(line.ends_with(b"\n"), "it ended");
        Ok(line)
    }
}
