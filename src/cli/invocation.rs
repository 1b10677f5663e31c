//! What a command knows of how it was called.

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, anyhow};

use super::{global::Global, target_flags, values};
use crate::{
    apply::report::Report,
    cluster::{advice, disk, target::Target},
    config::variables,
    k8s::connection::Connection,
    process::progress::say,
    report::print::{Format, Shown, print},
};

pub(crate) struct Invocation {
    pub(crate) target: Target,
    /// `--timeout` itself, without the variable that stands in for it.
    pub(crate) timeout_flag: Option<Duration>,
    pub(crate) is_verbose: bool,
    /// It starts pods or vouches for them. The other commands go on with a full disk, as they may be freeing it.
    needs_space: bool,
    format: Format,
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
            needs_space: matches!(command, ["test" | "mcp"] | ["sandbox", "up" | "run" | "status"]),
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
    pub(crate) fn connect_and_say(&self) -> Result<Connection> {
        let cluster = self.connect()?;
        say(format!("target: {} at {}", cluster.name, cluster.server()));
        Ok(cluster)
    }

    pub(crate) fn print(&self, report: &Report, shown: Shown) -> std::io::Result<()> {
        print(self.format, &self.name.borrow(), report, shown)
    }

    /// Prints a one-line result now, for a command that goes on.
    pub(crate) fn announce(&self, key: &str, value: &str) {
        if self.print(&Report::default().with(key, value), Shown::Own(&format!("{value}\n"))).is_err() {
            say(value);
        }
    }
}
