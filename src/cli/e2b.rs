//! `e2b`.

use std::{collections::BTreeMap, ffi::OsString, fs::File, io::ErrorKind, os::unix::process::ExitStatusExt};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, getpgrp, tcgetpgrp},
};
use tokio::{
    process::Command,
    task::{LocalSet, spawn_local},
};

use super::{
    invocation::{Invocation, Output},
    report::Length,
    sandbox::run::SUSPENSION,
    values,
};
use crate::{
    apply::Report,
    k8s::Connection,
    pool::description,
    serve::{e2b::server::Server, listener::Listener},
    sys::{invocation::quoted, progress::say, signal, signal::Stop, stdio, variables::variable},
};

pub(super) const HELP: &str = "\
Examples:
  k3d-gpu e2b -- python agent.py
  k3d-gpu e2b --pool data --port 8931 > e2b.env

With a command, it passes on that command's exit code. With none, it prints E2B's environment variables and serves until it
is stopped. Either way, the sandboxes are deleted when it ends.";
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The pool behind E2B's default templates [default: the one that `sandbox run` takes]
    #[arg(long, value_name = "NAME", value_parser = values::pool_name)]
    pool: Option<String>,
    /// The port to listen on [default: a free one]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// The program to run with E2B's environment variables
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let cluster = invocation.connect_and_say()?;
        self.require_pool(&cluster).await?;
        let mut stop = Stop::catch()?;
        let mut suspensions = signal::catch_suspensions()?;
        let listener = Listener::bind(self.port).await;
        let listener =
            listener.with_context(|| format!("cannot listen on port {}; choose another with --port", self.port))?;
        let server = Server::new(cluster, self.pool.clone(), listener.address()?)?;
        let variables = BTreeMap::from_iter(server.variables().into_iter().chain(against_detours()));
        let serving = async {
            spawn_local(server.clone().serve(listener));
            let suspending = async {
                loop {
                    suspensions.recv().await;
                    server.extend_claims(SUSPENSION).await;
                    signal::suspend();
                }
            };
            let outcome = tokio::select! {
                outcome = self.until_done(&variables, &mut stop, invocation) => outcome,
                never = suspending => never,
            };
            server.close().await;
            outcome
        };
        LocalSet::new().run_until(serving).await.map(Output::Exit)
    }

    /// So that a program does not start only to fail at its first sandbox.
    async fn require_pool(&self, cluster: &Connection) -> Result<()> {
        let pools = description::list(cluster).await?;
        ensure!(!pools.is_empty(), "{} has no pool; `k3d-gpu sandbox up` makes one", cluster.name);
        if let Some(name) = &self.pool {
            let advice = "`k3d-gpu sandbox pools` lists those that it has";
            ensure!(pools.iter().any(|pool| pool.name == *name), "{} has no pool {name}; {advice}", cluster.name);
        }
        Ok(())
    }

    /// Returns the exit code.
    async fn until_done(
        &self,
        variables: &BTreeMap<&str, String>,
        stop: &mut Stop,
        invocation: &Invocation,
    ) -> Result<u8> {
        if let Some((program, arguments)) = self.words.split_first() {
            return run_program(Command::new(program).args(arguments).envs(variables), stop).await;
        }
        stdio::make_stdout_private("the variables hold this server's key")?;
        let lines =
            String::from_iter(variables.iter().map(|(name, value)| format!("export {name}={}\n", quoted(value))));
        invocation.print(&Report::default().with("variables", variables), Length::Usual, Some(&lines))?;
        stop.received().await;
        Ok(0)
    }
}

/// What keeps the user's own variables from leading the SDK, and its key, elsewhere.
fn against_detours() -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    for name in ["E2B_DEBUG", "E2B_VOLUME_API_URL"].into_iter().filter(|name| variable(name).is_some()) {
        variables.push((name, String::new()));
    }
    if PROXY_VARIABLES.iter().any(|name| variable(name).is_some()) {
        let others = variable("no_proxy").or(variable("NO_PROXY"));
        let list = match others.as_deref() {
            Some("*") => "*".into(),
            _ => Vec::from_iter(others.as_deref().into_iter().chain(["127.0.0.1,localhost,.localhost"])).join(","),
        };
        variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name, list.clone())));
    }
    variables
}

/// It passes signals on and waits, since the program may need its sandboxes while it winds up.
async fn run_program(command: &mut Command, stop: &mut Stop) -> Result<u8> {
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            say(format!("error: cannot run {}: {error}", command.as_std().get_program().display()));
            return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    let id = Pid::from_raw(child.id().context("the program has no process id")? as i32);
    loop {
        match stop.or_signal(child.wait()).await {
            Ok(status) => {
                let status = status?;
                return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8);
            }
            Err(code) => {
                let signal = Signal::try_from(i32::from(code - 128))?;
                // A terminal's Ctrl-C has reached the program too, and a second would cut its clean-up short.
                if signal != Signal::SIGINT || !is_in_foreground() {
                    // It may have ended just now.
                    let _ = kill(id, signal);
                }
            }
        }
    }
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}
