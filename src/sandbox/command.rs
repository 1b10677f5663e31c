//! Runs a user's command in a sandbox, and says how it ended.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    copy::anchored,
    exec::{KILLED, Streams, capture, exec, new_mark, with_lent_tools},
    handle::{Breach, Death, Handle},
    variables,
    witness::{Exit, NotStarted, Sender},
};
use crate::{k8s::connection::Connection, process::child::is_broken_pipe};

/// The exit code of a process that SIGXFSZ ended.
const FILE_TOO_LARGE: u8 = 153;
const AFTERMATH_WITHIN: Duration = Duration::from_secs(10);
/// A timer that is later than this was held up, as by Ctrl-Z. A command that ended meanwhile gets as long to be heard.
const HELD_UP: Duration = Duration::from_secs(2);

/// Every process of the command inherits its mark, as a limit and as a variable. The witness, which may be stuck on a full
/// pipe, has it in its name. A process may start another while it is looked for.
const END: &str = r#"rm -f "/dev/shm/.k3d-gpu-$0"; for round in 1 2 3 4 5 6 7 8; do
  found=$(grep -ls "^Max resident set .* $(($0 * 1024)) " /proc/[0-9]*/limits
    grep -ls "K3D_GPU_EXEC=$0" /proc/[0-9]*/environ; grep -ls "k3d-gpu-witness-$0" /proc/[0-9]*/cmdline)
  for f in $found; do f=${f#/proc/}; kill -9 "${f%/*}" 2>/dev/null; done
  [ -n "$found" ] || break
done; true"#;

pub(crate) struct Command {
    pub words: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub terminal: bool,
    pub time_limit: Option<Duration>,
}

impl Command {
    /// One that starts this in the background, prints its process id, and says where its output goes.
    pub(crate) fn detached(self) -> Self {
        const START: &str = r#"command -v -- "$1" >/dev/null || { echo "error: $1: the sandbox has no such command" >&2; exit 127; }
log=/tmp/k3d-gpu-$K3D_GPU_EXEC.log; : >"$log" || exit 125
"$@" </dev/null >"$log" 2>&1 &
echo "it runs on, with its output in $log" >&2; echo $!"#;
        let words = ["sh", "-c", START, "sh"].map(String::from).into_iter().chain(self.words).collect();
        Self { words, ..self }
    }
}

/// What becomes of the sandbox afterwards.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tenure {
    /// A command that is cut short must be ended.
    Kept,
    /// All that still runs goes with the sandbox.
    Released,
    /// Files are copied out before it is released, so a command that is cut short must be ended.
    ReadFirst,
}

/// `C` is what the caller's cancellation gave.
pub(crate) enum CommandEnd<C> {
    Exited {
        code: u8,
        breach: Option<Breach>,
    },
    NotStarted(NotStarted),
    TimedOut,
    Cancelled(C),
    /// Whoever read its output has gone.
    OutputClosed,
    /// Its end was not seen.
    Failed(anyhow::Error),
    SandboxDied(Death),
}

pub(crate) struct Aftermath<C> {
    pub(crate) ending: CommandEnd<C>,
    pub(crate) duration: Duration,
    /// Why a command that was cut short could not be ended.
    pub(crate) still_running: Option<anyhow::Error>,
}

/// Runs the command until it ends, its time is up or it is cancelled. Then asks whether the sandbox died under it, where
/// that could be, and ends what it left running.
pub(crate) async fn run<C>(
    cluster: &Connection,
    sandbox: &Handle,
    tenure: Tenure,
    command: &Command,
    folder: Option<&str>,
    streams: Streams<'_>,
    cancellation: impl Future<Output = C>,
) -> Aftermath<C> {
    let mark = new_mark();
    let began = Instant::now();
    // It outlives the end of the command, which would take a closed connection for the end of its input.
    let mut running = pin!(start(cluster, sandbox, command, folder, &mark, streams));
    let mut ending = tokio::select! {
        outcome = &mut running => CommandEnd::of(outcome),
        () = time_is_up(began, command.time_limit.unwrap_or(Duration::MAX)) => CommandEnd::TimedOut,
        cause = cancellation => CommandEnd::Cancelled(cause),
    };
    let duration = began.elapsed();
    let cluster = &cluster.within(AFTERMATH_WITHIN);
    if ending.may_be_a_death()
        && let Some(death) = cause_of_death(cluster, sandbox).await
    {
        ending = CommandEnd::SandboxDied(death);
    }
    let mut still_running = None;
    if tenure != Tenure::Released && ending.is_cut_short() {
        still_running = capture(cluster, sandbox, &["sh", "-c", &with_lent_tools(END), &mark], &[]).await.err();
    }
    Aftermath { ending, duration, still_running }
}

async fn time_is_up(began: Instant, limit: Duration) {
    tokio::time::sleep(limit).await;
    if began.elapsed().saturating_sub(limit) > HELD_UP {
        tokio::time::sleep(HELD_UP).await;
    }
}

impl<C> CommandEnd<C> {
    fn of(outcome: Result<Exit>) -> Self {
        match outcome {
            Ok(Exit { code: code @ FILE_TOO_LARGE, breach: None }) => Self::Exited { code, breach: Some(Breach::Disk) },
            Ok(Exit { code, breach }) => Self::Exited { code, breach },
            Err(error) if is_broken_pipe(&error) => Self::OutputClosed,
            Err(error) => error.downcast().map_or_else(Self::Failed, Self::NotStarted),
        }
    }

    fn may_be_a_death(&self) -> bool {
        matches!(self, Self::Exited { code: KILLED, breach: None } | Self::Failed(_))
    }

    fn is_cut_short(&self) -> bool {
        matches!(self, Self::TimedOut | Self::Cancelled(_) | Self::OutputClosed | Self::Failed(_))
    }
}

async fn start(
    cluster: &Connection,
    sandbox: &Handle,
    command: &Command,
    folder: Option<&str>,
    mark: &str,
    streams: Streams<'_>,
) -> Result<Exit> {
    variables::pass(cluster, sandbox, &command.variables, mark).await?;
    let words = Vec::from_iter(command.words.iter().map(String::as_str));
    exec(cluster, sandbox, &words, Sender::User { folder: folder.map(anchored).as_deref() }, mark, streams).await
}

/// A pod's status follows a moment after its death.
pub(super) async fn cause_of_death(cluster: &Connection, sandbox: &Handle) -> Option<Death> {
    for _ in 0..8 {
        if let Some(death) = sandbox.lost(cluster).await {
            return Some(death);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    None
}
