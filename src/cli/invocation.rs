//! What a command knows of how it was called. Flags and the variables that stand in for them are resolved here, once.

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, anyhow};

use super::{aim::Aim, global::Global, values};
use crate::{
    apply::report::Report,
    cluster::target::Target,
    config::variables::{self, Variable},
    k8s::connection::Connection,
    process::progress::say,
    report::print::{Format, Shown, print},
};

pub(crate) struct Invocation {
    pub(crate) target: Target,
    /// `--timeout` itself, without the variable that stands in for it.
    pub(crate) timeout_flag: Option<Duration>,
    pub(crate) is_verbose: bool,
    pub(crate) aim: Aim,
    format: Format,
    /// What reports call the cluster: its context, once one is chosen.
    name: RefCell<String>,
}

fn flag_or<T>(flag: Option<T>, variable: Variable, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    match variable.get() {
        Some(text) if flag.is_none() => parse(&text).map(Some).map_err(|why| anyhow!("{variable} is invalid: {why}")),
        _ => Ok(flag),
    }
}

impl Invocation {
    pub(crate) fn new(global: Global) -> Result<Self> {
        let aim = Aim::of(&global);
        let format = global.format();
        let cluster = flag_or(global.cluster, variables::CLUSTER, values::cluster_name)?;
        let target = Target {
            cluster: cluster.unwrap_or(variables::DEFAULT_CLUSTER.into()),
            kubeconfig: global.kubeconfig.or_else(|| variables::KUBECONFIG.path()),
            context: global.context.or_else(|| variables::CONTEXT.get()),
            timeout: flag_or(global.timeout, variables::TIMEOUT, values::timeout)?,
        };
        let name = target.context.clone().unwrap_or_else(|| target.own_context()).into();
        Ok(Self { target, timeout_flag: global.timeout, is_verbose: global.verbose, aim, format, name })
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        let cluster = self.target.connect()?;
        self.name.replace(cluster.name.clone());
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
