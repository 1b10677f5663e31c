//! Runs a command in a sandbox on this process's own stdin, stdout and stderr, and turns its end into an exit code.

use anyhow::{Result, bail};

use crate::{
    cli::terminal,
    k8s::connection::Connection,
    process::{progress::say, signal::Stop},
    profile::limits::DISK,
    sandbox::{
        claim::Claim,
        command::{self, Breach, Command, CommandEnd, Tenure},
        exec::Streams,
        find,
        handle::Handle,
        witness::NotStarted,
    },
};

const TIMED_OUT: u8 = 124;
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

/// Claims a sandbox and releases it afterwards, unless it is to be kept: then `kept` is told its name first.
pub async fn in_new(
    cluster: &Connection,
    pool: &str,
    command: &Command,
    kept: Option<&dyn Fn(&str)>,
    stop: &mut Stop,
) -> Result<u8> {
    let claim = Claim::new(cluster, pool);
    let acquired = tokio::select! {
        acquired = claim.acquire() => acquired,
        code = stop.received() => {
            say("interrupted before the command began; no sandbox is held");
            return release(&claim, Ok(code)).await;
        }
    };
    let sandbox = match acquired {
        Ok(sandbox) => sandbox,
        Err(error) => return release(&claim, Err(error)).await,
    };
    let Some(tell_name) = kept else {
        let outcome = claim.renewing(attend(cluster, &sandbox, Tenure::Released, command, stop)).await;
        return release(&claim, outcome).await;
    };
    claim.keep().await?;
    tell_name(&claim.name());
    if command.words.is_empty() {
        return Ok(0);
    }
    attend(cluster, &sandbox, Tenure::Kept, command, stop).await
}

/// A claim that cannot be deleted expires, so that does not change the `outcome`.
async fn release(claim: &Claim<'_>, outcome: Result<u8>) -> Result<u8> {
    if let Err(error) = claim.release().await
        && outcome.is_ok()
    {
        say(format!("warning: the sandbox is left to expire: {error:#}"));
    }
    outcome
}

pub(crate) async fn attend(
    cluster: &Connection,
    sandbox: &Handle,
    tenure: Tenure,
    command: &Command,
    stop: &mut Stop,
) -> Result<u8> {
    let raw_terminal = command.terminal.then(terminal::Raw::enter);
    let streams = Streams {
        stdin: &mut tokio::io::stdin(),
        stdout: &mut unbuffered(std::io::stdout())?,
        stderr: &mut unbuffered(std::io::stderr())?,
        sizes: command.terminal.then(terminal::sizes).transpose()?,
    };
    let aftermath = command::run(cluster, sandbox, tenure, command, streams, stop.received()).await;
    drop(raw_terminal);
    let code = explain(aftermath.ending, sandbox, tenure, command);
    if let Some(error) = aftermath.still_running {
        say(format!("warning: the command may still run: {error:#}"));
    }
    code
}

/// Says what the command's own output does not show, and returns the exit code.
fn explain(ending: CommandEnd<u8>, sandbox: &Handle, tenure: Tenure, command: &Command) -> Result<u8> {
    let cut_short = |why: &str, code| {
        let fate = if tenure == Tenure::Kept { "kept" } else { "released" };
        say(format!("{why}; it is ended, and the sandbox is {fate}"));
        Ok(code)
    };
    match ending {
        CommandEnd::Exited { code, breach } => {
            match (breach, sandbox.limit(DISK)) {
                (Some(Breach::Memory), _) => say(format!("a process was killed, as {}", sandbox.out_of_memory())),
                (Some(Breach::FileSize), Some(limit)) => {
                    say(format!("a file grew too large; the sandbox's disk limit is {limit}"))
                }
                _ => {}
            }
            Ok(code)
        }
        CommandEnd::NotStarted(why) => {
            say(format!("error: {}: {why}", command.words.first().map_or("", String::as_str)));
            Ok(if why == NotStarted::NotExecutable { NOT_EXECUTABLE } else { NOT_FOUND })
        }
        CommandEnd::TimedOut => cut_short("the command ran past --timeout", TIMED_OUT),
        CommandEnd::Cancelled(code_of_signal) => cut_short("interrupted", code_of_signal),
        CommandEnd::OutputClosed => Ok(CLOSED_PIPE),
        CommandEnd::Failed(error) => Err(error),
        CommandEnd::SandboxDied(why) => {
            bail!("the sandbox died during the command: {why}; `k3d-gpu sandbox status` shows the pool")
        }
    }
}

/// std's stdout searches every write for a line end, and holds a lock that a stalled reader would never release.
fn unbuffered(stream: impl std::os::fd::AsFd) -> Result<tokio::fs::File> {
    Ok(std::fs::File::from(stream.as_fd().try_clone_to_owned()?).into())
}
