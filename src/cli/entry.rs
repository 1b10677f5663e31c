//! From the command line to the exit code.

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

use super::{
    cluster::ClusterCommand,
    daemons, e2b,
    invocation::{Global, Invocation, Output, OutputFlag, block_on, failed},
    mcp,
    report::{Format, Length, print},
    sandbox,
    sandbox::command::SandboxCommand,
    target_flags,
};
use crate::{
    apply::{Outcome, Report},
    cluster::{advice, disk::Disk},
    finding::{Finding, Reason},
    sandbox::result::OWN_FAILURE,
    sys::{child, progress::say},
};

const USAGE_ERROR: u8 = 2;

/// Run untrusted code in sandboxes, on a one-machine Kubernetes cluster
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
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(super) command: AnyCommand,
    #[command(flatten)]
    pub(super) global: Global,
}

#[derive(Subcommand)]
pub(super) enum AnyCommand {
    #[command(flatten)]
    Cluster(ClusterCommand),
    /// Install agent-sandbox, manage its pools, and run code in sandboxes
    #[command(subcommand, long_about = sandbox::command::ABOUT, after_help = "Example:\n  k3d-gpu sandbox up --adopt --context prod")]
    Sandbox(Box<SandboxCommand>),
    /// Serve sandboxes to an agent, as an MCP server on stdin and stdout
    #[command(after_help = mcp::HELP)]
    Mcp(mcp::Flags),
    /// Run a program that is written for E2B, with this cluster's pools as its templates
    #[command(after_help = e2b::HELP)]
    E2b(e2b::Flags),
}

/// Returns the exit code.
pub fn main() -> u8 {
    let arguments = Vec::from_iter(std::env::args_os());
    if let Some(outcome) = daemons::run(&arguments) {
        return outcome.inspect_err(|error| say(format!("error: {error:#}"))).unwrap_or(1);
    }
    match parse(&arguments) {
        Ok((command, invocation)) => run(command, &invocation),
        Err(error) => usage(&error, &arguments),
    }
}

fn parse(arguments: &[OsString]) -> Result<(AnyCommand, Invocation), clap::Error> {
    let matches = Cli::command().try_get_matches_from(arguments)?;
    let Cli { command, mut global } = Cli::from_arg_matches(&matches)?;
    if matches!(command, AnyCommand::Cluster(ClusterCommand::Doctor { json: true, .. })) {
        global.output = vec![OutputFlag::Format(Format::Json)];
    }
    let levels = std::iter::successors(matches.subcommand(), |(_, below)| below.subcommand());
    let mut names = Vec::from_iter(levels.map(|(name, _)| name));
    let invalid = |error| Cli::command().error(ErrorKind::InvalidValue, format!("{error:#}"));
    target_flags::refuse_repeats(arguments, &names, &global.target_flags()).map_err(invalid)?;
    if matches!(command, AnyCommand::Cluster(ClusterCommand::Doctor { setup_script: true, .. })) {
        names.push("--setup-script");
    }
    Ok((command, Invocation::new(&names, &global).map_err(invalid)?))
}

fn run(command: AnyCommand, invocation: &Invocation) -> u8 {
    let passes_on_exit_code =
        matches!(&command, AnyCommand::Sandbox(it) if matches!(**it, SandboxCommand::Run(_) | SandboxCommand::Exec(_)));
    let failure = if passes_on_exit_code { OWN_FAILURE } else { 1 };
    let output = child::supervising(invocation.target.timeout, || {
        block_on(async {
            match command {
                AnyCommand::Cluster(command) => command.run(invocation).await,
                AnyCommand::Sandbox(command) => command.run(invocation).await,
                AnyCommand::Mcp(flags) => flags.run(invocation).await,
                AnyCommand::E2b(flags) => flags.run(invocation).await,
            }
        })
    });

    let mut length = if invocation.is_verbose { Length::Whole } else { Length::Usual };
    let next_command;
    let (mut report, own_text) = match output.unwrap_or_else(|error| Output::Report(failed(error))) {
        Output::Exit(0) => return 0,
        Output::Exit(code) => {
            if let Some(disk) = Disk::if_short_for(&invocation.target).filter(Disk::is_full) {
                say(format!("warning: {}", disk.complaint()));
            }
            return code;
        }
        Output::Report(report) => (report, None),
        Output::Brief(report, next) => {
            next_command = next.as_deref().map(advice::at_target);
            length = Length::Brief { next: next_command.as_deref() };
            (report, None)
        }
        Output::Both(report, text) => (report, Some(text)),
        Output::Text(key, text) => (Report::default().with(key, &text), Some(text)),
        Output::Completions(shell) => {
            let script = completions(shell);
            (Report::default().with("script", &script), Some(script))
        }
    };
    if report.outcome == Outcome::Failed
        && let Some(disk) = Disk::if_short_for(&invocation.target)
    {
        disk.explain(&mut report);
    }
    advice::name_target(&mut report);
    match invocation.print(&report, length, own_text.as_deref()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            say(format!("error: cannot print the result: {error}"));
            failure
        }
        _ if report.succeeded() => 0,
        _ if report.problems.iter().any(|problem| problem.reason == Reason::Usage) => USAGE_ERROR,
        _ => failure,
    }
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "k3d-gpu", &mut script);
    String::from_utf8_lossy(&script).into_owned()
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
        let report = failed(Finding::new(Reason::Usage, message.trim_start_matches("error: ").trim_end()));
        print(Format::Json, "", &report, Length::Usual, None)
    } else {
        error.print()
    };
    if error.use_stderr() { USAGE_ERROR } else { 0 }
}
