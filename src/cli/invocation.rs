//! What every command has: the global flags, its target, and the result that it hands back.

use std::{cell::RefCell, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, bail};
use clap::{
    ArgAction,
    builder::{EnumValueParser, TypedValueParser},
};
use clap_complete::Shell;

use super::{
    page::Page,
    report::{Format, Length, print},
    target_flags, values,
};
use crate::{
    apply::Report,
    cluster::{
        advice, disk,
        target::{Target, TargetFlags},
    },
    finding::{Finding, Reason},
    k8s::Connection,
    sys::{progress::say, signal::Stop, variables},
};

/// A value of `-o`. `image build` takes a file there too, and clap hands its values up as the global flag's.
#[derive(Clone)]
pub(crate) enum OutputFlag {
    Format(Format),
    File(PathBuf),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Global {
    /// The cluster's name [env: K3D_GPU_CLUSTER] [default: gpu]
    #[arg(long, global = true, value_name = "NAME", value_parser = values::cluster_name)]
    pub(crate) cluster: Option<String>,
    /// Use this file's current context instead of context k3d-NAME [env: K3D_GPU_KUBECONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Use this context [env: K3D_GPU_CONTEXT]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// Give up after this long, such as 90s or 5m [env: K3D_GPU_SANDBOX_TIMEOUT] [default: 180s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = values::timeout)]
    pub(crate) timeout: Option<Duration>,
    /// How to print the result
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text", action = ArgAction::Set, num_args = 1)]
    #[arg(value_parser = EnumValueParser::<Format>::new().map(OutputFlag::Format))]
    pub(crate) output: Vec<OutputFlag>,
    /// List every object instead of a count
    #[arg(long, global = true)]
    pub(crate) verbose: bool,
}

impl Global {
    pub(super) fn target_flags(&self) -> TargetFlags {
        TargetFlags {
            cluster: self.cluster.clone(),
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
        }
    }

    pub(crate) fn format(&self) -> Format {
        let is_json = self.output.iter().any(|flag| matches!(flag, OutputFlag::Format(Format::Json)));
        if is_json { Format::Json } else { Format::Text }
    }
}

pub(crate) struct Invocation {
    pub(crate) target: Target,
    /// `--timeout` itself, without the variable that stands in for it.
    pub(crate) timeout_flag: Option<Duration>,
    pub(crate) is_verbose: bool,
    /// It starts pods or checks them. The other commands go on with a full disk, as they may be freeing it.
    needs_space: bool,
    pub(crate) format: Format,
    /// What reports call the cluster: its context, once one is chosen.
    name: RefCell<String>,
}

impl Invocation {
    /// `command` is the names of the command and its subcommand.
    pub(crate) fn new(command: &[&str], global: &Global) -> Result<Self> {
        variables::require_text()?;
        if matches!(command, ["up" | "doctor"]) {
            variables::require_known_words()?;
        }
        let (mut target, flags) = target_flags::resolve(command, global.target_flags())?;
        target.timeout = match (global.timeout, variables::TIMEOUT.get()) {
            (None, Some(text)) => {
                Some(values::timeout(&text).map_err(|why| anyhow!("{} is invalid: {why}", variables::TIMEOUT))?)
            }
            (flag, _) => flag,
        };
        advice::set_target(target.clone(), flags);
        Ok(Self {
            name: target.context.clone().unwrap_or_else(|| target.own_context()).into(),
            target,
            timeout_flag: global.timeout,
            is_verbose: global.verbose,
            needs_space: matches!(command, ["test" | "mcp" | "e2b"] | ["sandbox", "up" | "run" | "batch" | "status"]),
            format: global.format(),
        })
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        let cluster = self.target.connect()?;
        self.name.replace(cluster.name.clone());
        if self.needs_space {
            disk::require_space(&self.target)?;
        }
        Ok(cluster)
    }

    /// For a command that writes.
    pub(super) fn connect_and_say(&self) -> Result<Connection> {
        let cluster = self.connect()?;
        say(format!("target: {} at {}", cluster.name, cluster.server()));
        Ok(cluster)
    }

    pub(crate) fn print(&self, report: &Report, length: Length, own_text: Option<&str>) -> std::io::Result<()> {
        print(self.format, &self.name.borrow(), report, length, own_text)
    }

    /// Prints a one-line result now, for a command that goes on.
    pub(super) fn announce(&self, key: &str, value: &str) {
        if self.print(&Report::default().with(key, value), Length::Usual, Some(&format!("{value}\n"))).is_err() {
            say(value);
        }
    }
}

pub(crate) enum Output {
    Report(Report),
    /// A success that a few lines tell, and the command to run next.
    Brief(Report, Option<String>),
    /// A result that is one text. JSON has it under this key.
    Text(&'static str, String),
    /// A result with a text form of its own.
    Both(Report, String),
    /// It takes the whole command line, which no single command knows.
    Completions(Shell),
    /// The code of a user's command, whose output has been passed on.
    Exit(u8),
}

impl Output {
    pub(crate) fn table<const N: usize>(
        report: Report,
        heading: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Self {
        let rows = Vec::from_iter([heading.map(String::from)].into_iter().chain(rows));
        Self::Both(report, Page::of(std::io::stdout()).rows("", &rows).concat())
    }
}

pub(super) fn failed(problem: impl Into<Finding>) -> Report {
    let mut report = Report::default();
    report.fail(problem);
    report
}

pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(Box::pin(work));
    // A thread may still be blocked on stdin.
    runtime.shutdown_background();
    outcome
}

pub(super) async fn interruptible(work: impl Future<Output = Result<Report>>, next_step: &str) -> Result<Output> {
    match Stop::catch()?.or_signal(work).await {
        Ok(Ok(report)) => Ok(Output::Report(report)),
        Ok(Err(error)) if Reason::of(&error) != Reason::Interrupted => Err(error),
        _ => bail!(Finding::new(Reason::Interrupted, format!("interrupted; {next_step}"))),
    }
}
