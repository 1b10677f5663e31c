//! What copies into and out of a sandbox share. Each is a tar stream into a hidden folder, and then a move into place.

use std::{
    collections::{HashMap, HashSet},
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

use crate::sys::digest::sha256_of_file;

pub(crate) const PIPE: usize = 256 << 10;
/// What a file or a folder takes of a disk is a multiple of this.
pub(super) const BLOCK: u64 = 4096;

/// A copy was given up before it changed its target.
#[derive(Debug, thiserror::Error)]
#[error("it was cut short")]
pub(crate) struct Cancelled;

/// Never starts with a dash, and always has a slash.
pub(crate) fn anchored(remote: &str) -> String {
    if remote.starts_with('/') { remote.into() } else { format!("./{remote}") }
}

/// The last part of a path; `.` for one such as `src/.`, which stands for a folder's contents.
pub(super) fn last_part(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().filter(|name| !["", ".."].contains(name)).unwrap_or(".")
}

/// The one name of a place on this machine, which need not exist yet: absolute, and with its links followed.
pub(super) fn resolved(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.into(),
    }
}

/// If `cause` comes first, cancels the `work` and waits for it all the same, since only that knows how far it got.
pub(crate) async fn cancelling<T, C>(
    work: impl Future<Output = T>,
    cause: impl Future<Output = C>,
    cancel: &CancellationToken,
) -> (T, Option<C>) {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        outcome = &mut work => (outcome, None),
        cause = cause => {
            cancel.cancel();
            (work.await, Some(cause))
        }
    }
}

/// What the earlier copies of one `run` or `cp` did, which a later download must not undo. A copy holds the lock
/// while its thread runs.
pub(crate) type SharedRecord = Arc<tokio::sync::Mutex<Record>>;

#[derive(Default)]
pub(crate) struct Record {
    /// By their paths on this machine, as they went into the sandbox.
    pub(crate) uploaded: HashMap<PathBuf, Content>,
    pub(crate) downloaded: HashSet<Inode>,
    /// The file of `--result`.
    pub(crate) result: Option<Inode>,
}

/// Tells a file by whatever name it is reached.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Inode(u64, u64);

impl Inode {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Content {
    Folder,
    /// With its digest.
    File(String),
    Link(PathBuf),
    Special,
}

impl Content {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        let kind = path.symlink_metadata()?.file_type();
        Ok(if kind.is_file() {
            Self::File(sha256_of_file(path)?)
        } else if kind.is_symlink() {
            Self::Link(path.read_link()?)
        } else if kind.is_dir() {
            Self::Folder
        } else {
            Self::Special
        })
    }
}
