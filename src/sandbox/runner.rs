//! Where a job runs, and the small programs that k3d-gpu itself runs there.

use std::{io::Cursor, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::stream::BoxStream;
use tokio::io::{AsyncRead, AsyncWrite, sink};

use super::{
    handle::Handle,
    wrapper,
    wrapper::{Command, Exit, KEPT_VARIABLES, NotStarted},
};
use crate::{
    api::LENT_TOOLS,
    daemons::node::requests::{ExceededLimit, Usage},
};

const ANSWERS_WITHIN: Duration = Duration::from_secs(15);
const LONGEST_ANSWER: usize = 64 << 10;

/// A way to start programs in a sandbox. Commands, copies and jobs are all built on it.
pub(crate) trait Runner: Sized {
    /// Whether `exec` itself holds a command to its limits, and tells whether the disk is full.
    const KEEPS_LIMITS: bool = false;

    fn sandbox(&self) -> &Handle;

    /// A failure to write the command's output comes back as the `io::Error` itself, and one to start it as `NotStarted`.
    async fn exec(&self, command: &Command, streams: Streams<'_>) -> Result<Exit>;

    /// Kills the command that has this mark, and all that it has started.
    async fn kill(&self, mark: &str) -> Result<()> {
        capture(self, &["sh", "-c", &with_lent_tools(wrapper::KILL), mark], &[]).await.map(drop)
    }
}

pub(crate) struct Streams<'a> {
    pub(crate) stdin: Box<dyn AsyncRead + Unpin + 'a>,
    pub(crate) stdout: Box<dyn AsyncWrite + Unpin + 'a>,
    pub(crate) stderr: Box<dyn AsyncWrite + Unpin + 'a>,
    /// With a terminal: its columns and rows, at first and on each change.
    pub(crate) sizes: Option<BoxStream<'static, (u16, u16)>>,
}

impl<'a> Streams<'a> {
    pub(crate) fn new(
        stdin: impl AsyncRead + Unpin + 'a,
        stdout: impl AsyncWrite + Unpin + 'a,
        stderr: impl AsyncWrite + Unpin + 'a,
    ) -> Self {
        Self { stdin: Box::new(stdin), stdout: Box::new(stdout), stderr: Box::new(stderr), sizes: None }
    }
}

/// A script of ours that also finds the programs which the built-in image lends to an image that lacks them.
pub(crate) fn with_lent_tools(script: &str) -> String {
    format!("PATH=$PATH:{LENT_TOOLS}/bin\n{script}")
}

/// What a sandbox prints may be endless, so a write past `size` fails.
fn buffer(size: usize) -> Cursor<Box<[u8]>> {
    Cursor::new(vec![0; size].into())
}

fn written(buffer: &Cursor<Box<[u8]>>) -> &[u8] {
    &buffer.get_ref()[..buffer.position() as usize]
}

/// Runs a short command, and returns its exit code and stdout.
pub(crate) async fn capture(runner: &impl Runner, words: &[&str], stdin: &[u8]) -> Result<(u8, String)> {
    let mut stdout = buffer(LONGEST_ANSWER);
    let command = Command::own(words);
    let running = runner.exec(&command, Streams::new(stdin, &mut stdout, sink()));
    let exit = tokio::time::timeout(ANSWERS_WITHIN, running).await.context("the sandbox does not answer")??;
    Ok((exit.code, String::from_utf8_lossy(written(&stdout)).into_owned()))
}

/// It ran, and ended with another exit code than 0.
#[derive(Debug, thiserror::Error)]
#[error("{said}")]
pub(crate) struct ScriptFailed {
    pub(crate) said: String,
    pub(crate) is_disk_full: bool,
}

/// `script` gets `arguments` from `$1` on. If it fails, its stderr is the error.
pub(crate) async fn run_script(
    runner: &impl Runner,
    script: &str,
    arguments: &[&str],
    stdin: impl AsyncRead + Unpin,
    stdout: impl AsyncWrite + Unpin,
) -> Result<()> {
    let command = Command::own(&[&["sh", "-c", &with_lent_tools(script), "sh"], arguments].concat());
    let mut stderr = buffer(LONGEST_ANSWER);
    let exit = match runner.exec(&command, Streams::new(stdin, stdout, &mut stderr)).await {
        Err(error) if error.is::<NotStarted>() => bail!("the image needs sh and tar"),
        outcome => outcome?,
    };
    let said = match String::from_utf8_lossy(written(&stderr)).trim() {
        "" => format!("it ended with exit code {}", exit.code),
        said => said.into(),
    };
    let is_disk_full = exit.code == wrapper::FILE_TOO_LARGE || exit.exceeded == Some(ExceededLimit::Disk);
    ensure!(exit.code == 0, ScriptFailed { said, is_disk_full });
    Ok(())
}

/// The same for a script that prints at most `most_bytes`, which it returns.
pub(crate) async fn read_script(
    runner: &impl Runner,
    script: &str,
    arguments: &[&str],
    stdin: &[u8],
    most_bytes: usize,
) -> Result<Vec<u8>> {
    let mut stdout = buffer(most_bytes);
    run_script(runner, script, arguments, stdin, &mut stdout).await?;
    Ok(written(&stdout).into())
}

/// A path with a leading `~` or `~USER` replaced, as the sandbox's shell would.
pub(crate) async fn expand_home(runner: &impl Runner, path: &str) -> Result<String> {
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let is_user =
        |name: &str| !name.starts_with('-') && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !first.strip_prefix('~').is_some_and(is_user) {
        return Ok(path.into());
    }
    let script = format!("[ ! -r {KEPT_VARIABLES} ] || . {KEPT_VARIABLES}; printf %s {first}");
    let (code, home) = capture(runner, &["sh", "-c", &script], &[]).await?;
    ensure!(code == 0, "the sandbox's shell cannot expand {first}; write the whole path");
    Ok(home + rest)
}

/// Adds to a file for the wrapper to read.
pub(super) async fn save_script(runner: &impl Runner, script: &str, file: &str) -> Result<()> {
    if script.is_empty() {
        return Ok(());
    }
    let words = ["sh", "-c", &with_lent_tools(r#"umask 077; cat >>"$0""#), file];
    match Box::pin(capture(runner, &words, script.as_bytes())).await {
        Ok((0, _)) => Ok(()),
        Err(error) if !error.is::<NotStarted>() => Err(error),
        _ => bail!(
            "cannot pass environment variables or a long command; the image needs sh, cat, and a writable /dev/shm and /tmp"
        ),
    }
}

/// Of the command with this mark, while it runs.
pub(super) async fn usage_of(runner: &impl Runner, mark: &str) -> Usage {
    let answer = capture(runner, &["sh", "-c", &with_lent_tools(wrapper::READ_USAGE), mark], &[]).await;
    let Ok((_, answer)) = answer else { return Usage::default() };
    let (peak, processes) = answer.split_once('\n').unwrap_or_default();
    // Its own time and its children's, each as the user's and as the kernel's.
    let times = processes.lines().filter_map(|stat| Some(stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4)));
    let ticks = times.flatten().filter_map(|ticks| ticks.parse().ok()).fold(0, u32::saturating_add);
    Usage { cpu: Some(wrapper::TICK * ticks), peak_memory: peak.parse().ok() }
}
