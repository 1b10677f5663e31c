//! Makes the commands that a report offers act on the cluster that the report is about.

use std::{cell::OnceCell, path::Path};

use super::global::Global;
use crate::{
    cluster::{connect::Origin, target::Target},
    host::invocation::quoted,
};

/// The flags that chose the target, as they were typed. A variable that chose it still holds for the next command.
pub(crate) struct Aim {
    cluster: String,
    kubeconfig: String,
    /// Looked up when it is first needed.
    origin: OnceCell<Option<Origin>>,
}

fn flag(name: &str, value: Option<&str>) -> String {
    value.map(|value| format!(" --{name} {}", quoted(value))).unwrap_or_default()
}

fn kubeconfig_flag(file: Option<&Path>) -> String {
    flag("kubeconfig", file.map(Path::to_string_lossy).as_deref())
}

impl Aim {
    pub(crate) fn of(global: &Global) -> Self {
        Self {
            cluster: flag("cluster", global.cluster.as_deref()),
            kubeconfig: kubeconfig_flag(global.kubeconfig.as_deref()) + &flag("context", global.context.as_deref()),
            origin: OnceCell::new(),
        }
    }

    pub(crate) fn at_target(&self, target: &Target, command: &str) -> String {
        // Other tools would go by the ambient current context.
        let of_tool = |context_flag: &str| match self.origin.get_or_init(|| target.origin().ok()) {
            Some(origin) => kubeconfig_flag(origin.file.as_deref()) + &flag(context_flag, Some(&origin.context)),
            None => String::new(),
        };
        let cluster = if command.contains(" --cluster ") { "" } else { &self.cluster };
        let words = Vec::from_iter(command.splitn(3, ' '));
        let flags = match words[..] {
            ["k3d-gpu", "sandbox", _] => format!("{cluster}{}", self.kubeconfig),
            ["k3d-gpu", ..] => cluster.into(),
            ["kubectl", ..] => of_tool("context"),
            ["helm", ..] => of_tool("kube-context"),
            _ => String::new(),
        };
        // What follows `--` is the sandbox's command.
        match command.split_once(" -- ") {
            Some((ours, theirs)) => format!("{ours}{flags} -- {theirs}"),
            None => format!("{command}{flags}"),
        }
    }
}
