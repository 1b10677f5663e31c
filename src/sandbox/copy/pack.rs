//! Lists a file or a folder of this machine, and packs it for a sandbox.

use std::{
    collections::HashMap,
    fs::File,
    io,
    io::{Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use tar::{Builder, Header};

use super::transfer::{Content, Record, last_part};
use crate::sys::digest::Hashing;

/// The bits of a mode that tell a file's type, and three of their values.
pub(crate) const TYPE: u32 = 0o170_000;
pub(crate) const FOLDER: u32 = 0o040_000;
pub(crate) const FILE: u32 = 0o100_000;
pub(crate) const LINK: u32 = 0o120_000;

pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    /// Below the source, and empty for the source itself.
    pub(crate) name: PathBuf,
    pub(crate) kind: u32,
    /// The permissions that it is to have in the sandbox.
    pub(crate) mode: u32,
    pub(crate) size: u64,
}

/// The file or folder that `local` names, if it can be copied.
fn source_of(local: &Path) -> Result<PathBuf> {
    let source = local.canonicalize().with_context(|| format!("cannot read {}", local.display()))?;
    ensure!(
        source.is_dir() || source.is_file(),
        "{} is not a file or a folder; pipe it to `sandbox exec` instead",
        local.display()
    );
    Ok(source)
}

/// Each folder comes before what it holds.
pub(crate) fn list(local: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut open = vec![(source_of(local)?, PathBuf::new())];
    while let Some((path, name)) = open.pop() {
        let unreadable = || format!("cannot read {}", path.display());
        let metadata = path.symlink_metadata().with_context(unreadable)?;
        if metadata.is_dir() {
            for child in path.read_dir().with_context(unreadable)? {
                let child = child.with_context(unreadable)?;
                open.push((child.path(), name.join(child.file_name())));
            }
        }
        // The sandbox's user is not root, and needs these rights to fill a folder and to move its files into place.
        let owners_rights = if metadata.is_dir() { 0o700 } else { 0o400 };
        let mode = metadata.mode() & 0o755 | owners_rights;
        entries.push(Entry { path, name, kind: metadata.mode() & TYPE, mode, size: metadata.len() });
    }
    Ok(entries)
}

/// Fails if one of these cannot be copied, or would replace another when all go into one folder.
pub(crate) fn check_sources(locals: &[impl AsRef<Path>]) -> Result<()> {
    if let [only] = locals {
        return source_of(only.as_ref()).map(drop);
    }
    let mut taken = HashMap::<PathBuf, Entry>::new();
    for local in locals.iter().map(AsRef::as_ref) {
        let top = PathBuf::from(last_part(&local.to_string_lossy()));
        for entry in list(local)? {
            let place = PathBuf::from_iter(Path::new(".").join(&top).join(&entry.name).components());
            if let Some(other) = taken.get(&place) {
                let is_named = |it: &Entry| it.name.as_os_str().is_empty() && place != Path::new(".");
                let merges = entry.kind == FOLDER && other.kind == FOLDER && !(is_named(&entry) && is_named(other));
                if !merges && other.path != entry.path {
                    bail!(
                        "two sources are named {}, and one would replace the other: {} and {}; rename one, or copy a \
                         folder that holds both",
                        place.strip_prefix(".").unwrap_or(&place).display(),
                        other.path.display(),
                        entry.path.display()
                    );
                }
            }
            taken.insert(place, entry);
        }
    }
    Ok(())
}

/// The archive's `item` is the source, `plan` holds that script, and `whole` ends an archive that was not cut short.
pub(crate) fn pack(entries: &[Entry], plan: &[u8], mut record: Option<&mut Record>, to: impl Write) -> io::Result<()> {
    let mut archive = Builder::new(to);
    archive.follow_symlinks(false);
    for entry in entries {
        let appended = append(&mut archive, entry, record.as_deref_mut());
        appended.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", entry.path.display())))?;
    }
    for (name, text) in [("plan", plan), ("whole", b"")] {
        let mut header = Header::new_gnu();
        header.set_mode(0o600);
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text)?;
    }
    archive.into_inner()?.flush()
}

fn append(archive: &mut Builder<impl Write>, entry: &Entry, record: Option<&mut Record>) -> io::Result<()> {
    let name = PathBuf::from_iter(Path::new("item").join(&entry.name).components());
    let metadata = entry.path.symlink_metadata()?;
    let mut header = Header::new_gnu();
    header.set_metadata(&metadata);
    header.set_mode(entry.mode);
    if metadata.is_file() {
        let mut file = File::open(&entry.path)?.take(metadata.len());
        if let Some(record) = record {
            let mut hashing = Hashing::new(&mut file);
            archive.append_data(&mut header, name, &mut hashing)?;
            record.uploaded.insert(entry.path.clone(), Content::File(hashing.finish().1));
        } else {
            archive.append_data(&mut header, name, &mut file)?;
        }
        return if file.limit() == 0 { Ok(()) } else { Err(io::Error::other("it shrank meanwhile; copy again")) };
    }
    if let Some(record) = record {
        record.uploaded.insert(entry.path.clone(), Content::of(&entry.path)?);
    }
    if metadata.is_dir() {
        archive.append_data(&mut header, name, io::empty())
    } else {
        archive.append_path_with_name(&entry.path, name)
    }
}
