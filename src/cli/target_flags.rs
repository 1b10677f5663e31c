//! From flags and variables to the one cluster that a command acts on. No flag is ignored, and each wins over a variable.

use std::{ffi::OsString, path::Path};

use anyhow::{Result, anyhow, bail, ensure};

use super::values;
use crate::{
    cluster::{
        advice::Scope,
        target::{Target, TargetFlags},
    },
    k8s::Kubeconfig,
    sys::{progress::say, variables, variables::DEFAULT_CLUSTER},
};

/// `command` is the names of the command and its subcommand. The `flags` that come back are those to repeat in advice.
pub(super) fn resolve(command: &[&str], mut flags: TargetFlags) -> Result<(Target, TargetFlags)> {
    let named = match (&flags.cluster, variables::CLUSTER.get()) {
        (None, Some(text)) => {
            Some(values::cluster_name(&text).map_err(|why| anyhow!("{} is invalid: {why}", variables::CLUSTER))?)
        }
        (flag, _) => flag.clone(),
    };
    let cluster = named.clone().unwrap_or(DEFAULT_CLUSTER.into());
    let by_name = Target { cluster, kubeconfig: None, context: None, timeout: None };
    let by_variables =
        Target { kubeconfig: variables::KUBECONFIG.path(), context: variables::CONTEXT.get(), ..by_name.clone() };
    let scope = Scope::of(command);
    let command = command.join(" ");
    let target = match scope {
        Scope::NoCluster => {
            if let Some((flag, _)) = flags.given().first() {
                bail!("`{command}` does not act on one cluster; leave {flag} out");
            }
            by_name
        }
        Scope::Machine { is_destructive } => {
            require_name_alone(&command, &flags)?;
            if named.is_none() && !by_variables.is_by_name() {
                check_default_cluster(&command, &by_variables, is_destructive)?;
            }
            if !by_variables.is_by_name() {
                // A `sandbox` command that this one advises would follow those variables.
                flags.cluster = Some(by_name.cluster.clone());
            }
            by_name
        }
        Scope::AnyCluster if flags.cluster.is_some() => with_cluster_flag(by_name, &flags)?,
        Scope::AnyCluster => over_variables(by_variables, &flags),
    };
    Ok((target, flags))
}

fn require_name_alone(command: &str, flags: &TargetFlags) -> Result<()> {
    let Some((flag, _)) = flags.given().into_iter().find(|(flag, _)| *flag != "--cluster") else { return Ok(()) };
    let name = flags.context.as_deref().and_then(|context| context.strip_prefix("k3d-")).unwrap_or("NAME");
    bail!("`{command}` acts on a cluster of this machine, and takes no {flag}; name it with --cluster {name}")
}

/// The user may believe that the variables have chosen the cluster.
fn check_default_cluster(command: &str, by_variables: &Target, is_destructive: bool) -> Result<()> {
    if by_variables.name_on_this_machine().as_deref() == Some(DEFAULT_CLUSTER) {
        return Ok(());
    }
    let variable = if by_variables.kubeconfig.is_some() { variables::KUBECONFIG } else { variables::CONTEXT };
    let conflict = format!("{variable} is set, but `{command}` acts on a cluster of this machine, by its name");
    ensure!(!is_destructive, "{conflict}; say which with --cluster NAME, such as --cluster {DEFAULT_CLUSTER}");
    say(format!("warning: {conflict}: here {DEFAULT_CLUSTER}, as there is no --cluster"));
    Ok(())
}

/// The other two flags may only say the same again.
fn with_cluster_flag(by_name: Target, flags: &TargetFlags) -> Result<Target> {
    let own = by_name.own_context();
    let name = &by_name.cluster;
    match (&flags.context, &flags.kubeconfig) {
        (Some(context), _) => {
            ensure!(*context == own, "--cluster {name} means context {own}, not --context {context}; leave one out");
        }
        (None, Some(file)) => ensure!(
            read(file).is_none_or(|kubeconfig| kubeconfig.current.as_ref() == Some(&own)),
            "--cluster {name} means context {own}, which is not the current one of --kubeconfig {}; leave one out",
            file.display()
        ),
        (None, None) => return Ok(by_name),
    }
    Ok(Target { kubeconfig: flags.kubeconfig.clone(), context: Some(own), ..by_name })
}

/// A file and a context go together, one from a flag and one from a variable, unless the variable would undo the flag.
fn over_variables(by_variables: Target, flags: &TargetFlags) -> Target {
    let mut target = Target {
        kubeconfig: flags.kubeconfig.clone().or(by_variables.kubeconfig),
        context: flags.context.clone().or(by_variables.context),
        ..by_variables
    };
    let (Some(file), Some(context)) = (&target.kubeconfig, &target.context) else { return target };
    match (&flags.kubeconfig, &flags.context) {
        // Of several contexts the current one may be any, so there a missing one stays an error.
        (Some(_), None) if read(file).is_some_and(|it| it.contexts().len() == 1 && !it.has(context)) => {
            target.context = None;
        }
        (None, Some(_)) if !file.exists() || read(file).is_some_and(|it| !it.has(context)) => {
            let without_file = Target { kubeconfig: None, ..target.clone() };
            if without_file.origin().is_ok() {
                target = without_file;
            }
        }
        _ => {}
    }
    target
}

/// The connection says what is wrong with a file. A pipe is left for it too, as it can be read only once.
fn read(file: &Path) -> Option<Kubeconfig> {
    if file.is_file() { Kubeconfig::read(&[file.into()]).ok() } else { None }
}

/// clap lets a flag after a command's name replace the same flag before it.
pub(super) fn refuse_repeats(arguments: &[OsString], command: &[&str], flags: &TargetFlags) -> Result<()> {
    let given = flags.given();
    let mut words = arguments.iter().skip(1).map(|word| word.to_string_lossy());
    for name in command {
        while let Some(word) = words.next().filter(|word| word != name) {
            let (flag, inline) = word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
            let Some((_, last)) = given.iter().find(|(given, _)| *given == flag) else { continue };
            let value = inline.map(Into::into).or_else(|| words.next()).unwrap_or_default();
            ensure!(value == *last, "{flag} is given twice, as {value} and as {last}; leave one out");
        }
    }
    Ok(())
}
