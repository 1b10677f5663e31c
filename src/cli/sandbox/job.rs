//! One `run` or `exec` from end to end: the sandbox, the files that go in, the command, and the files that come out.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::io::{AsyncRead, empty, stdin};

use super::{
    attend::attend,
    result::{RunResult, seconds},
};
use crate::{
    k8s::connection::Connection,
    process::{progress::say, signal::Stop},
    sandbox::{
        claim::{Claim, Terms},
        command::{Command, Tenure},
        copy,
        ending::EndReason,
        handle::Handle,
        usage, variables,
    },
};

#[derive(Clone)]
pub(super) struct Download {
    pub(super) remote: String,
    pub(super) local: PathBuf,
}

pub(crate) struct Job<'a> {
    pub(super) command: &'a Command,
    pub(super) folder: Option<&'a str>,
    pub(super) uploads: &'a [PathBuf],
    pub(super) downloads: &'a [Download],
    /// Without it, the connection's own deadline bounds the wait for a sandbox.
    pub(super) wait: Option<Duration>,
    /// That takes one more command in the sandbox.
    pub(super) reads_usage: bool,
    pub(super) reads_stdin: bool,
    /// For a sandbox that is kept.
    pub(super) name: Option<&'a str>,
    pub(super) life: Option<Duration>,
}

impl<'a> Job<'a> {
    pub(crate) fn of(command: &'a Command) -> Self {
        Self {
            command,
            folder: None,
            uploads: &[],
            downloads: &[],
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
        let claim = Claim::on_terms(&queueing, pool, Terms { name: self.name.map(String::from), ..Terms::default() });
        let began = Instant::now();
        let mut waited = None;
        let furnished = async {
            let sandbox = claim.acquire().await?;
            waited = Some(seconds(began.elapsed()));
            result.sandbox = Some(claim.name());
            if kept.is_some() {
                variables::keep(cluster, &sandbox, &self.command.variables).await?;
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
            let outcome = claim.renewing(self.run(cluster, &sandbox, Tenure::Released, stop, result)).await;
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
        self.run(cluster, sandbox, Tenure::Kept, stop, result).await
    }

    /// Makes the working folder, and copies the uploads into it.
    async fn furnish(&self, cluster: &Connection, sandbox: &Handle) -> Result<()> {
        if let Some(folder) = self.folder {
            copy::make_folder(cluster, sandbox, folder).await?;
        }
        for local in self.uploads {
            copy::upload(cluster, sandbox, local, self.folder.unwrap_or(".")).await?;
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
    ) -> Result<u8> {
        // A command that is cut short must not go on writing what is being copied.
        let tenure = if tenure == Tenure::Released && !self.downloads.is_empty() { Tenure::ReadFirst } else { tenure };
        let stdin: &mut (dyn AsyncRead + Unpin) = if self.reads_stdin { &mut stdin() } else { &mut empty() };
        let attended = attend(cluster, sandbox, tenure, self.command, self.folder, stdin, stop).await?;
        result.reason = attended.reason;
        result.run_seconds = seconds(attended.duration);
        let code = attended.code?;
        let afterwards = async {
            if self.reads_usage {
                let has_failed = code != 0 && result.reason == EndReason::Exited;
                let usage = usage::read(cluster, sandbox, has_failed).await;
                result.peak_memory_bytes = usage.peak_memory;
                result.reason = usage.breach.map_or(result.reason, EndReason::of_breach);
            }
            self.download_all(cluster, sandbox).await
        };
        let failures = tokio::select! {
            biased;
            failures = afterwards => failures,
            code = stop.received() => {
                say("interrupted after the command; what was not yet downloaded is as it was");
                result.reason = EndReason::Interrupted;
                return Ok(code);
            }
        };
        if code == 0 && !failures.is_empty() {
            bail!("the command succeeded, but {}", failures.join("; "));
        }
        failures.iter().for_each(|failure| say(format!("warning: {failure}")));
        Ok(code)
    }

    /// Returns why each that failed did.
    async fn download_all(&self, cluster: &Connection, sandbox: &Handle) -> Vec<String> {
        let mut failures = Vec::new();
        for Download { remote, local } in self.downloads {
            let remote = match self.folder {
                Some(folder) if !remote.starts_with('/') => format!("{folder}/{remote}"),
                _ => remote.clone(),
            };
            match copy::download(cluster, sandbox, &remote, local).await {
                Ok(skipped) => skipped.iter().for_each(|note| say(format!("warning: {note}"))),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        failures
    }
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
