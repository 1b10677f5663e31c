//! How containerd stores the files of containers.

use std::path::Path;

/// overlayfs cannot be stacked on itself, as it would be inside a container.
pub(crate) fn snapshotter(folder: &Path) -> &'static str {
    if is_on_overlay(folder) { "native" } else { "overlayfs" }
}

#[cfg(target_os = "linux")]
fn is_on_overlay(folder: &Path) -> bool {
    use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
    statfs(folder).is_ok_and(|it| it.filesystem_type() == OVERLAYFS_SUPER_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_on_overlay(_: &Path) -> bool {
    false
}
