//! Runs other programs. None outlasts its time limit, or a signal that asks this process to stop.

use std::{
    io::{Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Output, Stdio},
    sync::{Mutex, OnceLock},
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::signal;
use crate::finding::{Finding, Reason};

/// `--timeout`. The daemons never set it, and so keep their signals to themselves.
static TIMEOUT: OnceLock<Option<Duration>> = OnceLock::new();
/// The process groups that have been started and not yet waited for.
static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// How long a program may take. `--timeout` replaces each default.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    /// It only reads, or sets up something small.
    Query,
    /// It may move gigabytes, or wait for a person.
    Work,
    /// The command can do without the answer.
    Optional,
    /// It tidies up after a failure, which may be a timeout or a signal.
    CleanUp,
}

impl Limit {
    fn duration(self) -> Duration {
        let timeout = TIMEOUT.get().copied().flatten();
        let seconds = Duration::from_secs;
        match self {
            Self::Query => timeout.unwrap_or(seconds(30)),
            Self::Work => timeout.unwrap_or(seconds(15 * 60)),
            Self::Optional => timeout.unwrap_or(Duration::MAX).min(seconds(2)),
            Self::CleanUp => timeout.unwrap_or(Duration::MAX).clamp(seconds(3), seconds(10)),
        }
    }
}

/// Runs a whole command under `timeout`, and ends the programs that its other threads still wait for.
pub(crate) fn supervising<T>(timeout: Option<Duration>, command: impl FnOnce() -> T) -> T {
    TIMEOUT.get_or_init(|| timeout);
    let outcome = command();
    if let Ok(groups) = RUNNING.lock() {
        groups.iter().copied().for_each(kill_group);
    }
    outcome
}

/// Whether the program was ended by its limit or by a signal, and so has told us nothing.
pub(crate) fn was_cut_short(error: &anyhow::Error) -> bool {
    matches!(Reason::of(error), Reason::Timeout | Reason::Interrupted)
}

/// Runs a program to its end, whatever its exit code.
pub(crate) fn output(command: &mut Command, limit: Limit) -> Result<Output> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    guarded(|| Running::start(command, limit)?.output())
}

/// For a program that may ask a person. It writes to our stderr, and on a terminal it stays in our process group, since
/// no other may read there. What it starts is then not ended with it.
pub(crate) fn output_prompting(command: &mut Command, name: &str, limit: Limit) -> Result<Output> {
    if std::fs::File::open("/dev/tty").is_err() {
        command.process_group(0);
    }
    command.stdout(Stdio::piped()).stderr(Stdio::inherit());
    guarded(|| Running::spawn(command, name.into(), limit)?.output())
}

/// `feed` writes the program's input. If the program fails, that is the news, and not the broken pipe.
pub(crate) fn output_fed(
    command: &mut Command,
    limit: Limit,
    feed: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<Output> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    guarded(|| {
        let mut running = Running::start(command, limit)?;
        let mut stdin = running.child.stdin.take().context("the program has no stdin")?;
        let waiting = thread::spawn(|| running.output());
        let fed = feed(&mut stdin);
        drop(stdin);
        let output = joined(waiting)??;
        match fed {
            Err(error) if !is_broken_pipe(&error) => Err(error),
            _ => Ok(output),
        }
    })
}

/// For a program whose streams the caller has set.
pub(crate) fn status(command: &mut Command, limit: Limit) -> Result<ExitStatus> {
    guarded(|| Running::start(command, limit)?.output().map(|output| output.status))
}

fn guarded<T>(work: impl FnOnce() -> T) -> T {
    if TIMEOUT.get().is_some() { signal::deferring(work) } else { work() }
}

pub(crate) fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

fn joined<T>(thread: JoinHandle<T>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread failed"))
}

fn kill_group(group: Pid) {
    // It can only fail because all of the group has ended.
    let _ = killpg(group, Signal::SIGKILL);
}

/// A program, as a rule in a process group of its own, so that what it starts can be ended with it.
struct Running {
    child: Child,
    group: Pid,
    name: String,
    began: Instant,
    limit: Duration,
}

impl Running {
    fn start(command: &mut Command, limit: Limit) -> Result<Self> {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
        Self::spawn(command.process_group(0), name, limit)
    }

    fn spawn(command: &mut Command, name: String, limit: Limit) -> Result<Self> {
        let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let group = Pid::from_raw(child.id() as i32);
        if let Ok(mut groups) = RUNNING.lock() {
            groups.push(group);
        }
        Ok(Self { child, group, name, began: Instant::now(), limit: limit.duration() })
    }

    fn output(mut self) -> Result<Output> {
        let stdout = read_in_thread(self.child.stdout.take());
        let stderr = read_in_thread(self.child.stderr.take());
        let status = self.wait(|| stdout.is_finished() && stderr.is_finished());
        if status.is_err() {
            self.kill();
        }
        if let Ok(mut groups) = RUNNING.lock() {
            groups.retain(|group| *group != self.group);
        }
        Ok(Output { status: status?, stdout: joined(stdout)??, stderr: joined(stderr)?? })
    }

    /// Fails when it is time to give up.
    fn wait(&mut self, all_is_read: impl Fn() -> bool) -> Result<ExitStatus> {
        let Self { child, name, began, limit, .. } = self;
        loop {
            if all_is_read()
                && let Some(status) = child.try_wait()?
            {
                return Ok(status);
            }
            if signal::has_arrived() {
                bail!(Finding::new(Reason::Interrupted, format!("interrupted while waiting for {name}")));
            }
            if began.elapsed() >= *limit {
                let evidence = format!("{name} did not finish within {limit:?}; if it is only slow, raise --timeout");
                bail!(Finding::new(Reason::Timeout, evidence));
            }
            thread::sleep((began.elapsed() / 20).clamp(Duration::from_micros(200), Duration::from_millis(20)));
        }
    }

    /// A process that is stuck in a driver cannot be killed, so this waits only briefly.
    fn kill(&mut self) {
        kill_group(self.group);
        // It may have no group of its own. This can only fail because it has ended.
        let _ = self.child.kill();
        let began = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && began.elapsed() < Duration::from_millis(500) {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn read_in_thread(pipe: Option<impl Read + Send + 'static>) -> JoinHandle<std::io::Result<Vec<u8>>> {
    thread::spawn(|| {
        let mut bytes = Vec::new();
        if let Some(mut pipe) = pipe {
            pipe.read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    })
}
