//! Under systemd a cluster runs in a delegated scope of its own. There it gets every controller, outlives the login
//! that started it, and cannot bring its caller's unit down by running out of memory.

use std::process::Command;

use anyhow::Result;

use crate::{
    host::{programs, systemd},
    k8s::names::random_suffix,
    node::cgroups::groups::PREFIX,
};

/// A command that runs this program where a cluster's processes belong. A scope, unlike a service, hands on the
/// working directory and the open files.
pub(super) fn this_program_placed(cluster: &str) -> Result<Command> {
    if !systemd::manages_machine() {
        return Ok(Command::new("/proc/self/exe"));
    }
    let mut command = programs::command("systemd-run")?;
    command
        .args(["--scope", "--quiet", "--collect", "--no-ask-password"])
        .args(["--property=Delegate=yes", "--property=TasksMax=infinity"])
        .arg(format!("--unit={PREFIX}{cluster}-{}.scope", random_suffix(8)))
        .arg(format!("--description=k3d-gpu cluster {cluster}"))
        .arg(format!("/proc/{}/exe", std::process::id()));
    Ok(command)
}
