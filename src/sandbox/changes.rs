//! What a sandbox has changed, found and copied by its own `find`, `stat` and `tar`. So it works on any cluster.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io::{BufReader, BufWriter, Read, Seek, Write},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use tar::{Builder, EntryType, Header};
use tokio::{
    io::{duplex, sink},
    task::spawn_blocking,
};
use tokio_util::io::SyncIoBridge;

use super::{
    copy::transfer::PIPE,
    file_type::{FILE, FOLDER, SOCKET, type_of},
    handle::Handle,
    runner::{read_script, run_script},
};
use crate::{
    daemons::node::cgroups::hierarchy::mounts_in,
    image::cache,
    k8s::{ContainerStatusExt, PodExt},
};

/// Prints the user's id, and then a line for each file. The arguments are a test for the paths to leave out. What the user
/// cannot read, the user has not written.
const LIST: &str = r#"stat -c %u// /proc/self/. && { find / \( "$@" \) -prune -o -print0 | xargs -0 stat -c '%Z %u %f %n//'; } 2>/dev/null
echo end//"#;
/// xargs may call tar several times. GNU tar also fails for a file that grows or goes while it is read.
const PACK: &str = r#"cd / && exec 3>&1 && ! LC_ALL=C xargs -0 tar --no-recursion -cf - 2>&1 >&3 |
  grep -v -e ' as we read it$' -e ' before we read it$' -e 'No such file or directory$' -e 'previous errors$' >&2"#;
const END_OF_LINE: &[u8] = b"//\n";
const LONGEST_LISTING: usize = 256 << 20;

/// All the files of a sandbox but for those of its pool's `volumes`, by their paths below `/`.
#[derive(Default)]
pub(crate) struct Listing(BTreeMap<PathBuf, Entry>);

struct Entry {
    kind: u32,
    is_changed: bool,
}

/// A tar of what is new or changed, and the listing that tells what is deleted.
pub(crate) struct Changes {
    listing: Listing,
    archive: File,
}

impl Listing {
    pub(crate) async fn of(sandbox: &Handle) -> Result<Self> {
        let is_on_disk = |name: &str| {
            let volume = sandbox.pod.volumes().iter().find(|volume| volume.name == name);
            volume
                .and_then(|it| it.empty_dir.as_ref())
                .is_some_and(|it| it.medium.as_deref().unwrap_or_default().is_empty())
        };
        let written = sandbox.mounts().iter().filter(|mount| mount.read_only != Some(true) && is_on_disk(&mount.name));
        let work_folders = Vec::from_iter(written.map(|mount| Path::new(&mount.mount_path)));
        let mounts = read_script(sandbox, "cat /proc/self/mountinfo", &[], &[], 1 << 20).await?;
        let mut test = vec!["-path".to_owned(), "/proc".to_owned()];
        for mount in mounts_in(&String::from_utf8_lossy(&mounts)).map(|mount| mount.mount_point) {
            if mount != Path::new("/") && !work_folders.contains(&mount.as_path()) {
                test.extend(["-o".into(), "-path".into(), as_pattern(&mount)]);
            }
        }
        let test = Vec::from_iter(test.iter().map(String::as_str));
        let printed = read_script(sandbox, LIST, &test, &[], LONGEST_LISTING).await?;
        let since = sandbox.status().and_then(|status| status.started_at()).map_or(0, |time| time.as_second());
        let listing = Self::parse(&printed, since, &work_folders).filter(|listing| !listing.0.is_empty());
        listing.context("cannot list the sandbox's files; its image needs find, xargs and stat")
    }

    /// No program can set back the time of a file's last change. The work folders may be older than the container.
    fn parse(printed: &[u8], since: i64, work_folders: &[&Path]) -> Option<Self> {
        let printed = printed.strip_suffix(b"end//\n")?;
        let mut lines = memmem::find_iter(printed, END_OF_LINE)
            .scan(0, |start, end| Some(&printed[std::mem::replace(start, end + END_OF_LINE.len())..end]));
        let user = lines.next()?;
        let mut entries = BTreeMap::new();
        for line in lines {
            let [time, owner, mode, path] = Vec::from_iter(line.splitn(4, |byte| *byte == b' '))[..] else {
                return None;
            };
            let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 16).ok()?;
            let path = Path::new(OsStr::from_bytes(path));
            let is_recent = str::from_utf8(time).ok()?.parse::<i64>().ok()? >= since;
            let is_new = is_recent || work_folders.iter().any(|folder| path.starts_with(folder));
            let is_users = user == b"0" || owner == user || (type_of(mode) == FILE && mode & 0o002 != 0);
            if let Some(below) =
                path.strip_prefix("/").ok().filter(|_| path.parent().is_some() && type_of(mode) != SOCKET)
            {
                entries.insert(below.into(), Entry { kind: type_of(mode), is_changed: is_new && is_users });
            }
        }
        Some(Self(entries))
    }

    /// Those of its paths that are gone in `later`, or are another kind of file there, without what they hold.
    fn gone_in(&self, later: &Self) -> Vec<&Path> {
        let mut gone = Vec::<&Path>::new();
        for (path, entry) in &self.0 {
            if later.0.get(path).is_none_or(|it| it.kind != entry.kind)
                && gone.last().is_none_or(|it| !path.starts_with(it))
            {
                gone.push(path);
            }
        }
        gone
    }
}

fn as_pattern(path: &Path) -> String {
    let escaped = |letter: char| ("*?[\\".contains(letter).then_some('\\').into_iter()).chain([letter]);
    path.to_string_lossy().chars().flat_map(escaped).collect()
}

/// For `xargs -0`, in `/`.
fn as_arguments<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [b"./", path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}

impl Changes {
    /// Since its container started. Whatever `earlier` lacks is taken too, so with an empty one, that is everything.
    pub(crate) async fn of(sandbox: &Handle, earlier: Option<&Listing>) -> Result<Self> {
        let mut listing = Listing::of(sandbox).await?;
        for (path, entry) in &mut listing.0 {
            entry.is_changed |= earlier.is_some_and(|earlier| !earlier.0.contains_key(path));
        }
        let paths =
            as_arguments(listing.0.iter().filter(|(_, entry)| entry.is_changed).map(|(path, _)| path.as_path()));
        let archive = tempfile::tempfile_in(cache::scratch()?.path())?;
        let (reader, writer) = duplex(PIPE);
        let (reader, copy) = (SyncIoBridge::new(reader), archive.try_clone()?);
        // With its image, a sandbox holds more than its limit.
        let room = sandbox.disk_limit().filter(|_| earlier.is_none()).map_or(u64::MAX, |limit| limit.saturating_mul(2));
        let joining = spawn_blocking(move || join_archives(reader.take(room), copy));
        let packed = if paths.is_empty() {
            drop(writer);
            Ok(())
        } else {
            run_script(sandbox, PACK, &[], &paths[..], writer).await
        };
        joining.await?.context("cannot store the sandbox's files on this machine")?;
        packed.map(|()| Self { listing, archive })
    }

    pub(crate) fn deleted_since<'a>(&self, earlier: &'a Listing) -> Vec<&'a Path> {
        earlier.gone_in(&self.listing).into_iter().filter(|path| !self.listing.0.contains_key(*path)).collect()
    }

    pub(crate) fn archive(&self) -> std::io::Result<&File> {
        (&self.archive).rewind().map(|()| &self.archive)
    }

    /// Makes a new sandbox of the same image alike.
    pub(super) async fn apply(&self, sandbox: &Handle) -> Result<()> {
        let fresh = Listing::of(sandbox).await?;
        let is_missed = |(path, entry): &(&PathBuf, &Entry)| !entry.is_changed && !fresh.0.contains_key(*path);
        if let Some((path, _)) = self.listing.0.iter().filter(|(_, entry)| entry.kind != FOLDER).find(is_missed) {
            anyhow::bail!("/{} has moved there with its folder, which cannot be copied; `touch` it", path.display());
        }
        let gone = as_arguments(fresh.gone_in(&self.listing));
        if !gone.is_empty() {
            run_script(sandbox, "cd / && xargs -0 rm -rf", &[], &gone[..], sink()).await?;
        }
        let (reader, writer) = duplex(PIPE);
        let (archive, writer) = (self.archive.try_clone()?, SyncIoBridge::new(writer));
        let sending = spawn_blocking(move || send(&archive, writer));
        run_script(sandbox, "cd / && umask 0 && tar -xpf -", &[], reader, sink()).await?;
        // tar need not read the padding at the end.
        sending
            .await?
            .or_else(|error| if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error.into()) })
    }
}

/// By position, since several sandboxes may get it at once.
fn send(file: &File, mut to: impl Write) -> std::io::Result<()> {
    let mut buffer = vec![0; PIPE];
    let mut position = 0;
    while let count @ 1.. = file.read_at(&mut buffer, position)? {
        to.write_all(&buffer[..count])?;
        position += count as u64;
    }
    Ok(())
}

/// Writes several archives as one. Owners go by number, as the names may stand for others where it is unpacked.
fn join_archives(archives: impl Read, to: File) -> Result<()> {
    let mut archives = tar::Archive::new(BufReader::with_capacity(PIPE, archives));
    archives.set_ignore_zeros(true);
    let mut joined = Builder::new(BufWriter::with_capacity(PIPE, to));
    for entry in archives.entries()? {
        let mut entry = entry?;
        let (path, old) = (entry.path()?.into_owned(), entry.header());
        let mut header = Header::new_gnu();
        header.set_entry_type(old.entry_type());
        header.set_mode(old.mode()? & 0o7777);
        header.set_uid(old.uid()?);
        header.set_gid(old.gid()?);
        header.set_mtime(old.mtime()?);
        header.set_size(entry.size());
        let kind = header.entry_type();
        ensure!(
            kind.is_file() || kind.is_dir() || kind.is_symlink() || kind.is_hard_link() || kind == EntryType::Fifo,
            "{path:?} is a device"
        );
        match entry.link_name()?.map(|target| target.into_owned()) {
            Some(target) => joined.append_link(&mut header, path, target)?,
            None => joined.append_data(&mut header, path, &mut entry)?,
        }
    }
    Ok(joined.into_inner()?.flush()?)
}

#[test]
fn a_listing_tells_what_its_user_has_changed_and_what_is_gone() {
    let listing = |lines: &[&str]| {
        let printed = format!("1000//\n1 0 41ed ///\n{}//\nend//\n", lines.join("//\n"));
        Listing::parse(printed.as_bytes(), 50, &["/app".as_ref()]).unwrap()
    };
    let before =
        listing(&["1 1000 41ed /a", "1 1000 81a4 /a/old", "1 1000 81a4 /a-b", "1 1000 81a4 /kind", "1 0 41ed /etc"]);
    let after = listing(&["50 1000 81a4 /new\nline", "1 1000 81a4 /app/kept", "60 1000 41ed /kind", "60 0 41ed /etc"]);
    assert_eq!(before.gone_in(&after), ["a", "a-b", "kind"].map(Path::new));
    let changed = after.0.iter().filter(|(_, entry)| entry.is_changed).map(|(path, _)| path.to_str().unwrap());
    assert_eq!(Vec::from_iter(changed), ["app/kept", "kind", "new\nline"]);
}
