//! Runs a user's command in a sandbox, on this process's own stdin, stdout and stderr.

use std::time::Duration;

use anyhow::{Result, bail};

use super::{
    Claim, SandboxPod,
    exec::{KILLED, Streams, capture, exec, new_mark},
    terminal,
    witness::{Exit, NotStarted},
};
use crate::{apply::Connection, child::is_broken_pipe, progress::say, signal::Stop};

const TIMED_OUT: u8 = 124;
const CLOSED_PIPE: u8 = 141;
const FILE_TOO_LARGE: u8 = 153;
const AFTERMATH_WITHIN: Duration = Duration::from_secs(10);

/// Variables reach the witness by a file, since a command's words end up in the API server's logs.
const SAVE_VARIABLES: &str = r#"umask 077; cat >"/dev/shm/.k3d-gpu-$0""#;
/// Every process of the command inherits its mark.
const END: &str = r#"rm -f "/dev/shm/.k3d-gpu-$0"; for round in 1 2 3; do
  for f in $(grep -l "K3D_GPU_EXEC=$0" /proc/[0-9]*/environ); do f=${f#/proc/}; kill -9 "${f%/*}"; done
done; true"#;

pub struct Command {
    pub words: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub terminal: bool,
    pub time_limit: Option<Duration>,
}

/// Claims a sandbox and releases it afterwards, unless it is to be kept: then `kept` is told its name first.
pub async fn run(
    cluster: &Connection,
    pool: &str,
    command: &Command,
    kept: Option<&dyn Fn(&str)>,
    stop: &mut Stop,
) -> Result<u8> {
    let claim = Claim::new(cluster, pool);
    let pod = tokio::select! {
        pod = claim.take() => pod.map(Ok),
        code = stop.received() => Ok(Err(code)),
    };
    let outcome = match (pod, kept) {
        (Ok(Ok(pod)), Some(kept)) => {
            claim.keep().await?;
            kept(&claim.name());
            return if command.words.is_empty() { Ok(0) } else { command.in_kept(cluster, &pod, stop).await };
        }
        (Ok(Ok(pod)), None) => claim.renewing(command.attend(cluster, &pod, false, stop)).await,
        (Ok(Err(code)), _) => {
            say("interrupted before the command began; no sandbox is held");
            Ok(code)
        }
        (Err(error), _) => Err(error),
    };
    if let Err(error) = claim.release().await
        && outcome.is_ok()
    {
        say(format!("warning: the sandbox is left to expire: {error:#}"));
    }
    outcome
}

enum Fate {
    Exited(Exit),
    CutShort { code: u8, why: &'static str },
    Failed(anyhow::Error),
}

impl Command {
    pub async fn in_kept(&self, cluster: &Connection, pod: &SandboxPod, stop: &mut Stop) -> Result<u8> {
        self.attend(cluster, pod, true, stop).await
    }

    /// In a sandbox that is `kept`, a command that is cut short must be ended; otherwise it goes with its sandbox.
    async fn attend(&self, cluster: &Connection, pod: &SandboxPod, kept: bool, stop: &mut Stop) -> Result<u8> {
        let mark = new_mark();
        let fate = tokio::select! {
            outcome = self.stream(cluster, pod, &mark) => outcome.map_or_else(Fate::Failed, Fate::Exited),
            () = tokio::time::sleep(self.time_limit.unwrap_or(Duration::MAX)) => {
                Fate::CutShort { code: TIMED_OUT, why: "the command ran past --timeout" }
            }
            code = stop.received() => Fate::CutShort { code, why: "interrupted" },
        };
        let cluster = &cluster.within(AFTERMATH_WITHIN);
        let outcome = match fate {
            Fate::Exited(exit) => return explain(cluster, pod, exit).await,
            Fate::Failed(error) if is_broken_pipe(&error) => Ok(CLOSED_PIPE),
            Fate::Failed(error) => match error.downcast::<NotStarted>() {
                Ok(why) => {
                    say(format!("error: {}: {why}", self.words.first().map_or("", String::as_str)));
                    return Ok(why.code());
                }
                Err(error) => {
                    require_alive(cluster, pod).await?;
                    Err(error)
                }
            },
            Fate::CutShort { code, why } => {
                say(format!("{why}; it is ended, and the sandbox is {}", if kept { "kept" } else { "released" }));
                Ok(code)
            }
        };
        if kept && let Err(error) = capture(cluster, pod, &["sh", "-c", END, &mark], &[]).await {
            say(format!("warning: the command may still run: {error:#}"));
        }
        outcome
    }

    async fn save_variables(&self, cluster: &Connection, pod: &SandboxPod, mark: &str) -> Result<()> {
        let export = |(name, value): &(String, String)| format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
        let script: String = self.variables.iter().map(export).collect();
        match capture(cluster, pod, &["sh", "-c", SAVE_VARIABLES, mark], script.as_bytes()).await {
            Ok((0, _)) => Ok(()),
            Err(error) if !error.is::<NotStarted>() => Err(error),
            _ => bail!("cannot pass the variables; the image needs sh, cat and a writable /dev/shm"),
        }
    }

    async fn stream(&self, cluster: &Connection, pod: &SandboxPod, mark: &str) -> Result<Exit> {
        if !self.variables.is_empty() {
            self.save_variables(cluster, pod, mark).await?;
        }
        let words = Vec::from_iter(self.words.iter().map(String::as_str));
        let _raw = self.terminal.then(terminal::Raw::enter);
        let streams = Streams {
            stdin: &mut tokio::io::stdin(),
            stdout: &mut unbuffered(std::io::stdout())?,
            stderr: &mut unbuffered(std::io::stderr())?,
            sizes: self.terminal.then(terminal::sizes).transpose()?,
        };
        exec(cluster, pod, &words, mark, streams).await
    }
}

/// Names the limit that the command ran into, if any.
async fn explain(cluster: &Connection, pod: &SandboxPod, exit: Exit) -> Result<u8> {
    if exit.out_of_memory {
        say(format!("a process was killed, as {}", pod.out_of_memory()));
    } else if exit.code == KILLED {
        require_alive(cluster, pod).await?;
    } else if exit.code == FILE_TOO_LARGE
        && let Some(limit) = pod.limit("ephemeral-storage")
    {
        say(format!("a file grew too large; the sandbox's disk limit is {limit}"));
    }
    Ok(exit.code)
}

/// std's stdout searches every write for a line end, and holds a lock that a stalled reader would never release.
fn unbuffered(stream: impl std::os::fd::AsFd) -> Result<tokio::fs::File> {
    Ok(std::fs::File::from(stream.as_fd().try_clone_to_owned()?).into())
}

/// Fails if the sandbox died under the command. Its status follows a moment later.
async fn require_alive(cluster: &Connection, pod: &SandboxPod) -> Result<()> {
    for _ in 0..8 {
        if let Some(why) = pod.lost(cluster).await {
            bail!("the sandbox died during the command: {why}; `k3d-gpu sandbox status` shows the pool");
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
