//! One layer of an image, in a file.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    io::{BufWriter, Read, Seek},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result};
use tar::{Builder, EntryType, Header};

use crate::sys::digest::Hashing;

pub(super) struct Layer {
    pub(super) file: File,
    pub(super) digest: String,
}

impl Layer {
    /// What `LayerWriter::text` wrote there.
    pub(super) fn text(&self, path: &str) -> Result<String> {
        (&self.file).rewind()?;
        let mut archive = tar::Archive::new(&self.file);
        let is_it = |entry: &tar::Entry<_>| entry.path().is_ok_and(|name| Path::new("/").join(name) == Path::new(path));
        let entry = archive.entries_with_seek()?.flatten().find(is_it);
        Ok(io::read_to_string(entry.with_context(|| format!("the layer has no {path}"))?)?)
    }
}

pub(super) fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// The files below `top`, if that exists, for which `is_wanted` holds, as it must for their folders. A link to a file
/// counts as one, and a link to a folder is left out.
pub(super) fn files_below(top: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut open = Vec::from_iter(top.is_dir().then(|| top.to_owned()));
    while let Some(folder) = open.pop() {
        let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
        let mut entries = Vec::from_iter(entries.flatten().filter(|entry| is_wanted(&entry.path())));
        entries.sort_by_cached_key(std::fs::DirEntry::file_name);
        for entry in entries {
            if entry.file_type()?.is_dir() {
                open.push(entry.path());
            } else if entry.path().is_file() {
                files.push(entry.path());
            }
        }
    }
    Ok(files)
}

pub(super) struct LayerWriter {
    archive: Builder<Hashing<BufWriter<File>>>,
    present: BTreeSet<PathBuf>,
}

impl LayerWriter {
    pub(super) fn new() -> Result<Self> {
        Ok(Self::to(tempfile::tempfile().context("cannot create a temporary file; check TMPDIR")?))
    }

    pub(super) fn to(file: File) -> Self {
        let file = BufWriter::with_capacity(1 << 18, file);
        Self { archive: Builder::new(Hashing::new(file)), present: BTreeSet::new() }
    }

    /// The path inside the layer, with its folders added; `None` if something is there already.
    fn place(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let mut inside = PathBuf::new();
        for part in path.components() {
            if !inside.as_os_str().is_empty() && self.present.insert(inside.clone()) {
                self.archive.append_data(&mut header(EntryType::Directory, 0o755, 0), &inside, io::empty())?;
            }
            match part {
                Component::Normal(name) => inside.push(name),
                Component::ParentDir => drop(inside.pop()),
                _ => {}
            }
        }
        Ok(self.present.insert(inside.clone()).then_some(inside))
    }

    pub(super) fn copy(&mut self, source: &Path, path: &Path) -> Result<()> {
        let Some(path) = self.place(path)? else { return Ok(()) };
        let file = File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
        let metadata = file.metadata()?;
        let mut header =
            header(EntryType::Regular, if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 }, metadata.len());
        // Python trusts its compiled files only while their sources keep their times.
        header.set_mtime(metadata.mtime().unsigned_abs());
        Ok(self.archive.append_data(
            &mut header,
            path,
            io::BufReader::with_capacity(metadata.len().min(1 << 18) as usize, file.take(metadata.len())),
        )?)
    }

    pub(super) fn text(&mut self, path: &str, mode: u32, text: &str) -> Result<()> {
        let Some(path) = self.place(path.as_ref())? else { return Ok(()) };
        Ok(self.archive.append_data(&mut header(EntryType::Regular, mode, text.len() as u64), path, text.as_bytes())?)
    }

    pub(super) fn link(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        let Some(path) = self.place(path.as_ref())? else { return Ok(()) };
        Ok(self.archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?)
    }

    /// `target` must be in this layer already.
    pub(super) fn hard_link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let Some(path) = self.place(path)? else { return Ok(()) };
        // containerd gives the file a link's mode too.
        Ok(self.archive.append_link(&mut header(EntryType::Link, 0o755, 0), path, target.strip_prefix("/")?)?)
    }

    pub(super) fn folder(&mut self, path: &str, mode: u32, owner: u64) -> Result<()> {
        let Some(path) = self.place(path.as_ref())? else { return Ok(()) };
        let mut header = header(EntryType::Directory, mode, 0);
        header.set_uid(owner);
        header.set_gid(owner);
        Ok(self.archive.append_data(&mut header, path, io::empty())?)
    }

    /// The entries of a tar file as they are, with their owners. Their folders may be those of a layer below.
    pub(super) fn add_all(&mut self, archive: impl Read) -> Result<()> {
        for entry in tar::Archive::new(io::BufReader::with_capacity(1 << 18, archive)).entries()? {
            let mut entry = entry?;
            let (mut header, path) = (entry.header().clone(), entry.path()?.into_owned());
            match entry.link_name()?.map(|target| target.into_owned()) {
                Some(target) => self.archive.append_link(&mut header, path, target)?,
                None => self.archive.append_data(&mut header, path, &mut entry)?,
            }
        }
        Ok(())
    }

    /// Hides what a layer below has there. `path` is relative.
    pub(super) fn delete(&mut self, path: &Path) -> Result<()> {
        let mut name = std::ffi::OsString::from(".wh.");
        name.extend(path.file_name());
        Ok(self.archive.append_data(
            &mut header(EntryType::Regular, 0o644, 0),
            path.with_file_name(name),
            io::empty(),
        )?)
    }

    pub(super) fn finish(self) -> Result<Rc<Layer>> {
        let (file, digest) = self.archive.into_inner()?.finish();
        Ok(Rc::new(Layer { file: file.into_inner()?, digest }))
    }
}
