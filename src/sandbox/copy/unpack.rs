//! Unpacks what a sandbox sends. It is untrusted: nothing lands outside the given place, or takes more than the given room.

use std::{
    cell::Cell,
    fs,
    fs::File,
    io,
    io::Read,
    os::unix::fs::{FileExt, OpenOptionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use anyhow::{Result, ensure};
use nix::{
    fcntl::AT_FDCWD,
    sys::{
        stat::{UtimensatFlags, utimensat},
        time::TimeSpec,
    },
};
use tar::EntryType;

use super::transfer::{BLOCK, PIPE};

/// The tar crate holds a long name in memory, however long it is.
const LARGEST_HEADER: u64 = 1 << 20;
pub(super) const MAX_NOTES: usize = 20;
/// What a name and its inode take of a disk, roughly.
const NAME: u64 = 512;
const ZEROS: [u8; BLOCK as usize] = [0; _];

struct Limited<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.set(self.1.get().checked_sub(count as u64).ok_or_else(|| io::Error::other("a header is over 1 MiB"))?);
        Ok(count)
    }
}

/// Where an entry goes. Every folder on the way must be one that an earlier entry made, and so no link.
fn place(root: &Path, name: &Path) -> Result<(PathBuf, usize)> {
    let mut path = root.to_owned();
    let mut depth = 0;
    for part in name.components().filter(|part| *part != Component::CurDir) {
        let safe = matches!(part, Component::Normal(_)) && path.symlink_metadata().is_ok_and(|it| it.is_dir());
        ensure!(safe, "the sandbox sent {name:?}, which leads out of the target");
        path.push(part);
        depth += 1;
    }
    Ok((path, depth))
}

/// `..` may only lead: after a name, which may itself be a link, it could go anywhere.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let parts = Vec::from_iter(target.components().filter(|part| *part != Component::CurDir));
    let ups = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    ups < depth && parts[ups..].iter().all(|part| matches!(part, Component::Normal(_)))
}

/// The archive holds one file, or a folder named `.`, which becomes `root`. Returns a note for each entry that it left out.
pub(super) fn unpack(stream: impl Read, root: &Path, room: u64) -> Result<Vec<String>> {
    let allowance = Cell::new(LARGEST_HEADER);
    let mut notes = Vec::new();
    let mut taken = 0;
    let mut times = Vec::new();
    let mut archive = tar::Archive::new(Limited(io::BufReader::with_capacity(PIPE, stream), &allowance));
    for (index, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let kind = entry.header().entry_type();
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        let (path, depth) = if index == 0 && kind.is_file() { (root.to_owned(), 0) } else { place(root, &name)? };
        allowance.set(u64::MAX);
        taken += if kind.is_dir() { BLOCK } else { NAME };
        match kind {
            EntryType::Directory => fs::create_dir(&path)?,
            EntryType::Regular => {
                let mode = entry.header().mode()? & 0o755 | 0o600;
                let file = fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
                taken += write_sparsely(&mut entry, &file, room.saturating_sub(taken))?;
                ensure!(taken > room || file.metadata()?.len() == entry.size(), "{name:?} was cut short");
            }
            EntryType::Symlink if stays_inside(&link, depth) => symlink(&link, &path)?,
            EntryType::Link if place(root, &link)?.0.symlink_metadata().is_ok_and(|it| it.is_file()) => {
                fs::hard_link(place(root, &link)?.0, &path)?
            }
            _ if notes.len() == MAX_NOTES => {}
            EntryType::Symlink => notes.push(format!("left out {name:?}, a link to {link:?} outside the copy")),
            _ => notes.push(format!("left out {name:?}, which is not a file or a folder")),
        }
        let time = entry.header().mtime().ok().and_then(|seconds| i64::try_from(seconds).ok());
        match time {
            // A folder's time changes with each entry that it gets.
            Some(time) if kind.is_dir() => times.push((path, time)),
            Some(time) => set_modified(&path, time),
            None => {}
        }
        ensure!(taken <= room, too_much(room));
        allowance.set(LARGEST_HEADER);
    }
    times.iter().for_each(|(folder, time)| set_modified(folder, *time));
    // tar pads its output, and fails if nobody reads that.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    ensure!(root.symlink_metadata().is_ok(), "the sandbox sent no file or folder");
    Ok(notes)
}

/// Of a link itself. A copy is good without it, and some file systems keep none.
pub(super) fn set_modified(path: &Path, seconds: i64) {
    let _ =
        utimensat(AT_FDCWD, path, &TimeSpec::UTIME_OMIT, &TimeSpec::new(seconds, 0), UtimensatFlags::NoFollowSymlink);
}

pub(super) fn too_much(room: u64) -> String {
    format!("it would take over {} MiB, far more than the sandbox's disk holds; copy it in parts", room >> 20)
}

/// Fills an empty file, with a hole for each block of zeros. Returns how much of the disk that took, and gives up once
/// that is more than `room`.
pub(super) fn write_sparsely(mut content: impl Read, file: &File, room: u64) -> io::Result<u64> {
    let is_hole = |block: &[u8]| block == &ZEROS[..block.len()];
    let mut piece = Vec::new();
    let mut length = 0;
    let mut taken = 0;
    while taken <= room && content.by_ref().take(PIPE as u64).read_to_end(&mut piece)? > 0 {
        let blocks = Vec::from_iter(piece.chunks(ZEROS.len()));
        let mut start = 0;
        for alike in blocks.chunk_by(|one, next| is_hole(one) == is_hole(next)) {
            let end = piece.len().min(start + alike.len() * ZEROS.len());
            if !is_hole(alike[0]) {
                file.write_all_at(&piece[start..end], length + start as u64)?;
                taken += alike.len() as u64 * BLOCK;
            }
            start = end;
        }
        length += piece.len() as u64;
        piece.clear();
    }
    file.set_len(length)?;
    Ok(taken)
}
