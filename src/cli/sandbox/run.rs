//! `sandbox run` and `sandbox exec`.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::terminal;
use crate::{
    api,
    cli::{
        invocation::{Invocation, Output, failed},
        values,
    },
    cluster::advice,
    install::{manifest::Manifest, observe::Install, up::refusal},
    k8s::{Connection, names::is_variable_name},
    pool::profile::Profile,
    sandbox::{
        claim::{NoSuchPool, only_pool},
        command::{Command, EndReason},
        copy::{
            download, pack,
            transfer::{Inode, Record},
        },
        job::{Download, Job},
    },
    sys::{progress::say, signal::Stop},
};

const ADVICE_WITHIN: Duration = Duration::from_secs(2);
pub(crate) const HELP: &str = "\
Examples:
  k3d-gpu sandbox run -- python3 -c 'print(6 * 7)'
  k3d-gpu sandbox run --timeout 30s -e TOKEN -- python3 - < script.py
  k3d-gpu sandbox run --pool data --upload plot.py --download plot.png --result result.json -- python3 plot.py

The exit code is the command's; 124 after --timeout, 125 if k3d-gpu failed or the sandbox died, 130 after Ctrl-C.
Without --timeout the command has no time limit.";
/// For `run` and `exec`, where every smaller code may be the command's own.
pub(crate) const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
struct ExecOptions {
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Set a variable; K alone passes on this shell's, and so keeps a secret off the command line
    #[arg(short, long, value_name = "K[=V]")]
    env: Vec<String>,
    /// Run the command in this folder; `run` makes it if need be
    #[arg(short, long, value_name = "DIR", value_parser = NonEmptyStringValueParser::new())]
    workdir: Option<String>,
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
    /// Wait this long for a sandbox; --timeout then bounds only the command
    #[arg(long, value_name = "DURATION", value_parser = values::timeout)]
    wait: Option<Duration>,
    /// Copy a file or folder into the working folder first
    #[arg(long, value_name = "PATH")]
    upload: Vec<PathBuf>,
    /// Copy a file or folder out afterwards, whatever the exit code [default DEST: .]
    #[arg(long, value_name = "PATH[:DEST]", value_parser = download, requires = "words")]
    download: Vec<Download>,
    /// Keep the sandbox, with the variables of -e, and print its name: on stderr, or on stdout if there is no command
    #[arg(long)]
    keep: bool,
    /// Call the kept sandbox this
    #[arg(long, requires = "keep", value_parser = values::new_name)]
    name: Option<String>,
    /// Remove the kept sandbox after this time
    #[arg(long, value_name = "DURATION", requires = "keep", value_parser = values::timeout)]
    ttl: Option<Duration>,
    #[command(flatten)]
    options: ExecOptions,
    /// The command and its arguments; no shell reads them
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
    /// The command and its arguments; no shell reads them
    #[arg(value_name = "CMD", trailing_var_arg = true, required = true)]
    words: Vec<String>,
}

fn download(text: &str) -> Result<Download, String> {
    let (remote, local) = text.split_once(':').unwrap_or((text, "."));
    if remote.is_empty() || local.is_empty() {
        return Err("write a path in the sandbox, and after a colon where it is to go, such as out.png:results/".into());
    }
    Ok(Download { remote: remote.into(), local: local.into() })
}

impl ExecOptions {
    /// Checked here and not by clap, whose errors would repeat the value.
    fn command(&self, words: &[String], invocation: &Invocation) -> Result<Command> {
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
        Ok(Command { words: words.into(), variables, terminal: self.tty, time_limit: invocation.timeout_flag })
    }

    fn job<'a>(&'a self, command: &'a Command) -> Job<'a> {
        Job { folder: self.workdir.as_deref(), reads_usage: self.result.is_some(), ..Job::of(command) }
    }

    fn result_file(&self) -> Result<Option<ResultFile>> {
        self.result.as_deref().map(ResultFile::create).transpose()
    }
}

impl RunFlags {
    pub(crate) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let file = self.options.result_file()?;
        let mut result = RunResult::default();
        let mut cluster = None;
        let outcome = self.attempt(invocation, file.as_ref(), &mut cluster, &mut result).await;
        file.map(|file| file.write(result, &outcome)).transpose()?;
        let mut report = match outcome {
            Ok(code) => return Ok(Output::Exit(code)),
            Err(error) => failed(error),
        };
        if let (Some(cluster), Ok(manifest), Ok(profile)) = (cluster, Manifest::load(None), Profile::load()) {
            let cluster = cluster.within(ADVICE_WITHIN);
            refusal::fit_to_cluster(&Install { cluster, manifest, profile }, &mut report).await;
        }
        Ok(Output::Report(report))
    }

    /// Leaves the `connection` for the advice on a failure.
    async fn attempt(
        &self,
        invocation: &Invocation,
        result_file: Option<&ResultFile>,
        connection: &mut Option<Connection>,
        result: &mut RunResult,
    ) -> Result<u8> {
        let command = self.options.command(&self.words, invocation)?;
        pack::check_sources(&self.upload)?;
        download::check_targets(self.download.iter().map(|it| (it.remote.as_str(), it.local.as_path())))?;
        let job = Job {
            uploads: &self.upload,
            downloads: &self.download,
            record: Record::sparing(result_file.map(ResultFile::inode).transpose()?),
            is_pool_named: self.pool.is_some(),
            wait: self.wait,
            name: self.name.as_deref(),
            life: self.ttl,
            ..self.options.job(&command)
        };
        let tell = |name: &str| {
            if command.words.is_empty() {
                invocation.announce("name", name)
            } else {
                say(format!("kept sandbox {name}"))
            }
        };
        let kept = self.keep.then_some(&tell as &dyn Fn(&str));
        let cluster = connection.insert(invocation.connect()?);
        let stop = &mut Stop::catch()?;
        let named = if self.gpu { Some(api::GPU_POOL) } else { self.pool.as_deref() };
        let outcome = job.in_new(cluster, named.unwrap_or(api::CPU_POOL), kept, stop, result).await;
        if named.is_none()
            && outcome.as_ref().is_err_and(|error| error.is::<NoSuchPool>())
            && let Some(pool) = only_pool(cluster).await?
        {
            return job.in_new(cluster, &pool, kept, stop, result).await;
        }
        outcome
    }
}

impl ExecFlags {
    pub(crate) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let file = self.options.result_file()?;
        let mut result = RunResult::default();
        let outcome = self.attempt(invocation, &mut result).await;
        file.map(|file| file.write(result, &outcome)).transpose()?;
        outcome.map(Output::Exit)
    }

    async fn attempt(&self, invocation: &Invocation, result: &mut RunResult) -> Result<u8> {
        let mut command = self.options.command(&self.words, invocation)?;
        if self.detach {
            command = command.detached();
        }
        let cluster = invocation.connect()?;
        let stop = &mut Stop::catch()?;
        result.sandbox = Some(self.name.clone());
        let sandbox = tokio::select! {
            found = terminal::find_kept(&cluster, &self.name) => found?,
            code = stop.received() => {
                result.reason = EndReason::Interrupted;
                return Ok(code);
            }
        };
        Job { reads_stdin: !self.detach, ..self.options.job(&command) }.in_kept(&cluster, &sandbox, stop, result).await
    }
}

/// Filled in as the run goes on.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunResult {
    exit_code: u8,
    pub(crate) reason: EndReason,
    pub(crate) sandbox: Option<String>,
    pub(crate) wait_seconds: f64,
    pub(crate) run_seconds: f64,
    pub(crate) peak_memory_bytes: Option<u64>,
    /// k3d-gpu's own failure.
    error: Option<String>,
}

/// To the millisecond.
pub(crate) fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

pub(crate) struct ResultFile {
    path: PathBuf,
    file: File,
}

impl ResultFile {
    /// Before anything else, so that a bad path costs no run and an earlier result never stands for this one.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot write {}; give --result another", path.display()))?;
        Ok(Self { path: path.into(), file })
    }

    pub(crate) fn inode(&self) -> Result<Inode> {
        Ok(Inode::of(&self.file.metadata()?))
    }

    pub(crate) fn write(mut self, mut result: RunResult, outcome: &Result<u8>) -> Result<()> {
        result.exit_code = *outcome.as_ref().unwrap_or(&OWN_FAILURE);
        result.error = outcome.as_ref().err().map(advice::describe);
        let line = serde_json::to_string(&result)? + "\n";
        let unwritable = || format!("cannot write {}", self.path.display());
        // A folder or a link on the way to it may have been replaced.
        if self.path.metadata().ok().map(|facts| Inode::of(&facts)) != Some(self.inode()?) {
            self.file = File::create(&self.path).with_context(unwritable)?;
        }
        self.file.write_all(line.as_bytes()).with_context(unwritable)
    }
}
