//! What copies into and out of a sandbox share. Each is a tar stream into a hidden folder, and then a move into place.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncRead, AsyncWrite, empty, sink};

use super::{
    exec::{feed, with_lent_tools},
    handle::Handle,
    witness::NotStarted,
};
use crate::k8s::connection::Connection;

pub(super) const PIPE: usize = 256 << 10;
/// What a file or a folder takes of a disk is a multiple of this.
pub(super) const BLOCK: u64 = 4096;

/// A copy was given up before it changed its target.
#[derive(Debug)]
pub(crate) struct Cancelled;

impl fmt::Display for Cancelled {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("it was cut short")
    }
}

impl std::error::Error for Cancelled {}

/// Never starts with a dash, and always has a slash.
pub(crate) fn anchored(remote: &str) -> String {
    if remote.starts_with('/') { remote.into() } else { format!("./{remote}") }
}

/// The last part of a path; `.` for one such as `src/.`, which stands for a folder's contents.
pub(crate) fn last_part(path: &str) -> &str {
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

/// `script` gets `arguments` from `$1` on.
pub(crate) async fn transfer(
    cluster: &Connection,
    sandbox: &Handle,
    script: &str,
    arguments: &[&str],
    stdin: impl AsyncRead + Unpin,
    stdout: impl AsyncWrite + Unpin,
) -> Result<()> {
    let script = with_lent_tools(script);
    match feed(cluster, sandbox, &[&["sh", "-c", &script, "sh"], arguments].concat(), stdin, stdout).await {
        Err(error) if error.is::<NotStarted>() => bail!("the image needs sh and tar"),
        outcome => outcome,
    }
}

pub(crate) async fn make_folder(cluster: &Connection, sandbox: &Handle, remote: &str) -> Result<()> {
    let made = transfer(cluster, sandbox, r#"mkdir -p "$1""#, &[&anchored(remote)], empty(), sink()).await;
    made.with_context(|| format!("cannot make {remote} in the sandbox; choose a folder below /app or /tmp"))
}
