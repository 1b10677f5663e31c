//! Connects a job to this process's stdin, stdout, stderr and terminal.

use std::{io, pin::pin, time::Duration};

use anyhow::{Result, bail};
use futures::{StreamExt, future::pending, stream, stream::BoxStream};
use nix::sys::{
    termios,
    termios::{SetArg, Termios},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};
use tokio_util::io::StreamReader;

use crate::{
    api::abilities::DISK,
    k8s::Connection,
    sandbox::{
        command,
        command::{Command, CommandEnd, EndReason, TIMED_OUT, Tenure},
        exec::Streams,
        find,
        handle::{Death, ExceededLimit, Handle},
        wrapper::NotStarted,
    },
    sys::{progress::say, signal::Stop, stdio},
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

pub(crate) struct Attended {
    pub(crate) reason: EndReason,
    pub(crate) duration: Duration,
    /// An error if the command's end was not seen.
    pub(crate) code: Result<u8>,
}

/// Why a command is ended before its time.
enum Interruption {
    /// With its exit code.
    Signal(u8),
    Input(io::Error),
}

pub(crate) async fn attend(
    cluster: &Connection,
    sandbox: &Handle,
    tenure: Tenure,
    command: &Command,
    folder: Option<&str>,
    reads_stdin: bool,
    stop: &mut Stop,
) -> Result<Attended> {
    let raw_terminal = command.terminal.then(Raw::enter);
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
        sizes: command.terminal.then(sizes).transpose()?,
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
        CommandEnd::Exited { code, exceeded } => {
            if let Some(exceeded) = exceeded {
                explain_breach(exceeded, sandbox);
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

pub(crate) fn explain_breach(exceeded: ExceededLimit, sandbox: &Handle) {
    match (exceeded, sandbox.limit(DISK)) {
        (ExceededLimit::Memory, _) => say(format!("a process was killed, as {}", sandbox.out_of_memory())),
        (ExceededLimit::Disk, Some(limit)) => say(format!(
            "the sandbox is full, or a file grew too large: its disk limit is {limit}; delete files, or raise `disk` in \
             its pool file"
        )),
        (ExceededLimit::Disk, None) => {}
    }
}

/// Passes every key through until it is dropped.
pub(crate) struct Raw(Termios);

impl Raw {
    /// `None` where stdin is no terminal.
    pub(crate) fn enter() -> Option<Self> {
        let before = termios::tcgetattr(std::io::stdin()).ok()?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(std::io::stdin(), SetArg::TCSANOW, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = termios::tcsetattr(std::io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}

pub(crate) fn sizes() -> std::io::Result<BoxStream<'static, (u16, u16)>> {
    let size = || terminal_size::terminal_size().map_or((80, 24), |(width, height)| (width.0, height.0));
    let mut resized = signal(SignalKind::window_change())?;
    let changes = futures::stream::poll_fn(move |context| resized.poll_recv(context));
    Ok(futures::stream::iter([()]).chain(changes).map(move |()| size()).boxed())
}
