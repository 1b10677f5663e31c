//! Copies files and folders into and out of a sandbox, as tar streams. A copy that fails leaves the target as it was.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncWrite, duplex, empty, sink};
use tokio_util::io::SyncIoBridge;

use super::{
    exec::{feed, with_lent_tools},
    handle::Handle,
    pack::pack,
    unpack::{Staging, unpack},
    witness::NotStarted,
};
use crate::k8s::connection::Connection;

const PIPE: usize = 256 << 10;
/// `$1` is the target, `$2` the source's name. The target may be a volume, whose own mode and times we cannot set.
const RECEIVE: &str = r#"set -e; to=$1
case $to in */) mkdir -p "$to" ;; esac
if [ -d "$to" ]; then in=$to; to=$to/$2; else in=${to%/*}/; mkdir -p "$in"; fi
stage=$(mktemp -d "$in/.k3d-gpu-XXXXXX"); trap 'rm -rf "$stage"' EXIT
tar -xof - -C "$stage"; [ -e "$stage/whole" ]
if [ ! -d "$to" ]; then mv -f "$stage/item" "$to"
elif [ -d "$stage/item" ]; then
  for entry in "$stage"/item/* "$stage"/item/.[!.]* "$stage"/item/..?*; do
    if [ -e "$entry" ] || [ -L "$entry" ]; then cp -RPpf "$entry" "$to/"; fi
  done
else echo "$to is a folder" >&2; exit 1; fi"#;
const SEND: &str = r#"set -e
[ -e "$1" ] || { echo "there is no such file or folder" >&2; exit 1; }
if [ -d "$1" ]; then cd "$1"; exec tar -cf - .; fi
cd "${1%/*}/"; exec tar -chf - "./${1##*/}""#;

/// Never starts with a dash, and always has a slash.
pub(crate) fn anchored(remote: &str) -> String {
    if remote.starts_with('/') { remote.into() } else { format!("./{remote}") }
}

/// The last part of a path; `.` for one such as `src/.`, which stands for a folder's contents.
pub(crate) fn last_part(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().filter(|name| !["", ".."].contains(name)).unwrap_or(".")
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

/// The file or folder that `local` names, if it can be copied.
pub(crate) fn source_of(local: &Path) -> Result<PathBuf> {
    let source = local.canonicalize().with_context(|| format!("cannot read {}", local.display()))?;
    ensure!(
        source.is_dir() || source.is_file(),
        "{} is not a file or a folder; pipe it to `sandbox exec` instead",
        local.display()
    );
    Ok(source)
}

pub(crate) async fn upload(cluster: &Connection, sandbox: &Handle, local: &Path, remote: &str) -> Result<()> {
    let source = source_of(local)?;
    let (reader, writer) = duplex(PIPE);
    let writer = SyncIoBridge::new(writer);
    let packing = tokio::task::spawn_blocking(move || pack(&source, std::io::BufWriter::with_capacity(PIPE, writer)));
    let name = local.to_string_lossy();
    let sent = transfer(cluster, sandbox, RECEIVE, &[&anchored(remote), last_part(&name)], reader, sink()).await;
    match packing.await? {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error).with_context(|| format!("cannot read {name}"))
        }
        _ => sent.with_context(|| format!("cannot write {remote} in the sandbox")),
    }
}

/// Returns a note for each entry that was not safe to copy.
pub(crate) async fn download(
    cluster: &Connection,
    sandbox: &Handle,
    remote: &str,
    local: &Path,
) -> Result<Vec<String>> {
    let into = local.is_dir() || local.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target: PathBuf =
        std::path::absolute(if into { local.join(last_part(remote)) } else { local.into() })?.components().collect();
    let staging = Staging::for_target(&target)?;
    let (reader, writer) = duplex(PIPE);
    let reader = SyncIoBridge::new(reader);
    let folder = staging.path().to_owned();
    let unpacking = tokio::task::spawn_blocking(move || unpack(reader, &folder));
    let received = transfer(cluster, sandbox, SEND, &[&anchored(remote)], empty(), writer).await;
    let unpacked = unpacking.await?;
    let failed = || format!("cannot copy {remote} from the sandbox; nothing was written");
    // A broken pipe only shows that unpacking gave up first.
    let skipped = match received {
        Err(error) if unpacked.is_ok() || error.downcast_ref::<std::io::Error>().is_none() => Err(error),
        _ => unpacked,
    };
    let skipped = skipped.with_context(failed)?;
    staging.commit(&target)?;
    Ok(skipped)
}
