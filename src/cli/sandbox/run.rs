//! `sandbox run` and `sandbox exec`.

use std::{cell::OnceCell, fs::File, io::Write, path::PathBuf, pin::pin, rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::terminal;
use crate::{
    cli::{
        invocation::{Invocation, Output, failed},
        values,
    },
    daemons::node::requests::TimeLimits,
    install::{manifest::Manifest, observe::Install, up::refusal},
    k8s::{Connection, names::is_variable_name},
    pool::profile::Profile,
    sandbox::{
        claim::{Claim, ClaimOptions},
        copy::{
            download,
            transfer::{Inode, Record, SharedRecord},
            upload,
        },
        find,
        handle::Handle,
        job::{Download, Job},
        result::{EndReason, JobResult},
        snapshot::Snapshot,
    },
    sys::{progress::say, signal, signal::Stop},
};

const ADVICE_WITHIN: Duration = Duration::from_secs(2);
/// How long a sandbox waits for a run that Ctrl-Z has stopped.
pub(crate) const SUSPENSION: Duration = Duration::from_secs(60 * 60);
/// Starts its arguments in the background, prints the process id, and says where the output goes.
const DETACH: &str = r#"command -v -- "$1" >/dev/null || { echo "error: $1: the sandbox has no such command" >&2; exit 127; }
log=/tmp/k3d-gpu-$K3D_GPU_EXEC.log; : >"$log" || exit 125
"$@" </dev/null >"$log" 2>&1 &
echo "it keeps running; its output goes to $log" >&2; echo $!"#;
pub(super) const HELP: &str = "\
Examples:
  k3d-gpu sandbox run -- python3 -c 'print(6 * 7)'
  k3d-gpu sandbox run --timeout 30s -e TOKEN -- python3 - < script.py
  k3d-gpu sandbox run --pool data --upload plot.py --download plot.png --result result.json -- python3 plot.py

The exit code is the command's; 124 after --timeout or --cpu-time, 125 if k3d-gpu failed or the sandbox died, 130 after Ctrl-C.
Without --timeout the command has no time limit.";

#[derive(clap::Args)]
struct ExecOptions {
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Set an environment variable; K alone copies yours, which keeps a secret off the command line
    #[arg(short, long, value_name = "K[=V]")]
    env: Vec<String>,
    /// Run the command in this folder; `run` makes it if need be
    #[arg(short, long, value_name = "DIR", value_parser = NonEmptyStringValueParser::new())]
    workdir: Option<String>,
    /// Kill the command once it has used this much CPU time
    #[arg(long, value_name = "DURATION", value_parser = values::timeout)]
    cpu_time: Option<Duration>,
    /// Write how the command ended to this file, as one JSON object
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// Stdin is always passed on; accepted for those who type `-it`
    #[arg(short, long, hide = true)]
    interactive: bool,
}

#[derive(clap::Args)]
pub(crate) struct RunFlags {
    /// Take the sandbox from this pool [default: python-ecores, or else k3d-gpu's only pool]
    #[arg(long, value_name = "NAME", value_parser = values::pool_name)]
    pool: Option<String>,
    /// Take the sandbox from pool python-gpu
    #[arg(long, conflicts_with = "pool")]
    gpu: bool,
    /// Start with the files and the variables of this kept sandbox, in a new one of its pool
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pool", "gpu"], value_parser = values::sandbox_name)]
    from: Option<String>,
    /// Wait this long for a sandbox; --timeout then limits only the command
    #[arg(long, value_name = "DURATION", value_parser = values::timeout)]
    wait: Option<Duration>,
    /// Copy a file or folder into the working folder first
    #[arg(long, value_name = "PATH")]
    upload: Vec<PathBuf>,
    /// Copy a file or folder out afterwards, whatever the exit code [default DEST: .]
    #[arg(long, value_name = "PATH[:DEST]", value_parser = Download::parse, requires = "words")]
    download: Vec<Download>,
    /// Keep the sandbox, with the variables of -e, and print its name: on stderr, or on stdout if there is no command
    #[arg(long)]
    keep: bool,
    /// The name of the kept sandbox
    #[arg(long, requires = "keep", value_parser = values::new_name)]
    name: Option<String>,
    /// Remove the kept sandbox after this time
    #[arg(long, value_name = "DURATION", requires = "keep", value_parser = values::timeout)]
    ttl: Option<Duration>,
    #[command(flatten)]
    options: ExecOptions,
    /// The command and its arguments; they are not passed through a shell
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "keep")]
    words: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct ExecFlags {
    /// As `sandbox ls` shows it
    #[arg(value_parser = values::sandbox_name)]
    name: String,
    /// Leave the command running, and print its process id; its output goes to a file in /tmp
    #[arg(short, long, conflicts_with = "tty")]
    detach: bool,
    #[command(flatten)]
    options: ExecOptions,
    /// The command and its arguments; they are not passed through a shell
    #[arg(value_name = "CMD", trailing_var_arg = true, required = true)]
    words: Vec<String>,
}

impl ExecOptions {
    /// `-e` is checked here and not by clap, whose errors would repeat the value.
    fn job(&self, words: &[String], invocation: &Invocation) -> Result<Job> {
        let mut variables = Vec::new();
        for entry in &self.env {
            let (name, value) =
                entry.split_once('=').map_or((entry.as_str(), None), |(name, value)| (name, Some(value.to_owned())));
            ensure!(
                is_variable_name(name),
                "-e takes K=V, where K is letters, digits and underscores and starts with no digit"
            );
            variables.extend(value.or_else(|| std::env::var(name).ok()).map(|value| (name.into(), value)));
        }
        Ok(Job {
            words: words.into(),
            variables,
            workdir: self.workdir.clone(),
            limits: TimeLimits { wall: invocation.timeout_flag, cpu: self.cpu_time },
            reads_usage: self.result.is_some(),
            ..Job::default()
        })
    }

    /// Does the `work`, which gets the file of `--result`, and writes how it ended there.
    async fn recording(&self, work: impl AsyncFnOnce(Option<Inode>) -> Result<JobResult>) -> Result<JobResult> {
        let not_started = |error| JobResult::failed(EndReason::NotStarted, error);
        let Some(path) = &self.result else { return Ok(work(None).await.unwrap_or_else(not_started)) };
        // Before anything else, so that a bad path costs no run and an earlier result never stands for this one.
        let unwritable = || format!("cannot write {}", path.display());
        let mut file = File::create(path).with_context(|| unwritable() + "; give --result another")?;
        let inode = Inode::of(&file.metadata()?);
        let result = work(Some(inode)).await.unwrap_or_else(not_started);
        // A folder or a link on the way to it may have been replaced.
        if path.metadata().ok().map(|metadata| Inode::of(&metadata)) != Some(inode) {
            file = File::create(path).with_context(unwritable)?;
        }
        file.write_all((serde_json::to_string(&result)? + "\n").as_bytes()).with_context(unwritable)?;
        Ok(result)
    }
}

impl RunFlags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let connection = OnceCell::new();
        let result = self.options.recording(async |result_file| {
            let job = self.job(invocation, result_file)?;
            let cluster = invocation.connect()?;
            self.run_job(&job, connection.get_or_init(|| cluster), invocation).await
        });
        let JobResult { exit_code, error, .. } = result.await?;
        let Some(error) = error else { return Ok(Output::Exit(exit_code)) };
        let mut report = failed(error);
        if let (Some(cluster), Ok(manifest), Ok(profile)) = (connection.get(), Manifest::load(None), Profile::load()) {
            let cluster = cluster.within(ADVICE_WITHIN);
            refusal::fit_to_cluster(&Install { cluster, manifest, profile }, &mut report).await;
        }
        Ok(Output::Report(report))
    }

    fn job(&self, invocation: &Invocation, result_file: Option<Inode>) -> Result<Job> {
        let job = self.options.job(&self.words, invocation)?;
        upload::check_sources(&self.upload)?;
        download::check_targets(self.download.iter().map(|it| (it.remote.as_str(), it.local.as_path())))?;
        Ok(Job {
            uploads: self.upload.clone(),
            downloads: self.download.clone(),
            record: SharedRecord::new(Record { result: result_file, ..Record::default() }.into()),
            keeps_sandbox: self.keep,
            ttl: self.ttl,
            ..job
        })
    }

    async fn run_job(&self, job: &Job, cluster: &Connection, invocation: &Invocation) -> Result<JobResult> {
        let cluster = self.wait.map_or_else(|| cluster.clone(), |wait| cluster.within(wait));
        let mut stop = Stop::catch()?;
        let from = match stop.or_signal(snapshot_of(&cluster, self.from.as_deref(), cluster.timeout())).await {
            Ok(from) => from?,
            Err(code) => return Ok(JobResult::new(EndReason::Interrupted, code)),
        };
        let pool = from.as_ref().map(|snapshot| snapshot.pool.clone()).or(self.pool.clone());
        let options = ClaimOptions {
            pool,
            gpu: self.gpu,
            name: self.name.clone(),
            from: from.clone(),
            ..ClaimOptions::default()
        };
        // The copy has taken none of the time to wait.
        let cluster = if from.is_some() { cluster.afresh() } else { cluster };
        let result = self.run_in(Claim::new(&cluster, options), job, stop, invocation).await;
        if let Some(snapshot) = from {
            snapshot.delete().await;
        }
        result
    }

    async fn run_in(&self, claim: Claim, job: &Job, stop: Stop, invocation: &Invocation) -> Result<JobResult> {
        let on_kept = |name: &str| {
            if job.words.is_empty() { invocation.announce("name", name) } else { say(format!("kept sandbox {name}")) }
        };
        let caller = terminal::caller(stop, true, self.options.tty)?;
        let mut running = pin!(job.run_in_new(&claim, caller, on_kept));
        if self.keep {
            return Ok(running.await);
        }
        // At each Ctrl-Z, the claim gets a long life before this process stops.
        let mut suspensions = signal::catch_suspensions()?;
        loop {
            tokio::select! {
                result = &mut running => return Ok(result),
                _ = suspensions.recv() => claim.extend_during(SUSPENSION, signal::suspend).await,
            }
        }
    }
}

impl ExecFlags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let result = self.options.recording(async |_| {
            let mut job = Job { keeps_sandbox: true, ..self.options.job(&self.words, invocation)? };
            if self.detach {
                job.words.splice(..0, ["sh", "-c", DETACH, "sh"].map(String::from));
            }
            let cluster = invocation.connect()?;
            let mut stop = Stop::catch()?;
            let result = match stop.or_signal(find_kept(&cluster, &self.name)).await {
                Ok(Ok(sandbox)) => job.run(&sandbox, terminal::caller(stop, !self.detach, self.options.tty)?).await,
                Ok(Err(error)) => JobResult::failed(EndReason::NotStarted, error),
                Err(code) => JobResult::new(EndReason::Interrupted, code),
            };
            Ok(JobResult { sandbox: Some(self.name.clone()), ..result })
        });
        let JobResult { exit_code, error, .. } = result.await?;
        error.map_or(Ok(Output::Exit(exit_code)), Err)
    }
}

pub(super) async fn find_kept(cluster: &Connection, name: &str) -> Result<Handle> {
    let kept = find::named(cluster, name).await?;
    if let Some(loss) = kept.loss {
        say(format!("warning: {loss}"));
    }
    Ok(kept.handle)
}

/// For `--from`. `idle` is the longest that it may go unused.
pub(crate) async fn snapshot_of(
    cluster: &Connection,
    name: Option<&str>,
    idle: Duration,
) -> Result<Option<Rc<Snapshot>>> {
    let Some(name) = name else { return Ok(None) };
    Ok(Some(Snapshot::take(name, find_kept(cluster, name).await?, idle).await?.into()))
}
