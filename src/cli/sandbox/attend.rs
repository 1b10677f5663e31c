//! Runs a command in a sandbox on this process's own stdin, stdout and stderr, and turns its end into an exit code.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::AsyncRead;

use crate::{
    cli::terminal,
    k8s::connection::Connection,
    process::{progress::say, signal::Stop},
    profile::limits::DISK,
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

pub(super) async fn attend(
    cluster: &Connection,
    sandbox: &Handle,
    tenure: Tenure,
    command: &Command,
    folder: Option<&str>,
    stdin: &mut (dyn AsyncRead + Unpin),
    stop: &mut Stop,
) -> Result<Attended> {
    let raw_terminal = command.terminal.then(terminal::Raw::enter);
    let streams = Streams {
        stdin,
        stdout: &mut unbuffered(std::io::stdout())?,
        stderr: &mut unbuffered(std::io::stderr())?,
        sizes: command.terminal.then(terminal::sizes).transpose()?,
    };
    let aftermath = command::run(cluster, sandbox, tenure, command, folder, streams, stop.received()).await;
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
    ending: CommandEnd<u8>,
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
            match (breach, sandbox.limit(DISK)) {
                (Some(Breach::Memory), _) => say(format!("a process was killed, as {}", sandbox.out_of_memory())),
                (Some(Breach::Disk), Some(limit)) => {
                    say(format!("a file grew too large; the sandbox's disk limit is {limit}"))
                }
                _ => {}
            }
            Ok(code)
        }
        CommandEnd::NotStarted(why @ NotStarted::NoFolder) => bail!("-w {}: {why}", folder.unwrap_or_default()),
        CommandEnd::NotStarted(why) => {
            say(format!("error: {}: {why}", command.words.first().map_or("", String::as_str)));
            Ok(if why == NotStarted::NotExecutable { NOT_EXECUTABLE } else { NOT_FOUND })
        }
        CommandEnd::TimedOut => cut_short("the command ran past --timeout", TIMED_OUT),
        CommandEnd::Cancelled(code_of_signal) => cut_short("interrupted", code_of_signal),
        CommandEnd::OutputClosed => Ok(CLOSED_PIPE),
        CommandEnd::Failed(error) => Err(error),
        CommandEnd::SandboxDied(Death { why, .. }) => {
            bail!("the sandbox died during the command: {why}; `k3d-gpu sandbox status` shows the pool")
        }
    }
}

/// std's stdout searches every write for a line end, and holds a lock that a stalled reader would never release.
fn unbuffered(stream: impl std::os::fd::AsFd) -> Result<tokio::fs::File> {
    Ok(std::fs::File::from(stream.as_fd().try_clone_to_owned()?).into())
}
