//! Runs a user's command in a sandbox, on this process's own stdin, stdout and stderr.

use std::{io::ErrorKind, time::Duration};

use anyhow::{Result, bail, ensure};

use super::{
    Claim, SandboxPod,
    exec::{NotStarted, Streams, capture, exec},
    terminal,
};
use crate::{apply::Connection, object::random_suffix, progress::say, signal::Stop};

const TIMED_OUT: u8 = 124;
const KILLED: u8 = 137;
const CLOSED_PIPE: u8 = 141;

/// Variables come by a file, since a command's words end up in the API server's logs. The mark is inherited by every
/// process of the command, which is how `END` finds them.
const START: &str =
    r#"f=/dev/shm/.k3d-gpu-$0; if [ -e "$f" ]; then . "$f"; rm -f "$f"; fi; export K3D_GPU_EXEC="$0"; exec "$@""#;
const SAVE_VARIABLES: &str = r#"umask 077; cat >"/dev/shm/.k3d-gpu-$0""#;
const END: &str = r#"for round in 1 2 3; do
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

impl Command {
    pub async fn in_kept(&self, cluster: &Connection, pod: &SandboxPod, stop: &mut Stop) -> Result<u8> {
        self.attend(cluster, pod, true, stop).await
    }

    /// In a sandbox that is `kept`, a command that is cut short must be ended; otherwise it goes with its sandbox.
    async fn attend(&self, cluster: &Connection, pod: &SandboxPod, kept: bool, stop: &mut Stop) -> Result<u8> {
        let mark = random_suffix(12);
        let outcome = tokio::select! {
            outcome = self.stream(cluster, pod, (kept || !self.variables.is_empty()).then_some(&mark)) => Ok(outcome),
            () = tokio::time::sleep(self.time_limit.unwrap_or(Duration::MAX)) => Err((TIMED_OUT, "the command ran past --timeout")),
            code = stop.received() => Err((code, "interrupted")),
        };
        let cluster = &cluster.within(Duration::from_secs(10));
        let closed = |error: &anyhow::Error| {
            error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
        };
        let code = match outcome {
            Ok(Err(error)) if closed(&error) => CLOSED_PIPE,
            Ok(Err(error)) if error.is::<NotStarted>() => {
                say(format!("error: {}: {error}", self.words.first().map_or("", String::as_str)));
                return Ok(error.downcast::<NotStarted>()?.0);
            }
            Ok(outcome @ (Ok(KILLED) | Err(_))) => return died(cluster, pod).await.and(outcome),
            Ok(Ok(code)) => return Ok(code),
            Err((code, why)) => {
                say(format!("{why}; it is ended, and the sandbox is {}", if kept { "kept" } else { "released" }));
                code
            }
        };
        if kept && let Err(error) = capture(cluster, pod, &["sh", "-c", END, &mark], &[]).await {
            say(format!("warning: the command may still run: {error:#}"));
        }
        Ok(code)
    }

    async fn stream(&self, cluster: &Connection, pod: &SandboxPod, mark: Option<&str>) -> Result<u8> {
        if let Some(mark) = mark.filter(|_| !self.variables.is_empty()) {
            let export =
                |(name, value): &(String, String)| format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
            let script: String = self.variables.iter().map(export).collect();
            let (code, _) = capture(cluster, pod, &["sh", "-c", SAVE_VARIABLES, mark], script.as_bytes()).await?;
            ensure!(code == 0, "cannot pass the variables; the image needs sh, cat and a writable /dev/shm");
        }
        let wrapper = mark.into_iter().flat_map(|mark| ["sh", "-c", START, mark]);
        let words = Vec::from_iter(wrapper.chain(self.words.iter().map(String::as_str)));
        let (_raw, sizes) =
            (self.terminal.then(terminal::Raw::enter), self.terminal.then(terminal::sizes).transpose()?);
        let (mut stdin, mut stdout, mut stderr) =
            (tokio::io::stdin(), unbuffered(std::io::stdout())?, unbuffered(std::io::stderr())?);
        exec(cluster, pod, &words, Streams { stdin: &mut stdin, stdout: &mut stdout, stderr: &mut stderr, sizes }).await
    }
}

/// std's stdout searches every write for a line end, and holds a lock that a stalled reader would never release.
fn unbuffered(stream: impl std::os::fd::AsFd) -> Result<tokio::fs::File> {
    Ok(std::fs::File::from(stream.as_fd().try_clone_to_owned()?).into())
}

/// Fails if the sandbox died under the command. Its status follows a moment later.
async fn died(cluster: &Connection, pod: &SandboxPod) -> Result<()> {
    for _ in 0..8 {
        if let Some(why) = pod.lost(cluster).await {
            bail!("the sandbox died during the command: {why}; `k3d-gpu sandbox status` shows the pool");
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
