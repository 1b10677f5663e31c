//! `stop` and `down` for a local cluster.

use std::fs;

use anyhow::{Result, bail};
use nix::sys::signal::Signal;

use crate::{
    apply::Report,
    cluster::target::Target,
    daemons::node::{cgroups::groups, folder::Folder, layout::CRASHING},
    sys::{invocation, progress::Activity},
};

/// Ending the first process of a PID namespace ends all in it, and its mounts and interfaces with them.
pub(super) async fn halt(folder: &Folder) -> Result<()> {
    // Read first: a folder that this version cannot read is left alone, with its processes.
    let record = folder.record()?.unwrap_or_default();
    if let Some(init) = folder.init() {
        init.signal(Signal::SIGKILL);
    }
    groups::remove(&record.cgroups).await?;
    let _ = fs::remove_file(folder.join(CRASHING));
    Ok(())
}

pub(super) async fn remove(folder: &Folder) -> Result<()> {
    halt(folder).await?;
    folder.remove()
}

/// The folder, locked, for a command that only root can run.
async fn lock_as_root(target: &Target, folder: &Folder, verb: &str) -> Result<Folder> {
    if !nix::unistd::geteuid().is_root() {
        bail!("a local cluster needs sudo for this: {}", invocation::as_root(verb, &target.cluster));
    }
    folder.lock(target.timeout()).await
}

/// Returns whether it was running. `typed` is the command, for a user who must call sudo.
pub(crate) async fn stop(target: &Target, folder: &Folder, typed: &str) -> Result<bool> {
    let folder = lock_as_root(target, folder, typed).await?;
    let was_running = folder.init().is_some();
    let step = Activity::start(format!("stopping cluster {}", target.cluster));
    halt(&folder).await?;
    step.done();
    Ok(was_running)
}

pub(crate) async fn down(target: &Target, folder: &Folder) -> Result<Report> {
    let folder = lock_as_root(target, folder, "down").await?;
    let step = Activity::start(format!("removing cluster {}", target.cluster));
    remove(&folder).await?;
    step.done();
    Ok(Report::saying(format!("cluster {} is removed", target.cluster)))
}
