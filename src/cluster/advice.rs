//! Fits each command that a message advises to this run: its cluster, its pool file, and whose the controller is. So a
//! message anywhere can name a bare command, in backquotes.

use std::{path::Path, sync::OnceLock};

use super::{
    connect::Origin,
    disk::Disk,
    target::{Target, TargetFlags},
};
use crate::{
    apply::Report,
    finding::Reason,
    sys::{invocation, invocation::quoted, progress, variables::DEFAULT_CLUSTER},
};

pub(crate) const UP: &str = "k3d-gpu sandbox up";
/// For a cluster that is none of this machine's. A shell refuses it, where a bare command would take the default cluster.
const UNKNOWN_NAME: &str = "<NAME>";

/// A process has one target, and messages come from every layer.
static ADVICE: OnceLock<Advice> = OnceLock::new();

/// How `sandbox up` treats an install that it finds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Approach {
    Plain,
    Adopt,
    Reclaim,
}

impl Approach {
    pub(crate) fn command(self) -> String {
        match self {
            Self::Plain => UP.into(),
            Self::Adopt => format!("{UP} --adopt"),
            Self::Reclaim => format!("{UP} --reclaim"),
        }
    }
}

struct Advice {
    target: Target,
    /// These are repeated. A variable that chose the target usually still holds for the next command.
    flags: TargetFlags,
    origin: OnceLock<Option<Origin>>,
}

pub(crate) fn set_target(target: Target, flags: TargetFlags) {
    ADVICE.get_or_init(|| Advice { target, flags, origin: OnceLock::new() });
    progress::rewrite_lines_with(in_sentence);
}

/// A shell line, with the flags that make each of its commands act on the target.
pub(crate) fn at_target(line: &str) -> String {
    let Some(advice) = ADVICE.get() else { return line.into() };
    Vec::from_iter(line.split(" && ").map(|command| advice.with_flags(command))).join(" && ")
}

fn in_sentence(sentence: &str) -> String {
    in_backquotes(sentence, at_target)
}

fn in_backquotes(sentence: &str, rewrite: impl Fn(&str) -> String) -> String {
    let parts = sentence.split('`').enumerate();
    Vec::from_iter(parts.map(|(index, part)| if index % 2 == 1 { rewrite(part) } else { part.into() })).join("`")
}

/// Makes each command that the report offers act on the target.
pub(crate) fn name_target(report: &mut Report) {
    rewrite_commands(report, at_target);
}

/// Makes each `sandbox up` that the report offers one for this pool file.
pub(crate) fn name_pool_file(report: &mut Report, file: &Path) {
    let flag = format!(" -f {}", quoted_path(file));
    rewrite_commands(
        report,
        |command| if command.starts_with(UP) { format!("{command}{flag}") } else { command.into() },
    );
}

/// Makes each `sandbox up` that the report offers one that works on this cluster; `None` where none would.
pub(crate) fn use_approach(report: &mut Report, approach: Option<Approach>) {
    let Some(approach) = approach else {
        for check in &mut report.checks {
            check.fix.take_if(|command| command.starts_with(UP));
        }
        return;
    };
    rewrite_commands(report, |command| {
        command.strip_prefix(UP).map_or(command.into(), |flags| approach.command() + flags)
    });
}

/// A report offers commands in its fixes, its ways out, and its sentences.
fn rewrite_commands(report: &mut Report, rewrite: impl Fn(&str) -> String) {
    let fixes = report.checks.iter_mut().filter_map(|check| check.fix.as_mut());
    for line in fixes.chain(report.ways_out.iter_mut().map(|(command, _)| command)) {
        *line = Vec::from_iter(line.split(" && ").map(&rewrite)).join(" && ");
    }
    let sentences = (report.summary.iter_mut().chain(&mut report.warnings))
        .chain(report.kept.iter_mut().chain(&mut report.problems).map(|finding| &mut finding.evidence))
        .chain(report.checks.iter_mut().map(|check| &mut check.detail))
        .chain(report.ways_out.iter_mut().map(|(_, effect)| effect));
    for sentence in sentences.filter(|sentence| sentence.contains('`')) {
        *sentence = in_backquotes(sentence, &rewrite);
    }
}

/// A failure as one text, for a program that gets no report.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let disk = ADVICE.get().and_then(|advice| Disk::if_short_for(&advice.target));
    match disk.filter(|disk| disk.is_full() && Reason::of(error) != Reason::DiskFull) {
        Some(disk) => in_sentence(&format!("{}: {error:#}", disk.complaint())),
        None => in_sentence(&format!("{error:#}")),
    }
}

impl Advice {
    fn with_flags(&self, command: &str) -> String {
        // What follows `--` is the sandbox's command.
        let (ours, theirs) = command.split_at(command.find(" -- ").unwrap_or(command.len()));
        let words = shlex::split(ours).unwrap_or_default();
        let is_prefix = |word: &&str| *word == "sudo" || word.starts_with("K3D_GPU_");
        let words = Vec::from_iter(words.iter().map(String::as_str).skip_while(is_prefix));
        let flags = match words[..] {
            ["kubectl", ..] => self.flags_of_tool("--context"),
            ["helm", ..] => self.flags_of_tool("--kube-context"),
            [program, ref arguments @ ..] if invocation::names_this_program(program) => self.own_flags(arguments),
            _ => Vec::new(),
        };
        let mut line = ours.to_owned();
        for (name, value) in flags {
            let is_given = words.iter().any(|word| word.split('=').next() == Some(name));
            if let Some(value) = value.filter(|_| !is_given) {
                line += &format!(" {name} {value}");
            }
        }
        line + theirs
    }

    fn own_flags(&self, arguments: &[&str]) -> Vec<(&'static str, Option<String>)> {
        let TargetFlags { cluster, kubeconfig, context } = &self.flags;
        let name = &self.target.cluster;
        match Scope::of(arguments) {
            Scope::NoCluster => Vec::new(),
            // The variable may have been set for this one command.
            Scope::Machine { is_destructive: true } if self.target.is_by_name() && name != DEFAULT_CLUSTER => {
                vec![("--cluster", Some(name.clone()))]
            }
            Scope::Machine { .. } if cluster.is_some() || self.target.is_by_name() => {
                vec![("--cluster", cluster.clone())]
            }
            Scope::Machine { .. } => {
                let name = self.target.name_on_this_machine().map_or(UNKNOWN_NAME.into(), |it| quoted(&it));
                vec![("--cluster", Some(name))]
            }
            Scope::AnyCluster => vec![
                ("--cluster", cluster.clone()),
                ("--kubeconfig", kubeconfig.as_deref().map(quoted_path)),
                ("--context", context.as_deref().map(quoted)),
            ],
        }
    }

    /// Other tools would go by the ambient current context.
    fn flags_of_tool(&self, context_flag: &'static str) -> Vec<(&'static str, Option<String>)> {
        let Some(origin) = self.origin.get_or_init(|| self.target.origin().ok()) else { return Vec::new() };
        vec![("--kubeconfig", origin.file.as_deref().map(quoted_path)), (context_flag, Some(quoted(&origin.context)))]
    }
}

fn quoted_path(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

/// Which of the target's flags a command goes by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    NoCluster,
    /// A cluster of this machine, which only `--cluster` can name.
    Machine {
        is_destructive: bool,
    },
    /// Any cluster that has an API server.
    AnyCluster,
}

impl Scope {
    /// `words` follow the program's name, and start with the command's.
    pub(crate) fn of(words: &[&str]) -> Self {
        match words {
            ["doctor", "--setup-script", ..] | ["image", "build", ..] => Self::NoCluster,
            ["list" | "manifest" | "completions" | "version", ..] | [] => Self::NoCluster,
            ["stop" | "down", ..] | ["image", "import" | "rm", ..] => Self::Machine { is_destructive: true },
            ["up" | "logs" | "kubeconfig" | "image", ..] => Self::Machine { is_destructive: false },
            _ => Self::AnyCluster,
        }
    }
}
