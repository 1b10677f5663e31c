//! Runs a command in a sandbox on this process's own stdin, stdout and stderr, and turns its end into an exit code.

use std::{io, pin::pin, time::Duration};

use anyhow::{Result, bail};
use futures::{StreamExt, future::pending, stream};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use crate::{
    api::abilities::DISK,
    cli::terminal,
    k8s::connection::Connection,
    process::{progress::say, signal::Stop, stdio},
    sandbox::{
        command::{self, Command, CommandEnd, Tenure},
        ending::{EndReason, TIMED_OUT},
        exec::Streams,
        find,
        handle::{Breach, Death, Handle},
        witness::NotStarted,
    },
};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const CLOSED_PIPE: u8 = 141;

pub(crate) async fn find_kept(cluster: &Connection, name: &str) -> Result<Handle> {
    let kept = find::named(cluster, name).await?;
    if let Some(loss) = kept.loss {
        say(format!("warning: {loss}"));
    }
    Ok(kept.handle)
}

pub(super) struct Attended {
    pub(super) reason: EndReason,
    pub(super) duration: Duration,
    /// An error if the command's end was not seen.
    pub(super) code: Result<u8>,
}

/// Why a command is ended before its time.
enum Interruption {
    /// With its exit code.
    Signal(u8),
    Input(io::Error),
}

pub(super) async fn attend(
    cluster: &Connection,
    sandbox: &Handle,
    tenure: Tenure,
    command: &Command,
    folder: Option<&str>,
    reads_stdin: bool,
    stop: &mut Stop,
) -> Result<Attended> {
    let raw_terminal = command.terminal.then(terminal::Raw::enter);
    // The command must not see an end of its input where there was none, so it waits until it is ended.
    let (failure, mut failures) = mpsc::unbounded_channel();
    let input = if reads_stdin { stdio::input()?.left_stream() } else { stream::empty().right_stream() };
    let input = pin!(input.then(async |piece| match piece {
        Ok(piece) => io::Result::Ok(piece),
        Err(error) => {
            let _ = failure.send(error);
            pending().await
        }
    }));
    let streams = Streams {
        stdin: &mut StreamReader::new(input),
        stdout: &mut stdio::output(io::stdout())?,
        stderr: &mut stdio::output(io::stderr())?,
        sizes: command.terminal.then(terminal::sizes).transpose()?,
    };
    let interruption = async {
        tokio::select! {
            code = stop.received() => Interruption::Signal(code),
            Some(error) = failures.recv() => Interruption::Input(error),
        }
    };
    let aftermath = command::run(cluster, sandbox, tenure, command, folder, streams, interruption).await;
    drop(raw_terminal);
    let reason = EndReason::of(&aftermath.ending);
    let code = explain(aftermath.ending, sandbox, tenure, command, folder);
    if let Some(error) = aftermath.still_running {
        say(format!("warning: the command may still run: {error:#}"));
    }
    Ok(Attended { reason, duration: aftermath.duration, code })
}

/// Says what the command's own output does not show, and returns the exit code.
fn explain(
    ending: CommandEnd<Interruption>,
    sandbox: &Handle,
    tenure: Tenure,
    command: &Command,
    folder: Option<&str>,
) -> Result<u8> {
    let cut_short = |why: &str, code| {
        let fate = if tenure == Tenure::Kept { "kept" } else { "released" };
        say(format!("{why}; it is ended, and the sandbox is {fate}"));
        Ok(code)
    };
    match ending {
        CommandEnd::Exited { code, breach } => {
            if let Some(breach) = breach {
                explain_breach(breach, sandbox);
            }
            Ok(code)
        }
        CommandEnd::NotStarted(why @ NotStarted::NoFolder) => bail!("-w {}: {why}", folder.unwrap_or_default()),
        CommandEnd::NotStarted(why) => {
            say(format!("error: {}: {why}", command.words.first().map_or("", String::as_str)));
            Ok(if why == NotStarted::NotExecutable { NOT_EXECUTABLE } else { NOT_FOUND })
        }
        CommandEnd::TimedOut => cut_short("the command ran past --timeout", TIMED_OUT),
        CommandEnd::Cancelled(Interruption::Signal(code)) => cut_short("interrupted", code),
        CommandEnd::Cancelled(Interruption::Input(error)) => {
            bail!("cannot read stdin: {error}; the command is ended. For one that needs no input, add </dev/null")
        }
        CommandEnd::OutputClosed => Ok(CLOSED_PIPE),
        CommandEnd::Failed(error) => Err(error),
        CommandEnd::SandboxDied(Death { why, .. }) => {
            bail!("the sandbox died during the command: {why}; `k3d-gpu sandbox status` shows the pool")
        }
    }
}

pub(super) fn explain_breach(breach: Breach, sandbox: &Handle) {
    match (breach, sandbox.limit(DISK)) {
        (Breach::Memory, _) => say(format!("a process was killed, as {}", sandbox.out_of_memory())),
        (Breach::Disk, Some(limit)) => say(format!(
            "the sandbox is full, or a file grew too large: its disk limit is {limit}; delete files, or raise `disk` in \
             its pool file"
        )),
        (Breach::Disk, None) => {}
    }
}
