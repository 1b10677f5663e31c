//! One job from end to end: claim a sandbox, copy the inputs in, run the command, copy the outputs out, and release it.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    path::PathBuf,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream::LocalBoxStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    claim::Claim,
    copy::{
        download::{download, found_nothing},
        transfer::{SharedRecord, anchored, cancelling},
        upload::{COUNT_DISK, counted_bytes, upload},
    },
    handle::Handle,
    result::{EndReason, JobResult, OWN_FAILURE, TIMED_OUT, seconds},
    runner::{Runner, Streams, capture, expand_home, read_script, save_script, usage_of, with_lent_tools},
    wrapper,
    wrapper::{Command, Exit, FILE_TOO_LARGE, KILLED, NotStarted},
};
use crate::{
    api::abilities::DISK,
    daemons::node::requests::{AS_GOOD_AS_FULL, ExceededLimit, TimeLimits},
    k8s::amount,
    sys::{child::is_broken_pipe, invocation::quoted},
};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const CLOSED_PIPE: u8 = 141;
/// How long a sandbox stays for files that did not come out.
const RESCUE: Duration = Duration::from_secs(30 * 60);
/// A timer that is later than this was held up, as by Ctrl-Z. A command that ended meanwhile gets as long to be heard.
const HELD_UP: Duration = Duration::from_secs(2);
/// A command that has not started by then never will.
const STARTS_WITHIN: Duration = Duration::from_secs(90);
/// Each look at a command's CPU time runs a program beside it.
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Job {
    pub(crate) words: Vec<String>,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) workdir: Option<String>,
    pub(crate) limits: TimeLimits,
    /// Each path with its text.
    pub(crate) files: BTreeMap<String, String>,
    pub(crate) uploads: Vec<PathBuf>,
    pub(crate) downloads: Vec<Download>,
    pub(crate) record: SharedRecord,
    /// After a command that fails or runs out of time, that takes one more command in the sandbox.
    pub(crate) reads_usage: bool,
    /// Otherwise all that still runs goes with the sandbox.
    pub(crate) keeps_sandbox: bool,
    /// How long a new sandbox is kept; with none, until it is removed.
    pub(crate) ttl: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct Download {
    pub(crate) remote: String,
    pub(crate) local: PathBuf,
}

impl Download {
    /// `PATH[:DEST]`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (remote, local) = text.split_once(':').unwrap_or((text, "."));
        if remote.is_empty() || local.is_empty() {
            return Err(
                "write a path in the sandbox, and after a colon where it is to go, such as out.png:results/".into()
            );
        }
        if local == "-" {
            return Err(
                "stdout is the command's, so name a file; `sandbox cp NAME:PATH -` writes a tar file there".into()
            );
        }
        // After a colon, the shell leaves it as it is.
        let in_home = local.strip_prefix("~/").or((local == "~").then_some("")).zip(std::env::home_dir());
        Ok(Self { remote: remote.into(), local: in_home.map_or(local.into(), |(path, home)| home.join(path)) })
    }
}

/// Whoever waits for the job.
pub(crate) struct Caller<'a> {
    pub(crate) streams: Streams<'a>,
    /// Each cuts the current step short, and gives the job's exit code or its error.
    pub(crate) interrupts: LocalBoxStream<'a, Result<u8>>,
    /// Takes each line for the user, as soon as there is one.
    pub(crate) tell: &'a dyn Fn(&str),
}

impl<'a> Caller<'a> {
    /// A program, which reads the result alone.
    pub(crate) fn quiet(streams: Streams<'a>, cancelled: &'a CancellationToken) -> Self {
        let interrupts = futures::stream::once(cancelled.cancelled()).map(|()| Err(anyhow!("cancelled")));
        Self { streams, interrupts: interrupts.boxed_local(), tell: &|_| {} }
    }
}

impl Job {
    /// `on_kept` is told the name of a sandbox that is kept, before the command starts.
    pub(crate) async fn run_in_new(&self, claim: &Claim, mut caller: Caller<'_>, on_kept: impl Fn(&str)) -> JobResult {
        let tell = caller.tell;
        let began = Instant::now();
        let waited = OnceCell::new();
        let starting = async {
            let sandbox = claim.acquire().await?;
            waited.get_or_init(|| began.elapsed());
            claim.renewing(self.copy_inputs(&sandbox, tell)).await.map(|()| sandbox)
        };
        let started = tokio::select! {
            started = starting => started.map_err(|error| JobResult::failed(EndReason::NotStarted, error)),
            cause = next_interrupt(&mut caller.interrupts) => {
                tell("interrupted before the command began; no sandbox is held");
                Err(interrupted(cause))
            }
        };
        let name = waited.get().map(|_| claim.name());
        let wait_seconds = seconds(waited.get().copied().unwrap_or(began.elapsed()));

        let result = match started {
            Err(result) => release(claim, result, tell).await,
            Ok(sandbox) if self.keeps_sandbox => match claim.keep_for(self.ttl).await {
                Ok(()) => {
                    on_kept(&claim.name());
                    self.run(&sandbox, caller).await
                }
                Err(error) => JobResult::failed(EndReason::NotStarted, error),
            },
            Ok(sandbox) => {
                let result = claim.renewing(self.run(&sandbox, caller)).await;
                if result.has_files_left && sandbox.lost().await.is_none() {
                    tell(&keep_for_its_files(claim).await);
                    result
                } else {
                    release(claim, result, tell).await
                }
            }
        };
        JobResult { sandbox: name, wait_seconds, ..result }
    }

    pub(super) async fn copy_inputs(&self, runner: &impl Runner, tell: &dyn Fn(&str)) -> Result<()> {
        if self.keeps_sandbox {
            save_script(runner, &self.exports(), wrapper::KEPT_VARIABLES).await?;
        }
        // Otherwise the command's own script makes it.
        if (self.keeps_sandbox || !self.uploads.is_empty())
            && let Some(folder) = self.workdir_in(runner).await?
        {
            read_script(runner, r#"mkdir -p "$1""#, &[&folder], &[], 0)
                .await
                .with_context(|| self.cannot_make_workdir())?;
        }
        for local in &self.uploads {
            let record = (!self.downloads.is_empty()).then(|| self.record.clone());
            // After an interrupt the sandbox goes, with whatever part it has got.
            let skipped =
                upload(runner, local, self.workdir.as_deref().unwrap_or("."), record, &CancellationToken::new())
                    .await?;
            skipped.iter().for_each(|note| tell(&format!("warning: {note}")));
        }
        Ok(())
    }

    fn cannot_make_workdir(&self) -> String {
        let folder = self.workdir.as_deref().unwrap_or_default();
        format!("cannot make {folder} in the sandbox; choose a folder below /app or /tmp")
    }

    /// The lines that make a new sandbox's working folder, and write the job's files.
    fn preparations(&self, workdir: Option<&str>) -> String {
        let folder = quoted(workdir.unwrap_or("."));
        let mut script = String::new();
        if workdir.is_some() && !self.keeps_sandbox {
            script += &format!("({}) || k3d_end D 125\n", with_lent_tools(&format!("mkdir -p {folder}")));
        }
        let mut steps = vec![format!("cd {folder}")];
        for (path, text) in &self.files {
            let word = |path: &str| {
                path.strip_prefix("~/").map_or(quoted(&anchored(path)), |rest| format!("~/{}", quoted(rest)))
            };
            steps.extend(path.rsplit_once('/').map(|(parent, _)| format!("mkdir -p {}", word(&format!("{parent}/")))));
            // No shell holds a NUL.
            steps.push(format!(
                "printf %b {} >{}",
                quoted(&text.replace('\\', r"\\").replace('\0', r"\0000")),
                word(path)
            ));
        }
        if !self.files.is_empty() {
            script += &format!("({}) 2>&3 || k3d_end W 125\n", with_lent_tools(&steps.join(" || exit\n")));
        }
        script
    }

    async fn workdir_in(&self, runner: &impl Runner) -> Result<Option<String>> {
        let Some(folder) = &self.workdir else { return Ok(None) };
        Ok(Some(anchored(&expand_home(runner, folder).await?)))
    }

    fn exports(&self) -> String {
        self.variables.iter().map(|(name, value)| format!("export {name}={}\n", quoted(value))).collect()
    }

    /// Runs the command, if there is one, and copies the outputs out whatever its exit code.
    pub(crate) async fn run<R: Runner>(&self, runner: &R, caller: Caller<'_>) -> JobResult {
        let Caller { streams, mut interrupts, tell } = caller;
        if self.words.is_empty() {
            return JobResult::new(EndReason::Exited, 0);
        }
        let mut result = self.execute(runner, streams, next_interrupt(&mut interrupts)).await;
        result.note.iter().for_each(|note| tell(note));
        if let Some(error) = &result.may_still_run {
            tell(&format!("warning: the command may still run: {error:#}"));
        }
        if result.error.is_some() {
            // It may be only the connection that was lost.
            result.has_files_left = result.reason == EndReason::SandboxLost && !self.downloads.is_empty();
            return result;
        }

        let cancel = CancellationToken::new();
        let has_succeeded = result.exit_code == 0;
        let afterwards = async {
            let has_failed = !has_succeeded && result.reason == EndReason::Exited;
            if has_failed
                && self.reads_usage
                && !R::KEEPS_LIMITS
                && let Some(Some(limit)) = cancel.run_until_cancelled(limit_behind_failure(runner)).await
            {
                note_on(limit, runner.sandbox()).iter().for_each(|note| tell(note));
                result.reason = limit.into();
            }
            self.copy_outputs(runner, &cancel, tell).await
        };
        let (failures, interrupt) = cancelling(afterwards, next_interrupt(&mut interrupts), &cancel).await;
        // A command that failed is expected to leave no output.
        result.has_files_left = failures.iter().any(|failure| has_succeeded || !found_nothing(failure));
        let failures = Vec::from_iter(failures.iter().map(|failure| format!("{failure:#}")));
        if has_succeeded && interrupt.is_none() && result.has_files_left {
            let error = anyhow!("the command succeeded, but {}", failures.join("; "));
            return JobResult { exit_code: OWN_FAILURE, error: Some(error), ..result };
        }
        failures.iter().for_each(|failure| tell(&format!("warning: {failure}")));
        if let Some(cause) = interrupt {
            tell("interrupted after the command");
            let JobResult { exit_code, reason, error, .. } = interrupted(cause);
            return JobResult { exit_code, reason, error, ..result };
        }
        result
    }

    /// Runs the command until it ends, its time is up or it is interrupted. Then asks whether the sandbox died under it,
    /// where that could be, and kills a command that was cut short.
    async fn execute<R: Runner>(
        &self,
        runner: &R,
        streams: Streams<'_>,
        interrupt: impl Future<Output = Result<u8>>,
    ) -> JobResult {
        let mut command = Command::of_user(&self.words, self.limits);
        let (mark, started) = (command.mark.clone(), command.started.clone());
        // It outlives the kill, as the command would take a closed connection for the end of its input.
        let mut running = pin!(async {
            command.workdir = self.workdir_in(runner).await?;
            command.script =
                self.preparations(command.workdir.as_deref()) + &self.exports() + &command.take_long_words();
            runner.exec(&command, streams).await
        });
        let began = OnceCell::new();
        let watching = async {
            timeout(STARTS_WITHIN, started.cancelled()).await.context("the sandbox does not start the command")?;
            let began = *began.get_or_init(Instant::now);
            if R::KEEPS_LIMITS {
                std::future::pending::<()>().await;
            }
            anyhow::Ok(tokio::select! {
                () = time_is_up(began, self.limits.wall.unwrap_or(Duration::MAX)) => ExceededLimit::Time,
                () = cpu_time_is_up(runner, &mark, self.limits.cpu) => ExceededLimit::CpuTime,
            })
        };
        let fate = if self.keeps_sandbox { "kept" } else { "released" };
        let cut_short = |why: &str| format!("{why}; it is killed, and the sandbox is {fate}");
        let (mut result, has_ended) = tokio::select! {
            biased;
            outcome = &mut running => (self.result_of(outcome, runner.sandbox()), true),
            limit = watching => match limit {
                Ok(limit) => {
                    let note = note_on(limit, runner.sandbox()).map(|why| cut_short(&why));
                    (JobResult { note, ..JobResult::new(EndReason::Timeout, TIMED_OUT) }, false)
                }
                Err(error) => (JobResult::failed(EndReason::SandboxLost, error), false),
            },
            cause = interrupt => {
                (JobResult { note: cause.is_ok().then(|| cut_short("interrupted")), ..interrupted(cause) }, false)
            }
        };
        let run_seconds = seconds(began.get().map_or(Duration::ZERO, Instant::elapsed));
        if self.reads_usage && !has_ended && result.reason == EndReason::Timeout {
            result = result.with_usage(usage_of(runner, &mark).await);
        }

        let was_killed = result.reason == EndReason::Exited && result.exit_code == KILLED && !R::KEEPS_LIMITS;
        if (was_killed || result.reason == EndReason::SandboxLost)
            && let Some(termination) = runner.sandbox().await_termination().await
        {
            let error = anyhow!(
                "the sandbox died during the command: {}; `k3d-gpu sandbox status` shows the pool",
                termination.why
            );
            let reason = termination.limit.map_or(EndReason::SandboxLost, EndReason::from);
            return JobResult { run_seconds, ..JobResult::failed(reason, error) };
        }
        let is_cut_short =
            matches!(result.reason, EndReason::Timeout | EndReason::Interrupted | EndReason::SandboxLost);
        // It would go on running in a kept sandbox, or go on writing what is being copied.
        if is_cut_short && !R::KEEPS_LIMITS && (self.keeps_sandbox || !self.downloads.is_empty()) {
            result.may_still_run = runner.kill(&mark).await.err();
        }
        JobResult { run_seconds, ..result }
    }

    fn result_of(&self, outcome: Result<Exit>, sandbox: &Handle) -> JobResult {
        let error = match outcome {
            Ok(Exit { code, exceeded, usage }) => {
                // Whether anyone looked in time makes no difference.
                let is_past_cpu_time = usage.cpu.zip(self.limits.cpu).is_some_and(|(used, limit)| used > limit);
                let exceeded = exceeded.or((code == FILE_TOO_LARGE).then_some(ExceededLimit::Disk));
                let exceeded = if is_past_cpu_time { Some(ExceededLimit::CpuTime) } else { exceeded };
                let code = if exceeded.map(EndReason::from) == Some(EndReason::Timeout) { TIMED_OUT } else { code };
                // A command that got over the loss of a process has not ended by it.
                let reason = exceeded.filter(|_| code != 0).map_or(EndReason::Exited, EndReason::from);
                let note = exceeded.and_then(|limit| note_on(limit, sandbox));
                return JobResult { note, ..JobResult::new(reason, code) }.with_usage(usage);
            }
            Err(error) => error,
        };
        match error.downcast_ref::<NotStarted>() {
            Some(NotStarted::NoFile) => JobResult::failed(EndReason::NotStarted, error),
            Some(NotStarted::NoFolder) if !self.keeps_sandbox => {
                JobResult::failed(EndReason::NotStarted, anyhow!(self.cannot_make_workdir()))
            }
            Some(why @ NotStarted::NoFolder) => {
                let folder = self.workdir.as_deref().unwrap_or_default();
                JobResult::failed(EndReason::NotStarted, anyhow!("-w {folder}: {why}"))
            }
            Some(why) => {
                let code = if *why == NotStarted::NotExecutable { NOT_EXECUTABLE } else { NOT_FOUND };
                JobResult::new(EndReason::NotStarted, code).with_note(format!("error: {}: {why}", self.words[0]))
            }
            // Whoever read its output has gone.
            None if is_broken_pipe(&error) => JobResult::new(EndReason::Interrupted, CLOSED_PIPE),
            None => JobResult::failed(EndReason::SandboxLost, error),
        }
    }

    /// Returns why each that failed did.
    async fn copy_outputs(
        &self,
        runner: &impl Runner,
        cancel: &CancellationToken,
        tell: &dyn Fn(&str),
    ) -> Vec<anyhow::Error> {
        let mut failures = Vec::new();
        for Download { remote, local } in &self.downloads {
            let remote = match &self.workdir {
                Some(folder) if !remote.starts_with(['/', '~']) => format!("{folder}/{remote}"),
                _ => remote.clone(),
            };
            match download(runner, &remote, local, self.record.clone(), cancel).await {
                Ok(skipped) => skipped.iter().for_each(|note| tell(&format!("warning: {note}"))),
                Err(error) => failures.push(error),
            }
        }
        failures
    }
}

async fn next_interrupt(interrupts: &mut LocalBoxStream<'_, Result<u8>>) -> Result<u8> {
    match interrupts.next().await {
        Some(cause) => cause,
        None => std::future::pending().await,
    }
}

fn interrupted(cause: Result<u8>) -> JobResult {
    match cause {
        Ok(code) => JobResult::new(EndReason::Interrupted, code),
        Err(error) => JobResult::failed(EndReason::Interrupted, error),
    }
}

async fn time_is_up(began: Instant, limit: Duration) {
    tokio::time::sleep(limit).await;
    if began.elapsed().saturating_sub(limit) > HELD_UP {
        tokio::time::sleep(HELD_UP).await;
    }
}

/// It looks when the limit could first be reached on the sandbox's cores.
async fn cpu_time_is_up(runner: &impl Runner, mark: &str, limit: Option<Duration>) {
    let Some(limit) = limit else { return std::future::pending().await };
    let cores = amount(runner.sandbox().limit("cpu")).max(1.0);
    let mut used = Duration::ZERO;
    while used <= limit {
        tokio::time::sleep((limit - used).div_f64(cores).max(BETWEEN_LOOKS)).await;
        used = usage_of(runner, mark).await.cpu.unwrap_or(used);
    }
}

/// A program that ignores SIGXFSZ, as Python does, meets a full disk as a plain error. So the work folders are counted.
async fn limit_behind_failure(runner: &impl Runner) -> Option<ExceededLimit> {
    let sandbox = runner.sandbox();
    let Ok((0, counts)) = capture(runner, &["sh", "-c", &with_lent_tools(COUNT_DISK)], &[]).await else {
        return sandbox.await_termination().await?.limit;
    };
    (counted_bytes(&counts) as f64 >= sandbox.disk_limit()? as f64 * AS_GOOD_AS_FULL).then_some(ExceededLimit::Disk)
}

fn note_on(limit: ExceededLimit, sandbox: &Handle) -> Option<String> {
    Some(match limit {
        ExceededLimit::Time => "the command ran past --timeout".into(),
        ExceededLimit::CpuTime => "the command ran past --cpu-time".into(),
        ExceededLimit::Memory => format!("a process was killed, as {}", sandbox.out_of_memory()),
        ExceededLimit::Disk => format!(
            "the sandbox is full, or a file grew too large: its disk limit is {}; delete files, or raise `disk` in its \
             pool file",
            sandbox.limit(DISK)?
        ),
    })
}

/// Returns what to tell the user.
async fn keep_for_its_files(claim: &Claim) -> String {
    let name = claim.name();
    let life = match claim.keep_for(Some(RESCUE)).await {
        Ok(()) => format!("for {} minutes", RESCUE.as_secs() / 60),
        Err(_) => "until it expires, within two minutes".into(),
    };
    format!(
        "kept sandbox {name} {life}; `k3d-gpu sandbox cp {name}:PATH .` copies from it, and `k3d-gpu sandbox rm {name}` \
         removes it"
    )
}

/// A claim that cannot be deleted expires, so that does not change the `result`.
async fn release(claim: &Claim, result: JobResult, tell: &dyn Fn(&str)) -> JobResult {
    if let Err(error) = claim.release().await
        && result.error.is_none()
    {
        tell(&format!("warning: the sandbox is left to expire: {error:#}"));
    }
    result
}
