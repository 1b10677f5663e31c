//! Takes snapshots, gives them to other sandboxes, and deletes those that nobody uses any more.

use std::{
    collections::HashSet,
    fs,
    fs::File,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};

use super::copy::{Copier, open_folder};
use crate::{
    daemons::node::{cgroups::hierarchy::mounts_in, linux::bundle::Bundle},
    k8s::{names::is_dns_label, text},
    sys::{programs, state::entries_of},
};

const SNAPSHOTS: &str = "/var/lib/snapshots";
/// It holds the snapshot's life in seconds. Its time is that of the last use, and whoever uses it holds a shared lock.
const LEASE: &str = "lease";
const SWEEP_EVERY: Duration = Duration::from_secs(20);

/// One that is in use. Its owners have the ids that they have in a container.
pub(crate) struct Snapshot {
    pub(crate) layer: PathBuf,
    _lease: File,
}

fn folder_of(name: &str) -> Result<PathBuf> {
    ensure!(is_dns_label(name), "that is no snapshot's name");
    Ok(Path::new(SNAPSHOTS).join(name))
}

impl Snapshot {
    pub(crate) fn open(name: &str) -> Result<Self> {
        let folder = folder_of(name)?;
        let lease = File::open(folder.join(LEASE)).ok().filter(|lease| lease.lock_shared().is_ok());
        let lease =
            lease.filter(|_| folder.exists()).context("the snapshot of --from has expired; start the command again")?;
        lease.set_modified(SystemTime::now())?;
        Ok(Self { layer: folder.join("layer"), _lease: lease })
    }

    /// A copy of the layer with the ids of this sandbox's user namespace.
    pub(crate) fn copy_for(&self, sandbox: &Bundle, layer: &Path) -> Result<()> {
        fs::create_dir(layer)?;
        Copier::of_layer(File::open(layer)?, sandbox.first_id().into()).copy(
            &File::open(&self.layer)?,
            "/".as_ref(),
            false,
        )
    }
}

pub(crate) fn save(sandbox: &Bundle, name: &str, life: Duration) -> Result<()> {
    let folder = folder_of(name)?;
    fs::create_dir_all(SNAPSHOTS)?;
    fs::create_dir(&folder)?;
    fs::write(folder.join(LEASE), life.as_secs().to_string())?;
    let snapshot = Snapshot::open(name)?;
    write_layer(sandbox, &snapshot.layer, 0).inspect_err(|_| drop(delete(name)))
}

/// Copies all that the sandbox has written, over its image and in its work folders. In the layer, root has `first_id`.
pub(crate) fn write_layer(sandbox: &Bundle, layer: &Path, first_id: u32) -> Result<()> {
    fs::create_dir(layer)?;
    let root = File::open(layer)?;
    let upper = File::open(sandbox.overlay_folder()?.join("upperdir"))?;
    let shift = i64::from(first_id) - i64::from(sandbox.first_id());
    Copier::of_layer(root.try_clone()?, shift).copy(&upper, "/".as_ref(), false)?;
    // A volume's files have a container's ids on the disk too.
    for (path, source) in sandbox.work_folders() {
        Copier::of_layer(open_folder(&root, path)?, first_id.into()).copy(&File::open(source)?, path, true)?;
    }
    Ok(())
}

pub(crate) fn restore(sandbox: &Bundle, name: &str) -> Result<()> {
    let snapshot = Snapshot::open(name)?;
    let layer = File::open(&snapshot.layer)?;
    let mounts = fs::read_to_string(sandbox.init()?.join("mountinfo"))?;
    let stated = sandbox.mounts().iter().map(|mount| text(&mount["destination"]).into());
    let mount_points = HashSet::from_iter(mounts_in(&mounts).map(|mount| mount.mount_point).chain(stated));
    let root = File::open(sandbox.root())?;
    Copier::of_changes(root, sandbox.first_id().into(), &mount_points).copy(&layer, "/".as_ref(), false)?;
    for (path, source) in sandbox.work_folders() {
        Copier::of_changes(File::open(source)?, 0, &mount_points).copy(&open_folder(&layer, path)?, path, true)?;
    }
    Ok(())
}

/// Nobody waits for the files to go.
pub(crate) fn delete(name: &str) -> Result<()> {
    let deleted = Path::new(SNAPSHOTS).join(format!(".{name}"));
    fs::rename(folder_of(name)?, &deleted)?;
    let mut rm = programs::command("rm")?;
    rm.arg("-rf").arg(deleted).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(rm.spawn().map(drop)?)
}

/// For those whose command was killed.
pub(crate) async fn sweep() {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        // What cannot be deleted now is tried again.
        let _ =
            tokio::task::spawn_blocking(|| entries_of(SNAPSHOTS.as_ref()).iter().for_each(|it| drop(expire(it)))).await;
    }
}

fn expire(folder: &Path) -> Result<()> {
    // One that is half made or half deleted has none.
    let lease = File::open(folder.join(LEASE)).or_else(|_| File::open(folder))?;
    if lease.try_lock().is_err() {
        return Ok(lease.set_modified(SystemTime::now())?);
    }
    let life = std::io::read_to_string(&lease).ok().and_then(|seconds| seconds.parse().ok());
    if lease.metadata()?.modified()?.elapsed()? > life.map_or(SWEEP_EVERY, Duration::from_secs) {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}
