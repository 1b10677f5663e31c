//! A shell that stays in a sandbox between commands, since starting one is most of a short command's time.
//!
//! It stays only after a success that left no process behind. After any other command it exits with that one's code, so
//! the ending is judged as that of `sandbox exec` is, and no command gets another's output or is ended with it.

use std::time::Duration;

use anyhow::Result;
use tokio::{
    io,
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    sync::mpsc,
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    capped::Capped,
    command,
    command::{Aftermath, Command, Tenure},
    exec::Streams,
    handle::Handle,
};
use crate::k8s::{Connection, names::random_suffix};

const SCRIPT: &str = include_str!("shell.sh");
const PIPE: usize = 256 << 10;

/// Why a command is ended.
pub(crate) enum Halt {
    Timeout,
    Cancelled,
}

/// Dropping it ends its input, and so the shell.
pub(crate) struct Shell {
    stdin: DuplexStream,
    stdout: DuplexStream,
    stderr: DuplexStream,
    /// What it must read before its first command.
    unsent: &'static str,
    halt: mpsc::Sender<Halt>,
    running: JoinHandle<(Aftermath<Halt>, Handle)>,
}

#[derive(Default)]
pub(crate) struct Printed {
    pub(crate) stdout: Capped,
    pub(crate) stderr: Capped,
}

pub(crate) enum Turn {
    Succeeded(Shell),
    /// The shell has ended.
    Last {
        has_begun: bool,
        aftermath: Box<Aftermath<Halt>>,
        sandbox: Box<Handle>,
    },
}

impl Shell {
    pub(crate) fn start(cluster: Connection, sandbox: Handle) -> Self {
        let (stdin, mut far_stdin) = duplex(PIPE);
        let (stdout, mut far_stdout) = duplex(PIPE);
        let (stderr, mut far_stderr) = duplex(PIPE);
        let (halt, mut halts) = mpsc::channel(1);
        let running = spawn_local(async move {
            let command =
                Command { words: vec!["sh".into()], variables: Vec::new(), terminal: false, time_limit: None };
            let streams =
                Streams { stdin: &mut far_stdin, stdout: &mut far_stdout, stderr: &mut far_stderr, sizes: None };
            let halted = async {
                match halts.recv().await {
                    Some(halt) => halt,
                    None => std::future::pending().await,
                }
            };
            (command::run(&cluster, &sandbox, Tenure::Kept, &command, None, streams, halted).await, sandbox)
        });
        Self { stdin, stdout, stderr, unsent: SCRIPT, halt, running }
    }

    pub(crate) async fn run(
        mut self,
        line: &str,
        time_limit: Duration,
        printed: &mut Printed,
        cancelled: &CancellationToken,
    ) -> Result<Turn> {
        let deadline = Instant::now() + time_limit;
        let halt = self.halt.clone();
        let halting = async {
            let why =
                cancelled.run_until_cancelled(sleep_until(deadline)).await.map_or(Halt::Cancelled, |()| Halt::Timeout);
            // It fails if the shell has ended already.
            let _ = halt.send(why).await;
        };
        let mut has_begun = false;
        let stays = {
            let mut conversing = std::pin::pin!(self.exchange(line, printed, &mut has_begun));
            tokio::select! {
                stays = &mut conversing => stays.unwrap_or(false),
                () = halting => {
                    // What it printed until its end still counts.
                    let _ = conversing.await;
                    false
                }
            }
        };
        if stays {
            return Ok(Turn::Succeeded(self));
        }
        let (aftermath, sandbox) = self.running.await?;
        Ok(Turn::Last { has_begun, aftermath: aftermath.into(), sandbox: sandbox.into() })
    }

    /// Returns whether the shell stays.
    async fn exchange(&mut self, line: &str, printed: &mut Printed, has_begun: &mut bool) -> io::Result<bool> {
        let id = random_suffix(24);
        let mark = format!("<{id}>");
        let quoted = line.replace('\'', r"'\''");
        let call = format!("{}k3d_run {id} '{quoted}'\n", std::mem::take(&mut self.unsent));
        self.stdin.write_all(call.as_bytes()).await?;
        self.stdout.read_exact(&mut vec![0; mark.len()]).await?;
        *has_begun = true;
        let (on_stdout, on_stderr) = tokio::try_join!(
            read_to_mark(&mut self.stdout, &mut printed.stdout, mark.as_bytes()),
            read_to_mark(&mut self.stderr, &mut printed.stderr, mark.as_bytes()),
        )?;
        Ok(on_stdout && on_stderr)
    }
}

/// Returns false if the stream ends with no mark.
async fn read_to_mark(stream: &mut DuplexStream, output: &mut Capped, mark: &[u8]) -> io::Result<bool> {
    let mut held = Vec::with_capacity(PIPE);
    while stream.read_buf(&mut held).await? > 0 {
        if let Some(last) = held.strip_suffix(mark) {
            output.add(last);
            return Ok(true);
        }
        let surely_output = held.len().saturating_sub(mark.len());
        output.add(held.drain(..surely_output).as_slice());
    }
    output.add(&held);
    Ok(false)
}
