//! Unpacks what a sandbox sends. It is untrusted: nothing lands outside the target, and no link leads out of it.

use std::{
    cell::Cell,
    fs,
    io::{self, Read},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

/// The tar crate holds a long name in memory, however long it is.
const LARGEST_HEADER: u64 = 1 << 20;
const MOST_NOTES: usize = 20;
const ITEM: &str = "item";

/// A folder on the target's file system, removed when dropped.
pub(crate) struct Staging(tempfile::TempDir);

impl Staging {
    pub(crate) fn for_target(target: &Path) -> Result<Self> {
        let near = target.ancestors().find(|folder| folder.is_dir()).unwrap_or(target);
        let folder = tempfile::Builder::new().prefix(".k3d-gpu-").tempdir_in(near);
        Ok(Self(folder.with_context(|| format!("cannot write in {}", near.display()))?))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn commit(self, target: &Path) -> Result<()> {
        let mut moves = Vec::new();
        plan_moves(&self.path().join(ITEM), target, &mut moves)?;
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        moves
            .iter()
            .try_for_each(|(from, to)| fs::rename(from, to).with_context(|| format!("cannot write {}", to.display())))
    }
}

/// A rename replaces a link that is in its way, and never follows it.
fn plan_moves(from: &Path, to: &Path, moves: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
    match (from.symlink_metadata()?.is_dir(), to.symlink_metadata().map(|it| it.is_dir())) {
        (true, Ok(true)) => from.read_dir()?.try_for_each(|entry| {
            let name = entry?.file_name();
            plan_moves(&from.join(&name), &to.join(&name), moves)
        }),
        (true, Ok(false)) | (false, Ok(true)) => {
            bail!(
                "{} is in the way, since only one of the two is a folder; nothing was written, so move it and copy again",
                to.display()
            )
        }
        _ => {
            moves.push((from.into(), to.into()));
            Ok(())
        }
    }
}

struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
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

/// The archive holds one file, or a folder named `.`. Returns a note for each entry that it left out.
pub(crate) fn unpack(stream: impl Read, staging: &Path) -> Result<Vec<String>> {
    let ration = Cell::new(LARGEST_HEADER);
    let root = staging.join(ITEM);
    let mut notes = Vec::new();
    let mut archive = tar::Archive::new(Rationed(io::BufReader::with_capacity(1 << 18, stream), &ration));
    for (index, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let kind = entry.header().entry_type();
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        let (path, depth) = if index == 0 && kind.is_file() { (root.clone(), 0) } else { place(&root, &name)? };
        ration.set(u64::MAX);
        match kind {
            EntryType::Directory => fs::create_dir(&path)?,
            EntryType::Regular => {
                let mode = entry.header().mode()? & 0o755 | 0o600;
                let file = fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
                let mut file = io::BufWriter::with_capacity(1 << 18, file);
                ensure!(io::copy(&mut entry, &mut file)? == entry.size(), "{name:?} was cut short");
                file.into_inner()?;
            }
            EntryType::Symlink if stays_inside(&link, depth) => symlink(&link, &path)?,
            EntryType::Link if place(&root, &link)?.0.symlink_metadata().is_ok_and(|it| it.is_file()) => {
                fs::hard_link(place(&root, &link)?.0, &path)?
            }
            _ if notes.len() == MOST_NOTES => {}
            EntryType::Symlink => notes.push(format!("left out {name:?}, a link to {link:?} outside the copy")),
            _ => notes.push(format!("left out {name:?}, which is not a file or a folder")),
        }
        ration.set(LARGEST_HEADER);
    }
    // tar pads its output, and fails if nobody reads that.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    ensure!(root.symlink_metadata().is_ok(), "the sandbox sent no file or folder");
    Ok(notes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use EntryType::{Directory, Fifo, Link, Regular, Symlink};

    /// Writes names straight into the header, as the tar crate would refuse to.
    fn copy(entries: &[(EntryType, &str, &str)], target: &Path) -> Result<Vec<String>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (kind, name, link) in [(Directory, "./", "")].iter().chain(entries) {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4777);
            header.set_size(0);
            header.set_cksum();
            archive.append(&header, io::empty())?;
        }
        let staging = Staging::for_target(target)?;
        let notes = unpack(&archive.into_inner()?[..], staging.path())?;
        staging.commit(target).map(|()| notes)
    }

    #[test]
    fn an_entry_that_leads_out_fails_the_copy_and_writes_nothing() {
        let home = tempfile::tempdir().unwrap();
        let absolute = home.path().join("escaped").display().to_string();
        for entries in [
            &[(Regular, "../escaped", "")][..],
            &[(Regular, &absolute, "")],
            &[(Symlink, "up", ".."), (Regular, "up/escaped", "")],
            &[(Symlink, "here", "."), (Regular, "here/file", "")],
            &[(Link, "stolen", "../../secret")],
        ] {
            assert!(copy(entries, &home.path().join("out")).is_err(), "{entries:?}");
            assert_eq!(home.path().read_dir().unwrap().count(), 0, "{entries:?}");
        }
    }

    #[test]
    fn only_links_that_stay_inside_are_kept_and_no_setuid_bit() {
        let home = tempfile::tempdir().unwrap();
        let entries = [
            (Regular, "file", ""),
            (Directory, "sub", ""),
            (Symlink, "sub/fine", "../file"),
            (Symlink, "sub/top", ".."),
            (Symlink, "sneaky", "sub/top/.."),
            (Symlink, "absolute", "/etc/passwd"),
            (Fifo, "pipe", ""),
        ];
        assert_eq!(copy(&entries, home.path()).unwrap().len(), 3);
        let mode = std::os::unix::fs::MetadataExt::mode(&home.path().join("sub/fine").metadata().unwrap());
        assert_eq!(mode & 0o7022, 0);
        assert_eq!(home.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_link_that_the_target_already_has_is_not_written_through() {
        let home = tempfile::tempdir().unwrap();
        let elsewhere = tempfile::tempdir().unwrap();
        symlink(elsewhere.path(), home.path().join("sub")).unwrap();
        assert!(copy(&[(Directory, "sub", ""), (Regular, "sub/file", "")], home.path()).is_err());
        assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0);
    }
}
