//! One `run` or `exec` from end to end: the sandbox, the files that go in, the command, and the files that come out.

use std::{
    path::PathBuf,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use signal_hook::{consts::SIGTSTP, low_level::emulate_default_handler};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{
    claim::{Claim, ClaimOptions},
    command,
    command::{Command, EndReason, Tenure},
    copy::{
        download::{download, found_nothing},
        transfer,
        transfer::SharedRecord,
        upload::upload,
    },
    handle::Handle,
};
use crate::{
    cli::sandbox::{
        run::{RunResult, seconds},
        terminal::{attend, explain_breach},
    },
    k8s::Connection,
    sys::{progress::say, signal::Stop},
};

/// How long a sandbox stays for files that did not come out.
const RESCUE: Duration = Duration::from_secs(30 * 60);
/// How long a sandbox waits for a run that Ctrl-Z has stopped.
const SUSPENSION: Duration = Duration::from_secs(60 * 60);
const ANSWERS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Download {
    pub(crate) remote: String,
    pub(crate) local: PathBuf,
}

pub(crate) struct Job<'a> {
    pub(crate) command: &'a Command,
    pub(crate) folder: Option<&'a str>,
    pub(crate) uploads: &'a [PathBuf],
    pub(crate) downloads: &'a [Download],
    pub(crate) record: SharedRecord,
    pub(crate) is_pool_named: bool,
    /// Without it, the connection's own deadline bounds the wait for a sandbox.
    pub(crate) wait: Option<Duration>,
    /// That takes one more command in the sandbox.
    pub(crate) reads_usage: bool,
    pub(crate) reads_stdin: bool,
    /// For a sandbox that is kept.
    pub(crate) name: Option<&'a str>,
    pub(crate) life: Option<Duration>,
}

impl<'a> Job<'a> {
    pub(crate) fn of(command: &'a Command) -> Self {
        Self {
            command,
            folder: None,
            uploads: &[],
            downloads: &[],
            record: SharedRecord::default(),
            is_pool_named: true,
            wait: None,
            reads_usage: false,
            reads_stdin: true,
            name: None,
            life: None,
        }
    }

    /// Claims a sandbox and releases it afterwards, unless it is to be kept: then `kept` is told its name first.
    pub(crate) async fn in_new(
        &self,
        cluster: &Connection,
        pool: &str,
        kept: Option<&dyn Fn(&str)>,
        stop: &mut Stop,
        result: &mut RunResult,
    ) -> Result<u8> {
        let queueing = self.wait.map_or_else(|| cluster.clone(), |wait| cluster.within(wait));
        // A short --timeout is then the command's alone, and must not cut a copy or a connection short.
        let cluster = &cluster.within(cluster.timeout().max(queueing.timeout()));
        let terms = ClaimOptions { name: self.name.map(String::from), ..ClaimOptions::default() };
        let claim = Claim::on_terms(&queueing, pool, terms).with_pool_named(self.is_pool_named);
        let began = Instant::now();
        let mut waited = None;
        let furnished = async {
            let sandbox = claim.acquire().await?;
            waited = Some(seconds(began.elapsed()));
            result.sandbox = Some(claim.name());
            if kept.is_some() {
                command::keep(cluster, &sandbox, &self.command.variables).await?;
            }
            claim.renewing(self.furnish(cluster, &sandbox)).await.map(|()| sandbox)
        };
        let start = tokio::select! {
            furnished = furnished => furnished.map_or_else(Start::Failed, |sandbox| Start::Ready(sandbox.into())),
            code = stop.received() => Start::Interrupted(code),
        };
        result.wait_seconds = waited.unwrap_or_else(|| seconds(began.elapsed()));
        let sandbox = match start {
            Start::Ready(sandbox) => sandbox,
            Start::Failed(error) => return release(&claim, Err(error)).await,
            Start::Interrupted(code) => {
                say("interrupted before the command began; no sandbox is held");
                result.reason = EndReason::Interrupted;
                return release(&claim, Ok(code)).await;
            }
        };
        let Some(tell_name) = kept else {
            let running = claim.renewing(self.run(cluster, &sandbox, Tenure::Released, stop, result));
            let Finished { outcome, has_files_left } = tokio::select! {
                finished = running => finished,
                never = outlast_suspensions(&claim) => never,
            };
            if has_files_left && rescue(cluster, &claim, &sandbox).await {
                return outcome;
            }
            return release(&claim, outcome).await;
        };
        claim.keep_for(self.life).await?;
        tell_name(&claim.name());
        if self.command.words.is_empty() {
            result.reason = EndReason::Exited;
            return Ok(0);
        }
        self.in_kept(cluster, &sandbox, stop, result).await
    }

    pub(crate) async fn in_kept(
        &self,
        cluster: &Connection,
        sandbox: &Handle,
        stop: &mut Stop,
        result: &mut RunResult,
    ) -> Result<u8> {
        self.run(cluster, sandbox, Tenure::Kept, stop, result).await.outcome
    }

    /// Makes the working folder, and copies the uploads into it.
    async fn furnish(&self, cluster: &Connection, sandbox: &Handle) -> Result<()> {
        if let Some(folder) = self.folder {
            transfer::make_folder(cluster, sandbox, folder).await?;
        }
        for local in self.uploads {
            let record = (!self.downloads.is_empty()).then(|| self.record.clone());
            // After a signal the sandbox goes, with whatever part it has got.
            upload(cluster, sandbox, local, self.folder.unwrap_or("."), record, &CancellationToken::new()).await?;
        }
        Ok(())
    }

    async fn run(
        &self,
        cluster: &Connection,
        sandbox: &Handle,
        tenure: Tenure,
        stop: &mut Stop,
        result: &mut RunResult,
    ) -> Finished {
        // A command that is cut short must not go on writing what is being copied.
        let tenure = if tenure == Tenure::Released && !self.downloads.is_empty() { Tenure::ReadFirst } else { tenure };
        let attended = attend(cluster, sandbox, tenure, self.command, self.folder, self.reads_stdin, stop).await;
        let code = attended.and_then(|attended| {
            result.reason = attended.reason;
            result.run_seconds = seconds(attended.duration);
            attended.code
        });
        let Ok(code) = code else {
            // It may be only the connection that was lost.
            let has_files_left = result.reason == EndReason::SandboxLost && !self.downloads.is_empty();
            return Finished { outcome: code, has_files_left };
        };
        let cancel = CancellationToken::new();
        let afterwards = async {
            if self.reads_usage {
                cancel.run_until_cancelled(read_usage(cluster, sandbox, code, result)).await;
            }
            self.download_all(cluster, sandbox, &cancel).await
        };
        let (failures, signal) = cancelling(afterwards, stop.received(), &cancel).await;
        // A command that failed is expected to leave no output.
        let has_files_left = failures.iter().any(|failure| code == 0 || !found_nothing(failure));
        let failures = Vec::from_iter(failures.iter().map(|failure| format!("{failure:#}")));
        if code == 0 && signal.is_none() && has_files_left {
            return Finished {
                outcome: Err(anyhow!("the command succeeded, but {}", failures.join("; "))),
                has_files_left,
            };
        }
        failures.iter().for_each(|failure| say(format!("warning: {failure}")));
        if signal.is_some() {
            say("interrupted after the command");
            result.reason = EndReason::Interrupted;
        }
        Finished { outcome: Ok(signal.unwrap_or(code)), has_files_left }
    }

    /// Returns why each that failed did.
    async fn download_all(
        &self,
        cluster: &Connection,
        sandbox: &Handle,
        cancel: &CancellationToken,
    ) -> Vec<anyhow::Error> {
        let mut failures = Vec::new();
        for Download { remote, local } in self.downloads {
            let remote = match self.folder {
                Some(folder) if !remote.starts_with('/') => format!("{folder}/{remote}"),
                _ => remote.clone(),
            };
            match download(cluster, sandbox, &remote, local, self.record.clone(), cancel).await {
                Ok(skipped) => skipped.iter().for_each(|note| say(format!("warning: {note}"))),
                Err(error) => failures.push(error),
            }
        }
        failures
    }
}

struct Finished {
    outcome: Result<u8>,
    /// The sandbox may hold files that were asked for and did not come out.
    has_files_left: bool,
}

async fn read_usage(cluster: &Connection, sandbox: &Handle, code: u8, result: &mut RunResult) {
    let has_failed = code != 0 && result.reason == EndReason::Exited;
    let usage = command::read(cluster, sandbox, has_failed).await;
    result.peak_memory_bytes = usage.peak_memory;
    if let Some(exceeded) = usage.exceeded {
        explain_breach(exceeded, sandbox);
        result.reason = EndReason::of_limit(exceeded);
    }
}

/// If `cause` comes first, cancels the `work` and waits for it all the same, since only that knows how far it got.
pub(crate) async fn cancelling<T, C>(
    work: impl Future<Output = T>,
    cause: impl Future<Output = C>,
    cancel: &CancellationToken,
) -> (T, Option<C>) {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        outcome = &mut work => (outcome, None),
        cause = cause => {
            cancel.cancel();
            (work.await, Some(cause))
        }
    }
}

/// At each Ctrl-Z, gives the claim a long life before this process stops. It never returns.
async fn outlast_suspensions<T>(claim: &Claim<'_>) -> T {
    if let Ok(mut suspensions) = signal(SignalKind::from_raw(SIGTSTP)) {
        while suspensions.recv().await.is_some() {
            claim.outlast(SUSPENSION, || drop(emulate_default_handler(SIGTSTP))).await;
        }
    }
    std::future::pending().await
}

/// Keeps a sandbox that still lives, and returns whether it did.
async fn rescue(cluster: &Connection, claim: &Claim<'_>, sandbox: &Handle) -> bool {
    if sandbox.lost(&cluster.within(ANSWERS_WITHIN)).await.is_some() {
        return false;
    }
    let name = claim.name();
    let life = match claim.keep_for(Some(RESCUE)).await {
        Ok(()) => format!("for {} minutes", RESCUE.as_secs() / 60),
        Err(_) => "until it expires, within two minutes".into(),
    };
    say(format!(
        "kept sandbox {name} {life}; `k3d-gpu sandbox cp {name}:PATH .` copies from it, and `k3d-gpu sandbox rm {name}` \
         removes it"
    ));
    true
}

enum Start {
    Ready(Box<Handle>),
    Failed(anyhow::Error),
    /// With the signal's exit code.
    Interrupted(u8),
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
