//! The sandbox's disk limit, as the runtime meets it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

/// A local node makes this file in the `/dev/shm` of a sandbox that has passed its disk limit.
pub(crate) const FULL: &str = ".k3d-gpu-full";
/// A file there whose name starts so asks the node to count afresh. The node removes it once each process has the limit
/// that it should have. `sandbox/wrapper.sh` asks in the same way.
pub(crate) const REQUEST: &str = ".k3d-gpu-full-";
const SHARED_MEMORY: &str = "/dev/shm";
const COUNTED_WITHIN: Duration = Duration::from_secs(10);

/// So that a request can use the space that the one before it has freed.
pub(super) async fn await_count() {
    let mark = Path::new(SHARED_MEMORY).join(FULL);
    if !mark.exists() {
        return;
    }
    let Ok(request) = tempfile::Builder::new().prefix(REQUEST).tempfile_in(SHARED_MEMORY) else { return };
    let answered = async {
        while mark.exists() && request.path().exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let _ = tokio::time::timeout(COUNTED_WITHIN, answered).await;
}

/// The bytes that the files below `root` take on its own file system.
pub(super) fn used_below(root: PathBuf) -> u64 {
    let device = root.metadata().map(|root| root.dev()).ok();
    let mut folders = vec![root];
    let mut bytes = 0;
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Some(metadata) = entry.metadata().ok().filter(|metadata| Some(metadata.dev()) == device) else {
                continue;
            };
            bytes += metadata.blocks() * 512 / metadata.nlink().max(1);
            if metadata.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    bytes
}
