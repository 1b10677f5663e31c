//! Copies a file or a folder out of a sandbox. The target changes only in the last step, once all has arrived.

use std::{
    fs::Permissions,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt, duplex},
    task::spawn_blocking,
};
use tokio_util::{io::SyncIoBridge, sync::CancellationToken};

use super::{
    merge::Merge,
    transfer::{Cancelled, PIPE, SharedRecord, anchored, last_part, resolved},
    unpack::unpack,
};
use crate::sandbox::{
    runner::{Runner, expand_home, run_script},
    wrapper::KILL,
};

const ABSENT: &str = "there is no such file or folder";
const SCRIPT: &str = include_str!("download.sh");
/// A sandbox's files can pass its disk limit before its writer is stopped, and must still come out.
const LIMITS_IN_A_DOWNLOAD: u64 = 2;

/// Whether a download failed only because the sandbox has nothing of that name.
pub(crate) fn found_nothing(error: &anyhow::Error) -> bool {
    error.root_cause().to_string() == ABSENT
}

/// Where the copy of `remote` goes, as this machine is now.
fn target_of(remote: &str, local: &Path) -> Result<PathBuf> {
    let into = local.is_dir() || local.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target = std::path::absolute(if into { local.join(last_part(remote)) } else { local.into() })?;
    Ok(resolved(&PathBuf::from_iter(target.components())))
}

/// Fails if two of these, each a path in a sandbox and where it is to go, would take one name. A clash between the
/// contents of folders shows only when they have arrived.
pub(crate) fn check_targets<'a>(downloads: impl IntoIterator<Item = (&'a str, &'a Path)>) -> Result<()> {
    let mut taken = Vec::new();
    for (remote, local) in downloads.into_iter().filter(|(remote, _)| last_part(remote) != ".") {
        let target = target_of(remote, local)?;
        if let Some((other, _)) = taken.iter().find(|(other, place)| *place == target && *other != remote) {
            bail!(
                "two sources are named {}, and one would replace the other: {other} and {remote}; give each a target \
                 of its own",
                target.file_name().unwrap_or_default().display()
            );
        }
        if !is_stream(&target) {
            taken.push((remote, target));
        }
    }
    Ok(())
}

/// A device or a pipe, which is written to and never replaced.
fn is_stream(target: &Path) -> bool {
    target.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Returns a note for each entry that was not safe to copy. A cancelled copy fails as `Cancelled`, unless it is in its
/// last step.
pub(crate) async fn download(
    runner: &impl Runner,
    remote: &str,
    local: &Path,
    record: SharedRecord,
    cancel: &CancellationToken,
) -> Result<Vec<String>> {
    let failed = || format!("cannot copy {remote} from the sandbox; nothing was written");
    let remote =
        &cancel.run_until_cancelled(expand_home(runner, remote)).await.ok_or(Cancelled)?.with_context(failed)?;
    let target = target_of(remote, local)?;
    let staging = Staging::near(&target).with_context(failed)?;
    let item = staging.folder.path().join("item");
    let room = runner.sandbox().room_for_files().map_or(u64::MAX, |limit| limit.saturating_mul(LIMITS_IN_A_DOWNLOAD));
    let mut notes = receive(runner, remote, &item, room, cancel).await.with_context(failed)?;
    if is_stream(&target) {
        ensure!(item.is_file(), "{remote} is a folder, and {} is a device or a pipe", target.display());
        let written =
            cancel.run_until_cancelled(write_to_stream(&item, &target)).await.context("it was cut short").flatten();
        return written
            .map(|()| notes)
            .with_context(|| format!("cannot write all of {remote} to {}", target.display()));
    }
    let merge = spawn_blocking(move || Merge::plan(&item, &target, &mut record.blocking_lock(), room)).await?;
    let merge = if cancel.is_cancelled() { Err(Cancelled.into()) } else { merge }.with_context(failed)?;
    notes.extend(spawn_blocking(move || merge.perform()).await??);
    Ok(notes)
}

/// Writes a tar of `remote` under its own name, as the sandbox makes it. Nothing in it is checked.
pub(crate) async fn download_archive(runner: &impl Runner, remote: &str, to: impl AsyncWrite + Unpin) -> Result<()> {
    let path = expand_home(runner, remote).await?;
    send(runner, &path, last_part(&path), to).await.with_context(|| format!("cannot copy {remote} from the sandbox"))
}

async fn send(runner: &impl Runner, remote: &str, name: &str, to: impl AsyncWrite + Unpin) -> Result<()> {
    let (_held_open, never_ends) = duplex(1);
    run_script(runner, SCRIPT, &[&anchored(remote), ABSENT, KILL, name], never_ends, to).await
}

/// A hidden folder on the target's file system, so that a file moves into place in one step. Nobody else may read it.
struct Staging {
    folder: TempDir,
    /// Removes the folder if this process is killed, which ends its input.
    cleaner: Child,
}

impl Staging {
    fn near(target: &Path) -> Result<Self> {
        let temporary = std::env::temp_dir();
        let near =
            target.ancestors().find(|folder| folder.is_dir()).filter(|_| !is_stream(target)).unwrap_or(&temporary);
        let folder =
            tempfile::Builder::new().prefix(".k3d-gpu-").permissions(Permissions::from_mode(0o700)).tempdir_in(near);
        let folder = folder.with_context(|| format!("cannot write in {}", near.display()))?;
        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", r#"read -r _; rm -rf -- "$0""#]).arg(folder.path()).process_group(0);
        let cleaner = cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self { folder, cleaner: cleaner.context("cannot run /bin/sh")? })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // It can only fail because the cleaner has ended.
        let _ = self.cleaner.kill().and_then(|()| self.cleaner.wait());
    }
}

async fn receive(
    runner: &impl Runner,
    remote: &str,
    item: &Path,
    room: u64,
    cancel: &CancellationToken,
) -> Result<Vec<String>> {
    let (reader, writer) = duplex(PIPE);
    let reader = SyncIoBridge::new(reader);
    let item = item.to_owned();
    let unpacking = spawn_blocking(move || unpack(reader, &item, room));
    let received = cancel.run_until_cancelled(send(runner, remote, "", writer)).await;
    let unpacked = unpacking.await?;
    // A broken pipe only shows that unpacking gave up first.
    match received.ok_or(Cancelled)? {
        Err(error) if unpacked.is_ok() || error.downcast_ref::<std::io::Error>().is_none() => Err(error),
        _ => unpacked,
    }
}

async fn write_to_stream(file: &Path, stream: &Path) -> Result<()> {
    let mut stream = tokio::fs::OpenOptions::new().write(true).open(stream).await?;
    let mut file = tokio::io::BufReader::with_capacity(PIPE, tokio::fs::File::open(file).await?);
    tokio::io::copy_buf(&mut file, &mut stream).await?;
    Ok(stream.flush().await?)
}
