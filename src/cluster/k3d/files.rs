//! The k3d driver's files in the state folder.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::PathBuf};

use anyhow::{Context, Result};

use crate::{
    cluster::target::Target,
    sys::{programs, state, state::state_folder},
};

/// Where the shell k3d-gpu keeps it too.
pub(crate) fn kubeconfig_path(name: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join(format!("kubeconfig-{name}")))
}

/// The log of a node that failed to start.
pub(super) fn failure_log_path(name: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join(format!("failed-{name}.log")))
}

/// Exists from the start of a `k3d cluster create` until the cluster is up.
pub(super) fn creation_path(cluster: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join(format!("creating-{cluster}.json")))
}

/// A file which shows that k3d has, or had, something under this name.
pub(crate) fn leftover_file(name: &str) -> Result<Option<PathBuf>> {
    Ok([kubeconfig_path(name)?, creation_path(name)?].into_iter().find(|file| file.exists()))
}

/// What the node of a cluster that could not be created had logged.
pub(crate) fn log_of_failure(name: &str, lines: usize) -> Result<Option<String>> {
    Ok(state::read_trusted(&failure_log_path(name)?)?.map(|log| programs::last_lines(&log, lines) + "\n"))
}

pub(crate) fn forget(name: &str) -> Result<()> {
    state::remove_if_there(&kubeconfig_path(name)?)?;
    state::remove_if_there(&failure_log_path(name)?)
}

/// Keeps one run from removing what another is making.
pub(super) struct FileLock {
    path: PathBuf,
    _held: File,
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // One that stays is used again.
        let _ = std::fs::remove_file(&self.path);
    }
}

pub(super) async fn lock(target: &Target) -> Result<FileLock> {
    state::make_private_folder(&state_folder()?)?;
    let path = state_folder()?.join(format!("lock-{}", target.cluster));
    let open = || {
        let file = File::options().append(true).create(true).custom_flags(nix::libc::O_NOFOLLOW).open(&path);
        file.with_context(|| format!("cannot write {}", path.display()))
    };
    let _held = state::lock(&path, target.timeout(), open).await?;
    Ok(FileLock { path, _held })
}
