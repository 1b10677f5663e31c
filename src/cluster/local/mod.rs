//! The `local` driver: upstream's etcd, Kubernetes and containerd under a small supervisor, in namespaces of their own.

// What runs inside the cluster is built for Linux alone, and with it goes the only user of much else here.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

pub mod agent;
#[cfg(target_os = "linux")]
pub(crate) mod cards;
mod cgroups;
mod containerd;
mod disk_guard;
mod disk_use;
mod folder;
mod handlers;
pub mod images;
#[cfg(target_os = "linux")]
pub mod init;
#[cfg(target_os = "linux")]
pub mod namespaces;
pub mod network;
mod oci;
mod pki;
mod process;
mod ready;
pub(super) mod requirements;
mod sandbox_pods;
mod services;
mod start;
pub(super) mod systemd;

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

pub use cgroups::check as check_cgroups;
pub(crate) use cgroups::offered as offered_controllers;
pub use containerd::{EFFICIENT_CLASS, NVIDIA_CLASS};
pub use folder::Folder;
use folder::Record;
pub use oci::Image;
pub use start::up;

use super::{Target, archive, existing::stopped};
use crate::{
    apply::Report,
    child,
    host::{invocation, programs},
    progress::Step,
};

/// Where the cluster's own processes see its state folder.
const INSIDE: &str = "/run/k3d-gpu";
/// Raised whenever a running cluster must be restarted to get a change to its services.
const NODE_REVISION: u32 = 2;
const FIRST_REVISION_WITH_DISK_GUARD: u32 = 2;

/// The state folder is the working directory of the launcher and of the cluster's services.
fn record_here() -> Result<Record> {
    Folder::at(".").record()?.context("only `k3d-gpu up` runs this")
}

/// Ending the first process of a PID namespace ends all in it, and its mounts and interfaces with them.
async fn halt(folder: &Folder) -> Result<()> {
    // Read first: a folder that this version cannot read is left alone, with its processes.
    let record = folder.record()?.unwrap_or_default();
    if let Some(init) = folder.init() {
        init.signal(Signal::SIGKILL);
    }
    cgroups::remove(&record.cgroups).await?;
    let _ = fs::remove_file(folder.join(ready::CRASHING));
    Ok(())
}

async fn remove(folder: &Folder) -> Result<()> {
    halt(folder).await?;
    folder.remove()
}

/// The folder, locked, for a command that only root can run.
async fn lock_as_root(target: &Target, folder: &Folder, verb: &str) -> Result<Folder> {
    if !nix::unistd::geteuid().is_root() {
        bail!(
            "a local cluster needs sudo for this: {}",
            invocation::as_root(&invocation::on_cluster(verb, &target.cluster))
        );
    }
    folder.lock(target.timeout()).await
}

/// Returns whether it ran.
pub(super) async fn stop(target: &Target, folder: &Folder) -> Result<bool> {
    let folder = lock_as_root(target, folder, "stop").await?;
    let was_running = folder.init().is_some();
    let step = Step::start(format!("stopping cluster {}", target.cluster));
    halt(&folder).await?;
    step.done();
    Ok(was_running)
}

pub async fn down(target: &Target, folder: &Folder) -> Result<Report> {
    let folder = lock_as_root(target, folder, "down").await?;
    let step = Step::start(format!("removing cluster {}", target.cluster));
    remove(&folder).await?;
    step.done();
    Ok(Report::saying(format!("cluster {} is removed", target.cluster)))
}

pub fn import(folder: &Folder, file: &Path) -> Result<Vec<String>> {
    let folder = folder.open()?;
    if folder.init().is_none() {
        let name = folder.record()?.unwrap_or_default().name;
        bail!(stopped(&name, &invocation::as_root(&invocation::on_cluster("up", &name))));
    }
    let mut content = fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let cannot_import = || format!("cannot import {}; {}", file.display(), archive::HOW_TO_MAKE);
    let names = archive::image_names(file).with_context(cannot_import)?;
    ensure!(!names.is_empty(), "{}: it names no image", cannot_import());
    match containerd::import(&folder, |pipe| Ok(std::io::copy(&mut content, pipe).map(drop)?)) {
        Ok(()) => Ok(names),
        Err(error) if child::was_cut_short(&error) => Err(error),
        Err(error) => Err(error.context(cannot_import())),
    }
}

pub fn load(folder: &Folder, images: &[Image]) -> Result<()> {
    containerd::import(&folder.open()?, |pipe| oci::write(images, pipe)).context("cannot load the built-in images")
}

pub fn logs(folder: &Folder, service: Option<&str>, lines: usize) -> Result<String> {
    let folder = folder.open()?;
    let tail = |name: &str| {
        programs::last_lines(&String::from_utf8_lossy(&fs::read(folder.log(name)).unwrap_or_default()), lines)
    };
    let names = Vec::from_iter(["init"].into_iter().chain(services::NAMES));
    match service {
        Some(name) if names.contains(&name) || name == "audit" => Ok(tail(name) + "\n"),
        Some(name) => bail!("there is no log named {name}; choose among {}, audit", names.join(", ")),
        None => Ok(names.iter().map(|name| format!("==> {name} <==\n{}\n", tail(name))).collect()),
    }
}
