//! The command line: flags, one call, and printing.

mod aim;
mod cluster;
mod controller;
mod internal;
mod sandbox;
mod values;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result};
use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};

use crate::{
    apply::{Connection, Report},
    child,
    cluster::Target,
    finding::{Finding, Reason},
    host::variable,
    progress::say,
    report::{self, Format},
};

const USAGE_ERROR: u8 = 2;
/// For `run` and `exec`, where every smaller code may be the command's own.
const OWN_FAILURE: u8 = 125;

/// A Kubernetes cluster on this machine, with a warm pool of agent sandboxes
///
/// k3d-gpu never overwrites or deletes what is not its own. Beside another installer's agent-sandbox, `sandbox up`
/// refuses and `sandbox up --adopt` adds only the pool. `sandbox down` keeps what others own or use, and says why.
#[derive(Parser)]
#[command(
    name = "k3d-gpu",
    version,
    max_term_width = 110,
    after_help = "\
Example:
  k3d-gpu up && k3d-gpu sandbox up && k3d-gpu sandbox run -- python3 -c 'print(6 * 7)'

Exit codes: 0 done, 1 refused or failed, 2 usage."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// The cluster's name [env: K3D_GPU_CLUSTER] [default: gpu]
    #[arg(long, global = true, value_name = "NAME", value_parser = values::cluster_name)]
    cluster: Option<String>,
    /// Use this file's current context instead of context k3d-NAME [env: K3D_GPU_KUBECONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use this context [env: K3D_GPU_CONTEXT]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Give up after this long, such as 90s or 5m [env: K3D_GPU_SANDBOX_TIMEOUT] [default: 180s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = values::timeout)]
    timeout: Option<Duration>,
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text", help = "How to print the result")]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Cluster(cluster::Command),
    /// Install agent-sandbox or adopt another's, run code in it, and remove only what is k3d-gpu's
    #[command(subcommand, long_about = sandbox::ABOUT, after_help = "Example:\n  k3d-gpu sandbox up --adopt --context prod")]
    Sandbox(sandbox::Command),
}

/// What a command knows of its invocation.
struct Context {
    target: Target,
    /// `--timeout` itself, without the variable that stands in for it.
    timeout_flag: Option<Duration>,
    format: Format,
    aim: aim::Aim,
    /// What reports call the cluster: its context, once one is chosen.
    name: std::cell::RefCell<String>,
}

enum Output {
    Report(Report),
    /// A result that is one text. JSON has it under this key.
    Text(&'static str, String),
    /// A result with a text form of its own.
    Both(Report, String),
    /// The code of a user's command, whose output has been passed on.
    Exit(u8),
}

impl Context {
    fn new(global: Global) -> Result<Self> {
        fn from_variable<T>(name: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
            variable(name)
                .map(|text| parse(&text).map_err(anyhow::Error::msg).with_context(|| format!("{name} is invalid")))
                .transpose()
        }
        let aim = aim::Aim::of(&global);
        let target = Target {
            cluster: global
                .cluster
                .map_or_else(|| from_variable("K3D_GPU_CLUSTER", values::cluster_name), |it| Ok(Some(it)))?
                .unwrap_or("gpu".into()),
            kubeconfig: global.kubeconfig.or_else(|| variable("K3D_GPU_KUBECONFIG").map(Into::into)),
            context: global.context.or_else(|| variable("K3D_GPU_CONTEXT")),
            timeout: global
                .timeout
                .map_or_else(|| from_variable("K3D_GPU_SANDBOX_TIMEOUT", values::timeout), |it| Ok(Some(it)))?,
        };
        let name = target.context.clone().unwrap_or_else(|| target.own_context()).into();
        Ok(Self { target, timeout_flag: global.timeout, format: global.output, aim, name })
    }

    fn connect(&self) -> Result<Connection> {
        self.target.connect().inspect(|cluster| drop(self.name.replace(cluster.name.clone())))
    }

    /// Prints a one-line result now, for a command that goes on.
    fn announce(&self, key: &str, value: &str) {
        if report::print(
            self.format,
            &self.name.borrow(),
            &Report::default().with(key, value),
            Some(&format!("{value}\n")),
        )
        .is_err()
        {
            say(value);
        }
    }

    /// For a command that writes.
    fn connect_and_say(&self) -> Result<Connection> {
        self.connect().inspect(|cluster| say(format!("target: {} at {}", cluster.name, cluster.server())))
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(Box::pin(work));
    // A thread may still be blocked on stdin.
    runtime.shutdown_background();
    outcome
}

fn failed(problem: impl Into<Finding>) -> Report {
    let mut report = Report::default();
    report.fail(problem);
    report
}

/// Returns the exit code.
pub fn main() -> u8 {
    let arguments = Vec::from_iter(std::env::args_os());
    if let Some(outcome) = internal::run(&arguments) {
        return outcome.inspect_err(|error| say(format!("error: {error:#}"))).unwrap_or(1);
    }
    let parsed = Cli::try_parse_from(&arguments).and_then(|Cli { command, mut global }| {
        if matches!(&command, Command::Cluster(command) if command.asks_for_json()) {
            global.output = Format::Json;
        }
        let context = Context::new(global)
            .map_err(|error| Cli::command().error(ErrorKind::InvalidValue, format!("{error:#}")))?;
        Ok((command, context))
    });
    let (command, context) = match parsed {
        Ok(parsed) => parsed,
        Err(error) => return usage(&error, &arguments),
    };
    let failure =
        if matches!(&command, Command::Sandbox(command) if command.passes_on_exit_code()) { OWN_FAILURE } else { 1 };
    let is_about_sandboxes = matches!(command, Command::Sandbox(_));
    let output = child::supervising(context.target.timeout, || {
        block_on(async {
            match command {
                Command::Cluster(command) => command.run(&context).await,
                Command::Sandbox(command) => command.run(&context).await,
            }
        })
    });
    let (mut report, text) = match output {
        Ok(Output::Exit(code)) => return code,
        Ok(Output::Report(report)) => (report, None),
        Ok(Output::Both(report, text)) => (report, Some(text)),
        Ok(Output::Text(key, text)) => (Report::default().with(key, &text), Some(text)),
        Err(error) => (failed(error), None),
    };
    if is_about_sandboxes {
        context.aim.apply(&context.target, &mut report);
    }
    match report::print(context.format, &context.name.borrow(), &report, text.as_deref()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            say(format!("error: cannot print the result: {error}"));
            failure
        }
        _ if report.succeeded() => 0,
        _ if report.problems.iter().any(|problem| problem.reason == Reason::Usage) => USAGE_ERROR,
        _ => failure,
    }
}

fn usage(error: &clap::Error, arguments: &[OsString]) -> u8 {
    let own = Vec::from_iter(arguments.iter().map(|word| word.to_string_lossy()).take_while(|word| word != "--"))
        .join(" ")
        + " ";
    let wants_json = [" -o json ", " -ojson ", " -o=json ", " --output json ", " --output=json "]
        .iter()
        .any(|form| own.contains(form));
    // Nothing is left to do if even this cannot be printed.
    let _ = if error.use_stderr() && wants_json {
        let message = error.render().to_string();
        report::print(
            Format::Json,
            "",
            &failed(Finding::new(Reason::Usage, message.trim_start_matches("error: ").trim_end())),
            None,
        )
    } else {
        error.print()
    };
    if error.use_stderr() { USAGE_ERROR } else { 0 }
}
