//! Runs a user's command in a sandbox, and says how it ended.

use std::{
    io::Cursor,
    pin::pin,
    str::Lines,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::io::empty;

use super::{
    copy::transfer::{anchored, transfer},
    exec::{KILLED, Streams, capture, exec, new_mark, with_lent_tools},
    handle::{Death, ExceededLimit, Handle},
    wrapper::{Exit, NotStarted, Sender},
};
use crate::{k8s::Connection, sys::child::is_broken_pipe};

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
/// The exit code that stands for `EndReason::Timeout`.
pub(crate) const TIMED_OUT: u8 = 124;
/// `witness.sh` reads it, and the file of one command.
const KEPT: &str = "/tmp/.k3d-gpu-variables";
const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
/// One line for the peak, which is empty where the kernel shows none.
const READ_PEAK: &str = r#"peak=
for file in /sys/fs/cgroup/memory.peak /sys/fs/cgroup/memory/memory.max_usage_in_bytes; do
  [ ! -r $file ] || read -r peak <$file
done; echo "$peak""#;
const COUNT_DISK: &str = "du -skx /app /tmp 2>/dev/null; true";
/// A write that the limit on one file refused leaves a little less than that limit.
const AS_GOOD_AS_FULL: f64 = 0.99;

pub(crate) struct Command {
    pub(crate) words: Vec<String>,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) terminal: bool,
    pub(crate) time_limit: Option<Duration>,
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
        exceeded: Option<ExceededLimit>,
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
            Ok(Exit { code: code @ FILE_TOO_LARGE, exceeded: None }) => {
                Self::Exited { code, exceeded: Some(ExceededLimit::Disk) }
            }
            Ok(Exit { code, exceeded }) => Self::Exited { code, exceeded },
            Err(error) if is_broken_pipe(&error) => Self::OutputClosed,
            Err(error) => error.downcast().map_or_else(Self::Failed, Self::NotStarted),
        }
    }

    fn may_be_a_death(&self) -> bool {
        matches!(self, Self::Exited { code: KILLED, exceeded: None } | Self::Failed(_))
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
    pass(cluster, sandbox, &command.variables, mark).await?;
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

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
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
    pub(crate) fn of<C>(ending: &CommandEnd<C>) -> Self {
        match ending {
            // A command that got over the loss of a process has not ended by it.
            CommandEnd::Exited { code: 0, .. } | CommandEnd::Exited { exceeded: None, .. } => Self::Exited,
            CommandEnd::Exited { exceeded: Some(exceeded), .. } => Self::of_limit(*exceeded),
            CommandEnd::NotStarted(_) => Self::NotStarted,
            CommandEnd::TimedOut => Self::Timeout,
            CommandEnd::Cancelled(_) | CommandEnd::OutputClosed => Self::Interrupted,
            CommandEnd::Failed(_) => Self::SandboxLost,
            CommandEnd::SandboxDied(death) => death.limit.map_or(Self::SandboxLost, Self::of_limit),
        }
    }

    pub(crate) fn of_limit(exceeded: ExceededLimit) -> Self {
        match exceeded {
            ExceededLimit::Memory => Self::OutOfMemory,
            ExceededLimit::Disk => Self::DiskFull,
        }
    }
}

pub(super) async fn pass(
    cluster: &Connection,
    sandbox: &Handle,
    variables: &[(String, String)],
    mark: &str,
) -> Result<()> {
    save(cluster, sandbox, variables, &format!("/dev/shm/.k3d-gpu-{mark}")).await
}

/// For every later command of the user's. They stay in the sandbox, as long as its files do.
pub(crate) async fn keep(cluster: &Connection, sandbox: &Handle, variables: &[(String, String)]) -> Result<()> {
    save(cluster, sandbox, variables, KEPT).await
}

async fn save(cluster: &Connection, sandbox: &Handle, variables: &[(String, String)], file: &str) -> Result<()> {
    if variables.is_empty() {
        return Ok(());
    }
    let export = |(name, value): &(String, String)| format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
    let script: String = variables.iter().map(export).collect();
    match capture(cluster, sandbox, &["sh", "-c", &with_lent_tools(r#"umask 077; cat >"$0""#), file], script.as_bytes())
        .await
    {
        Ok((0, _)) => Ok(()),
        Err(error) if !error.is::<NotStarted>() => Err(error),
        _ => bail!("cannot pass the variables; the image needs sh, cat, and a writable /dev/shm and /tmp"),
    }
}

#[derive(Default)]
pub(crate) struct Usage {
    /// Of the sandbox's container since it started, with the files that it has cached.
    pub(crate) peak_memory: Option<u64>,
    pub(crate) exceeded: Option<ExceededLimit>,
}

/// A program that ignores SIGXFSZ, as Python does, meets a full disk as a plain error. So after a command that
/// `has_failed`, the work folders are counted.
pub(crate) async fn read(cluster: &Connection, sandbox: &Handle, has_failed: bool) -> Usage {
    let cluster = cluster.within(ANSWERS_WITHIN);
    let script = with_lent_tools(&format!("{READ_PEAK}\n{}", if has_failed { COUNT_DISK } else { "" }));
    let Ok((0, answer)) = capture(&cluster, sandbox, &["sh", "-c", &script], &[]).await else {
        let death = if has_failed { cause_of_death(&cluster, sandbox).await } else { None };
        return Usage { peak_memory: None, exceeded: death.and_then(|death| death.limit) };
    };
    let mut lines = answer.lines();
    let peak_memory = lines.next().and_then(|line| line.parse().ok());
    let is_full = sandbox.disk_limit().is_some_and(|limit| counted(lines) >= limit as f64 * AS_GOOD_AS_FULL);
    Usage { peak_memory, exceeded: is_full.then_some(ExceededLimit::Disk) }
}

/// The bytes in its work folders.
pub(super) async fn disk(cluster: &Connection, sandbox: &Handle) -> Result<u64> {
    let mut answer = Cursor::new(vec![0; 256].into_boxed_slice());
    transfer(cluster, sandbox, COUNT_DISK, &[], empty(), &mut answer).await?;
    Ok(counted(String::from_utf8_lossy(answer.get_ref()).lines()) as u64)
}

/// The bytes that `COUNT_DISK` found.
fn counted(lines: Lines) -> f64 {
    lines.filter_map(|line| line.split_whitespace().next()?.parse::<f64>().ok()).sum::<f64>() * 1024.0
}
