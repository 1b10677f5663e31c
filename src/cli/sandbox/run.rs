//! `sandbox run` and `sandbox exec`.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::attend;
use crate::{
    api,
    cli::{
        invocation::Invocation,
        output::{Output, failed},
        values,
    },
    install::{advice, manifest::Manifest, setup::Install},
    process::{progress::say, signal::Stop},
    profile::definition::Profile,
    sandbox::command::{Command, Tenure},
};

const ADVICE_WITHIN: Duration = Duration::from_secs(2);

pub(crate) const HELP: &str = "\
Examples:
  k3d-gpu sandbox run -- python3 -c 'print(6 * 7)'
  k3d-gpu sandbox run --timeout 30s -e TOKEN -- python3 - < script.py

The exit code is the command's; 124 after --timeout, 125 if k3d-gpu failed or the sandbox died, 130 after Ctrl-C.
Without --timeout the command has no time limit.";

#[derive(clap::Args)]
struct Manner {
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Set a variable; K alone passes on this shell's, and so keeps a secret off the command line
    #[arg(short, long, value_name = "K[=V]")]
    env: Vec<String>,
    /// Stdin is always passed on; accepted for those who type `-it`
    #[arg(short, long, hide = true)]
    interactive: bool,
}

#[derive(clap::Args)]
pub(crate) struct RunFlags {
    /// Take the sandbox from the GPU pool
    #[arg(long)]
    gpu: bool,
    /// Keep the sandbox and print its name: on stderr, or on stdout if there is no command
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    manner: Manner,
    /// The command and its arguments; no shell reads them
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "keep")]
    words: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct ExecFlags {
    /// As `sandbox ls` shows it
    #[arg(value_parser = values::sandbox_name)]
    name: String,
    #[command(flatten)]
    manner: Manner,
    /// The command and its arguments; no shell reads them
    #[arg(value_name = "CMD", trailing_var_arg = true, required = true)]
    words: Vec<String>,
}

impl Manner {
    /// Checked here and not by clap, whose errors would repeat the value.
    fn command(self, words: Vec<String>, invocation: &Invocation) -> Result<Command> {
        let mut variables = Vec::new();
        for entry in &self.env {
            let (name, value) =
                entry.split_once('=').map_or((entry.as_str(), None), |(name, value)| (name, Some(value.to_owned())));
            let valid = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(valid, "-e takes K=V, where K is letters, digits and underscores and starts with no digit");
            variables.extend(value.or_else(|| std::env::var(name).ok()).map(|value| (name.into(), value)));
        }
        Ok(Command { words, variables, terminal: self.tty, time_limit: invocation.timeout_flag })
    }
}

impl RunFlags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let command = self.manner.command(self.words, invocation)?;
        let tell = |name: &str| {
            if command.words.is_empty() {
                invocation.announce("name", name)
            } else {
                say(format!("kept sandbox {name}"))
            }
        };
        let pool = if self.gpu { api::GPU_POOL } else { api::CPU_POOL };
        let kept = self.keep.then_some(&tell as &dyn Fn(&str));
        let cluster = invocation.connect()?;
        let mut report = match attend::in_new(&cluster, pool, &command, kept, &mut Stop::catch()?).await {
            Ok(code) => return Ok(Output::Exit(code)),
            Err(error) => failed(error),
        };
        if let (Ok(manifest), Ok(profile)) = (Manifest::load(None), Profile::load()) {
            let cluster = cluster.within(ADVICE_WITHIN);
            advice::fit_to_cluster(&Install { cluster, manifest, profile }, &mut report).await;
        }
        Ok(Output::Report(report))
    }
}

impl ExecFlags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let command = self.manner.command(self.words, invocation)?;
        let cluster = invocation.connect()?;
        let sandbox = attend::find_kept(&cluster, &self.name).await?;
        attend::attend(&cluster, &sandbox, Tenure::Kept, &command, &mut Stop::catch()?).await.map(Output::Exit)
    }
}
