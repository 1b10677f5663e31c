//! Gives back the space that `fallocate` took for a file and nothing has written to. The file reads the same afterwards.

use std::{
    fs::File,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::Path,
};

use anyhow::Result;
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, FallocateFlags, OFlag, OpenHow, ResolveFlag, fallocate, openat2},
    unistd::{Whence, lseek},
};

use super::writers::LARGEST_FILE_WHEN_FULL;

/// More than a file system adds to a file of its own accord.
const SLACK: u64 = 1 << 20;

/// `path` is one of `DiskUse::large_files`, and the pod's processes are limited: none writes where this punches a hole.
pub(super) fn release(path: &Path) -> Result<()> {
    // The pod may have put a link or a device there since it was listed.
    let is_nameless = path.starts_with("/proc");
    let resolve = if is_nameless { ResolveFlag::empty() } else { ResolveFlag::RESOLVE_NO_SYMLINKS };
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
    let found = File::from(openat2(AT_FDCWD, path, how)?);
    let before = found.metadata()?;
    if !before.is_file() || (is_nameless && before.nlink() > 0) {
        return Ok(());
    }
    let file = File::options().write(true).open(format!("/proc/self/fd/{}", found.as_raw_fd()))?;
    let size = before.len().try_into()?;
    let mut offset = LARGEST_FILE_WHEN_FULL.try_into()?;
    while offset < size {
        // To `lseek`, space that was never written is a hole.
        let hole = lseek(&file, offset, Whence::SeekHole)?;
        offset = match lseek(&file, hole, Whence::SeekData) {
            Err(Errno::ENXIO) => size,
            data => data?,
        };
        if hole < offset {
            let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            fallocate(&file, punch, hole, offset - hole)?;
        }
    }
    // With `--keep-size` the space lies past the file's end.
    let after = file.metadata()?;
    if after.blocks() * 512 > after.len() + SLACK {
        file.set_len(after.len())?;
    }
    Ok(file.set_modified(before.modified()?)?)
}
