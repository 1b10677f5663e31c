//! Copies a tree that a sandbox controls, as root on the node. The sandbox may swap any entry for a link meanwhile, so each
//! is reached from its open folder, and no link is ever followed.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ffi::OsString,
    fs,
    fs::{File, Metadata, Permissions},
    io,
    io::{ErrorKind, Read, Seek, SeekFrom},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink},
    },
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2},
    libc,
    sys::{
        stat::{Mode, SFlag, UtimensatFlags, futimens, mknod, utimensat},
        time::TimeSpec,
    },
    unistd::{Whence, linkat, lseek},
};
use xattr::FileExt;

/// On a folder of a layer that hides the one below it.
const OPAQUE: &str = "trusted.overlay.opaque";
/// Each level holds two files open.
const DEEPEST: usize = 256;

pub(super) struct Copier<'a> {
    target: File,
    /// It is added to each owner and group.
    shift: i64,
    /// With these, the target is a sandbox's, and a layer's deletions are carried out and not copied. Removing a mount
    /// point would unmount it there.
    mount_points: Option<&'a HashSet<PathBuf>>,
    /// The target's path in the container.
    top: PathBuf,
    /// The copies of the files that have several names, by device and inode.
    copies: HashMap<(u64, u64), PathBuf>,
}

fn entry(folder: &File, name: impl AsRef<Path>) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)
}

fn open(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(flags | libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn names_in(folder: &File) -> io::Result<BTreeSet<OsString>> {
    entry(folder, ".").read_dir()?.map(|entry| Ok(entry?.file_name())).collect()
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Makes it if need be, in place of whatever else is there.
fn folder_at(path: &Path) -> io::Result<File> {
    open(path, libc::O_DIRECTORY).or_else(|_| {
        remove(path)?;
        fs::create_dir(path)?;
        open(path, libc::O_DIRECTORY)
    })
}

/// The same for each part of a path below `root`.
pub(super) fn open_folder(root: &File, path: &Path) -> io::Result<File> {
    let mut names = path.components().filter(|part| matches!(part, Component::Normal(_)));
    names.try_fold(root.try_clone()?, |folder, name| folder_at(&entry(&folder, name)))
}

impl<'a> Copier<'a> {
    pub(super) fn of_layer(target: File, shift: i64) -> Self {
        Self { target, shift, mount_points: None, top: PathBuf::new(), copies: HashMap::new() }
    }

    pub(super) fn of_changes(target: File, shift: i64, mount_points: &'a HashSet<PathBuf>) -> Self {
        Self { mount_points: Some(mount_points), ..Self::of_layer(target, shift) }
    }

    /// `path` is the target's in the container. If the source `is_whole`, nothing else remains there.
    pub(super) fn copy(mut self, source: &File, path: &Path, is_whole: bool) -> Result<()> {
        self.top = path.into();
        self.folder(source, &self.target.try_clone()?, path, is_whole)
    }

    fn folder(&mut self, from: &File, to: &File, path: &Path, is_whole: bool) -> Result<()> {
        ensure!(path.components().count() <= DEEPEST, "{:.200} is over {DEEPEST} folders deep", path.display());
        let is_whole = is_whole || from.get_xattr(OPAQUE).is_ok_and(|value| value.as_deref() == Some(b"y"));
        let mut names = names_in(from)?;
        if let Some(mount_points) = self.mount_points {
            if is_whole {
                names.extend(names_in(to)?);
            }
            names.retain(|name| !mount_points.contains(&path.join(name)));
        } else if is_whole {
            to.set_xattr(OPAQUE, b"y")?;
        }
        for name in names {
            let (source, target, path) = (entry(from, &name), entry(to, &name), path.join(&name));
            let cannot = || format!("cannot copy {}", path.display());
            match open(&source, libc::O_DIRECTORY) {
                Ok(folder) => self.folder(&folder, &folder_at(&target).with_context(cannot)?, &path, is_whole)?,
                Err(_) => self.file(&source, &target, &path).with_context(cannot)?,
            }
        }
        self.copy_metadata(from, to).with_context(|| format!("cannot copy {}", path.display()))
    }

    /// Anything but a folder. A source that is not there has been deleted.
    fn file(&mut self, source: &Path, target: &Path, path: &Path) -> Result<()> {
        remove(target)?;
        match self.create(source, target, path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn create(&mut self, source: &Path, target: &Path, path: &Path) -> io::Result<()> {
        let metadata = source.symlink_metadata()?;
        let kind = metadata.file_type();
        if kind.is_file() {
            return self.regular(&open(source, 0)?, target, path);
        } else if kind.is_symlink() {
            symlink(source.read_link()?, target)?;
        } else if kind.is_fifo() {
            mknod(target, SFlag::S_IFIFO, Mode::from_bits_truncate(metadata.mode() & 0o777), 0)?;
        } else if kind.is_char_device() && metadata.rdev() == 0 && self.mount_points.is_none() {
            // So a layer says that a file is deleted.
            mknod(target, SFlag::S_IFCHR, Mode::empty(), 0)?;
        } else if kind.is_dir() {
            return Err(io::Error::other("it cannot be opened"));
        } else {
            return Ok(());
        }
        let [owner, group] = self.ids(&metadata);
        lchown(target, owner, group)?;
        let [accessed, modified] = times(&metadata);
        Ok(utimensat(AT_FDCWD, target, &accessed, &modified, UtimensatFlags::NoFollowSymlink)?)
    }

    fn regular(&mut self, from: &File, target: &Path, path: &Path) -> io::Result<()> {
        let metadata = from.metadata()?;
        let inode = (metadata.dev(), metadata.ino());
        if let Some(first) = self.copies.get(&inode) {
            let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
            let first = openat2(&self.target, first, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?;
            return Ok(linkat(first, "", AT_FDCWD, target, AtFlags::AT_EMPTY_PATH)?);
        }
        if metadata.nlink() > 1 {
            self.copies.extend(path.strip_prefix(&self.top).ok().map(|below| (inode, below.into())));
        }
        let to = File::options().write(true).create_new(true).mode(0o600).open(target)?;
        copy_content(from, &to, metadata.len())?;
        self.copy_metadata(from, &to)
    }

    fn copy_metadata(&self, from: &File, to: &File) -> io::Result<()> {
        let metadata = from.metadata()?;
        let [owner, group] = self.ids(&metadata);
        fchown(to, owner, group)?;
        to.set_permissions(Permissions::from_mode(metadata.mode() & 0o7777))?;
        for name in from.list_xattr().into_iter().flatten().filter(|name| name.as_encoded_bytes().starts_with(b"user."))
        {
            from.get_xattr(&name)?.map_or(Ok(()), |value| to.set_xattr(&name, &value))?;
        }
        let [accessed, modified] = times(&metadata);
        Ok(futimens(to, &accessed, &modified)?)
    }

    /// What the runtime made as the node's root becomes the container's root's.
    fn ids(&self, metadata: &Metadata) -> [Option<u32>; 2] {
        [metadata.uid(), metadata.gid()].map(|id| Some(u32::try_from(i64::from(id) + self.shift).unwrap_or(0)))
    }
}

fn times(metadata: &Metadata) -> [TimeSpec; 2] {
    [TimeSpec::new(metadata.atime(), metadata.atime_nsec()), TimeSpec::new(metadata.mtime(), metadata.mtime_nsec())]
}

/// Holes stay holes, since the disk limit does not count them.
fn copy_content(mut from: &File, mut to: &File, length: u64) -> io::Result<()> {
    let mut end = 0;
    while end < length {
        let start = match lseek(from, end.cast_signed(), Whence::SeekData) {
            Err(Errno::ENXIO) => return to.set_len(length),
            start => start?,
        };
        end = lseek(from, start, Whence::SeekHole)?.cast_unsigned();
        let start = start.cast_unsigned();
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(end.min(length).saturating_sub(start)), &mut to)?;
    }
    Ok(())
}

#[test]
fn no_link_in_either_tree_is_followed() {
    let [source, target, outside] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [source, target, outside] = [source.path(), target.path(), outside.path()];
    fs::write(outside.join("file"), "the node's").unwrap();
    fs::create_dir(source.join("folder")).unwrap();
    for name in ["folder/file", "file"] {
        fs::write(source.join(name), "the sandbox's").unwrap();
    }
    symlink(outside, source.join("link")).unwrap();
    symlink(outside, target.join("folder")).unwrap();
    symlink(outside.join("file"), target.join("file")).unwrap();
    for name in ["deleted", "mounted"] {
        symlink(outside, target.join(name)).unwrap();
    }
    let mount_points = HashSet::from(["/app/mounted".into()]);
    let copier = Copier::of_changes(File::open(target).unwrap(), 0, &mount_points);
    copier.copy(&File::open(source).unwrap(), "/app".as_ref(), true).unwrap();
    assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "the node's");
    assert_eq!(fs::read_to_string(target.join("folder/file")).unwrap(), "the sandbox's");
    assert_eq!(target.join("link").read_link().unwrap(), outside);
    assert_eq!(Vec::from_iter(names_in(&File::open(target).unwrap()).unwrap()), ["file", "folder", "link", "mounted"]);
}
