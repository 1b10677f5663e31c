//! Reads and writes files: the state and cache folders, which of their files root may believe, and text as people save it.

use std::{
    fs,
    fs::{File, Metadata},
    io::{ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User, geteuid};

use super::{progress::Activity, variables, variables::STATE_DIR};

/// Holds a folder for each local cluster.
pub(crate) const CLUSTERS: &str = "clusters";
const IN_HOME: &str = ".local/state/k3d-gpu";
const CACHE_IN_HOME: &str = ".cache/k3d-gpu";
pub(crate) const MAX_BYTES: usize = 16 << 20;

pub(crate) fn state_folder() -> Result<PathBuf> {
    if let Some(folder) = STATE_DIR.get() {
        return Ok(std::path::absolute(folder)?);
    }
    let of_xdg = variables::XDG_STATE_HOME.path().map(|base| base.join("k3d-gpu"));
    let folder = of_xdg.or(std::env::home_dir().map(|home| home.join(IN_HOME)));
    let folder = std::path::absolute(folder.with_context(|| format!("there is no home folder; set {STATE_DIR}"))?)?;
    // `sudo -E` passes on the caller's home, where root's folders would shut its owner out. Clusters that root
    // already has there stay in use.
    if variables::sudo_caller().is_some() && !is_owned_by_root(&folder) && !is_owned_by_root(&folder.join(CLUSTERS)) {
        return roots_default_folder();
    }
    Ok(folder)
}

pub(crate) fn roots_default_folder() -> Result<PathBuf> {
    let root = User::from_uid(Uid::from_raw(0))?.with_context(|| format!("root has no home; set {STATE_DIR}"))?;
    Ok(root.dir.join(IN_HOME))
}

/// `None` where there is no home folder.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    if let Some(folder) = variables::CACHE_DIR.get() {
        return std::path::absolute(folder).ok();
    }
    let of_xdg = variables::XDG_CACHE_HOME.path().map(|base| base.join("k3d-gpu"));
    let folder = std::path::absolute(of_xdg.or(std::env::home_dir().map(|home| home.join(CACHE_IN_HOME)))?).ok()?;
    if geteuid().is_root() && !is_owned_by_root(&folder) {
        return Some(User::from_uid(Uid::from_raw(0)).ok()??.dir.join(CACHE_IN_HOME));
    }
    Some(folder)
}

/// Whether root owns the path, or else the nearest folder above it that exists.
fn is_owned_by_root(path: &Path) -> bool {
    path.ancestors().find_map(|path| path.metadata().ok()).is_some_and(|metadata| metadata.uid() == 0)
}

/// Root acts on what a state file says, so it believes none that another user could have written.
pub(crate) fn is_trusted(metadata: &Metadata) -> bool {
    let group_may_write = metadata.mode() & 0o020 != 0 && metadata.gid() != 0;
    let anyone_may_write = metadata.mode() & 0o002 != 0;
    !geteuid().is_root() || (metadata.uid() == 0 && !group_may_write && !anyone_may_write)
}

/// `None` if the file is missing, closed to this user, or not to be trusted.
pub(crate) fn read_trusted(path: &Path) -> Result<Option<String>> {
    let open = || -> std::io::Result<Option<File>> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        // Another user's link could lead to any file of root's.
        let link = path.symlink_metadata()?;
        let is_planted = geteuid().is_root() && link.uid() != 0;
        Ok((metadata.is_file() && is_trusted(&metadata) && !is_planted).then_some(file))
    };
    let file = match open() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => None,
        outcome => outcome.with_context(|| format!("cannot read {}", path.display()))?,
    };
    file.map(|file| text_of(file, path)).transpose()
}

/// Replaces a file whole or not at all, readable by its owner alone.
pub(crate) fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
        file.write_all(content.as_ref())?;
        Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The paths in a folder, sorted. Empty if it cannot be read.
pub(crate) fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

pub(crate) fn remove_if_there(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
}

pub(crate) fn make_private_folder(path: &Path) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create {}; set {STATE_DIR} to a writable folder", path.display()))
}

/// Holds what `open` opens at `path` against other runs, until the result is dropped.
pub(crate) async fn lock(path: &Path, timeout: Duration, open: impl Fn() -> Result<File>) -> Result<File> {
    const BUSY: &str = "another k3d-gpu run is changing this cluster";
    let step = Activity::start("taking the lock");
    let began = Instant::now();
    while began.elapsed() < timeout {
        let file = open()?;
        if file.try_lock().is_ok() {
            // The run that held it may have removed it since it was opened.
            let held = file.metadata()?.ino();
            if path.metadata().is_ok_and(|current| current.ino() == held) {
                return Ok(file);
            }
        }
        step.detail(BUSY);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    bail!("{BUSY}; let it end, or raise --timeout")
}

/// A file's text, without its byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    text_of(File::open(path).with_context(|| format!("cannot read {}", path.display()))?, path)
}

/// The same, of a file that is open. `path` names it in errors.
pub(crate) fn text_of(file: File, path: &Path) -> Result<String> {
    let path = path.display();
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {path}"))?;
    ensure!(bytes.len() <= MAX_BYTES, "{path} is over the limit of 16 MiB; check that it is the right file");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{path} is not text; save it as UTF-8");
    Ok(text.into_owned())
}
