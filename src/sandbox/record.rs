//! What the earlier copies of one `run` or `cp` did, which a later download must not undo.

use std::{
    collections::{HashMap, HashSet},
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use sha2::{Digest, Sha256};

/// A copy holds the lock while its thread runs.
pub(crate) type SharedRecord = Arc<tokio::sync::Mutex<Record>>;

#[derive(Default)]
pub(crate) struct Record {
    /// By their paths on this machine, as they went into the sandbox.
    pub(super) uploaded: HashMap<PathBuf, Content>,
    pub(super) downloaded: HashSet<Inode>,
    /// The file of `--result`.
    pub(super) result: Option<Inode>,
}

impl Record {
    pub(crate) fn sparing(result: Option<Inode>) -> SharedRecord {
        Arc::new(Self { result, ..Self::default() }.into())
    }
}

/// Tells a file by whatever name it is reached.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Inode(u64, u64);

impl Inode {
    pub(crate) fn of(facts: &Metadata) -> Self {
        Self(facts.dev(), facts.ino())
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Content {
    Folder,
    File([u8; 32]),
    Link(PathBuf),
    Special,
}

impl Content {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let kind = path.symlink_metadata()?.file_type();
        Ok(if kind.is_file() {
            let mut file = Hashing::new(File::open(path)?);
            io::copy(&mut file, &mut io::sink())?;
            file.content()
        } else if kind.is_symlink() {
            Self::Link(path.read_link()?)
        } else if kind.is_dir() {
            Self::Folder
        } else {
            Self::Special
        })
    }
}

/// Learns a file's content as it is read.
pub(super) struct Hashing<R>(R, Sha256);

impl<R> Hashing<R> {
    pub(super) fn new(reader: R) -> Self {
        Self(reader, Sha256::new())
    }

    pub(super) fn content(self) -> Content {
        Content::File(self.1.finalize().into())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.update(&buffer[..count]);
        Ok(count)
    }
}
