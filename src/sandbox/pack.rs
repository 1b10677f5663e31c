//! Packs a file or a folder for a sandbox.

use std::{
    fs::{File, Metadata},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use tar::{Builder, Header};

/// The entry `item` is the source, and `whole` ends an archive that was not cut short.
pub(super) fn pack(source: &Path, to: impl Write) -> io::Result<()> {
    let mut archive = Builder::new(to);
    archive.follow_symlinks(false);
    append(&mut archive, source, "item".as_ref())?;
    let mut last = Header::new_gnu();
    last.set_size(0);
    archive.append_data(&mut last, "whole", io::empty())?;
    archive.into_inner()?.flush()
}

fn append(archive: &mut Builder<impl Write>, path: &Path, name: &Path) -> io::Result<()> {
    let facts = path.symlink_metadata()?;
    if facts.is_file() {
        let content = io::Read::take(File::open(path)?, facts.len());
        return archive.append_data(&mut header(&facts, 0o400), name, content);
    }
    if !facts.is_dir() {
        return archive.append_path_with_name(path, name);
    }
    archive.append_data(&mut header(&facts, 0o700), name, io::empty())?;
    for entry in path.read_dir()? {
        let child = entry?.file_name();
        append(archive, &path.join(&child), &name.join(&child))?;
    }
    Ok(())
}

/// The sandbox's user is not root, and needs these rights to fill a folder and to move its files into place.
fn header(facts: &Metadata, owners_rights: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata(facts);
    header.set_mode(facts.mode() | owners_rights);
    header
}
