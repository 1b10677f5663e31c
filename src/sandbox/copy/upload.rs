//! Copies a file or a folder into a sandbox. The target changes only in the last step, once all has arrived.

use std::{
    collections::HashMap,
    fs::File,
    io,
    io::{BufWriter, ErrorKind, Read, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use memchr::memmem;
use tar::{Builder, Header};
use tokio::{
    io::{AsyncRead, AsyncWrite, duplex, empty, sink},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::{io::SyncIoBridge, sync::CancellationToken};

use super::{
    transfer::{BLOCK, Cancelled, Content, PIPE, Record, SharedRecord, anchored, last_part},
    unpack::MAX_NOTES,
};
use crate::{
    k8s::names::random_suffix,
    sandbox::{
        file_type::{FILE, FOLDER, LINK, type_of},
        runner::{Runner, expand_home, read_script, run_script},
    },
    sys::digest::Hashing,
};

const SCRIPT: &str = include_str!("upload.sh");
pub(crate) const COUNT_DISK: &str = "du -skx /app /tmp 2>/dev/null; true";
/// A smaller copy is not worth a count of the sandbox's files.
const LARGE: u64 = 1 << 20;
/// How long the last step is waited for, once the copy is cancelled.
const GRACE: Duration = Duration::from_secs(30);
const DISCARD_WITHIN: Duration = Duration::from_secs(10);
const END_OF_LINE: &[u8] = b"//\n";
/// What `stat` prints beside a name is shorter.
const STAT_BYTES: usize = 64;

/// Returns a note for each entry that it left out. With a `record`, it learns what was sent. A cancelled copy fails as `Cancelled`, unless it is in its last step.
pub(crate) async fn upload(
    runner: &impl Runner,
    local: &Path,
    remote: &str,
    record: Option<SharedRecord>,
    cancel: &CancellationToken,
) -> Result<Vec<String>> {
    let source = local.to_owned();
    let entries = cancel.run_until_cancelled(spawn_blocking(move || list(&source))).await.ok_or(Cancelled)???;
    let (entries, special): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|it| [FOLDER, FILE, LINK].contains(&it.kind));
    let note = |entry: &Entry| format!("left out {:?}, which is a socket, a pipe or a device", local.join(&entry.name));
    let notes = special.iter().take(MAX_NOTES).map(note).collect();
    let target = cancel.run_until_cancelled(expand_home(runner, remote)).await.ok_or(Cancelled)??;
    let upload = Upload::new(runner, last_part(&local.to_string_lossy()), &target);
    let staged = cancel.run_until_cancelled(upload.stage(entries, record)).await;
    if let Err(error) = staged.unwrap_or_else(|| Err(Cancelled.into())) {
        // If this fails too, a hidden folder is left.
        let _ = timeout(DISCARD_WITHIN, upload.step("discard", empty(), sink())).await;
        return Err(error.context(format!("cannot write {remote} in the sandbox")));
    }
    let grace_period = async {
        cancel.cancelled().await;
        sleep(GRACE).await;
    };
    let moved = tokio::select! {
        moved = upload.step("move", empty(), sink()) => moved,
        () = grace_period => Err(anyhow!("the sandbox does not answer")),
    };
    moved.with_context(|| format!("{remote} in the sandbox may have only a part of the copy; copy again"))?;
    Ok(notes)
}

struct Upload<'a, R> {
    runner: &'a R,
    /// Those of `upload.sh`, from the second on.
    arguments: [String; 3],
}

impl<'a, R: Runner> Upload<'a, R> {
    fn new(runner: &'a R, sources_name: &str, remote: &str) -> Self {
        let named = anchored(remote);
        let inside = PathBuf::from_iter(Path::new(&named).join(sources_name).components()).display().to_string();
        let is_folder = named.ends_with('/') || named.ends_with("/.");
        let target = if is_folder { inside.clone() } else { named };
        let arguments = [target, inside, format!(".k3d-gpu-{}", random_suffix(8))];
        Self { runner, arguments }
    }

    async fn step(&self, step: &str, stdin: impl AsyncRead + Unpin, stdout: impl AsyncWrite + Unpin) -> Result<()> {
        let [target, inside, stage] = &self.arguments;
        run_script(self.runner, SCRIPT, &[step, target, inside, stage], stdin, stdout).await
    }

    async fn stage(&self, entries: Vec<Entry>, record: Option<SharedRecord>) -> Result<()> {
        self.check_room(&entries).await?;
        let existing = self.look(&entries).await?;
        let (entries, plan) = fit(entries, &existing)?;
        let (reader, writer) = duplex(PIPE);
        let writer = BufWriter::with_capacity(PIPE, SyncIoBridge::new(writer));
        let packing = spawn_blocking(move || {
            let mut record = record.as_ref().map(|record| record.blocking_lock());
            pack(&entries, &plan, record.as_deref_mut(), writer)
        });
        let sent = self.step("receive", reader, sink()).await;
        match packing.await? {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => bail!("cannot read {error}"),
            _ => sent,
        }
    }

    /// Most clusters end a sandbox that passes its limit, with all its files.
    async fn check_room(&self, entries: &[Entry]) -> Result<()> {
        let needed: u64 = entries.iter().map(|entry| entry.size.next_multiple_of(BLOCK)).sum();
        let Some(limit) = self.runner.sandbox().room_for_files().filter(|_| needed >= LARGE) else { return Ok(()) };
        let counts = read_script(self.runner, COUNT_DISK, &[], &[], 256).await?;
        let free = limit.saturating_sub(counted_bytes(&String::from_utf8_lossy(&counts)));
        ensure!(
            needed <= free,
            "the copy takes {} MiB, and {} MiB of its disk limit of {} MiB are free; delete files there, those that the \
             copy would replace too, or raise its pool's `disk`",
            needed.div_ceil(1 << 20),
            free >> 20,
            limit >> 20
        );
        Ok(())
    }

    /// What the target has under the names of these entries, by `listed_name`.
    async fn look(&self, entries: &[Entry]) -> Result<HashMap<Vec<u8>, Existing>> {
        let names = Vec::from_iter(entries.iter().flat_map(|entry| listed_name(entry).into_iter().chain([0])));
        let [target, inside, stage] = &self.arguments;
        let most_bytes = names.len() + STAT_BYTES * (entries.len() + 1);
        let printed = &read_script(self.runner, SCRIPT, &["look", target, inside, stage], &names, most_bytes).await?;
        let mut lines = memmem::find_iter(printed, END_OF_LINE).scan(0, |start, end| {
            let line = &printed[*start..end];
            *start = end + END_OF_LINE.len();
            Some(line)
        });
        let own = lines.next().unwrap_or_default();
        lines.map(|line| Existing::parse(line, own)).collect::<Option<_>>().context("its `stat` gave no list")
    }
}

/// The sum of what `COUNT_DISK` printed.
pub(crate) fn counted_bytes(counts: &str) -> u64 {
    let kibibytes = counts.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok());
    kibibytes.fold(0, u64::saturating_add).saturating_mul(1024)
}

/// `.` for the source itself, and else `./NAME`.
fn listed_name(entry: &Entry) -> Vec<u8> {
    match entry.name.as_os_str().as_bytes() {
        [] => b".".into(),
        name => [b"./", name].concat(),
    }
}

struct Existing {
    mode: u32,
    /// A new file in its place would be the same in all but content: it has one name, and the owner of a new one.
    is_plain: bool,
}

impl Existing {
    fn parse(line: &[u8], own: &[u8]) -> Option<(Vec<u8>, Self)> {
        let [mode, links, owner, name] = Vec::from_iter(line.splitn(4, |byte| *byte == b' '))[..] else { return None };
        let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 16).ok()?;
        Some((name.into(), Self { mode, is_plain: type_of(mode) == FILE && links == b"1" && owner == own }))
    }
}

/// Makes sure that what is replaced stays what it is. Also returns the plan, whose calls `upload.sh` defines.
fn fit(mut entries: Vec<Entry>, existing: &HashMap<Vec<u8>, Existing>) -> Result<(Vec<Entry>, Vec<u8>)> {
    let mut plan = Vec::new();
    for entry in &mut entries {
        let name = listed_name(entry);
        let Some(old) = existing.get(&name) else { continue };
        match (entry.kind, type_of(old.mode)) {
            (FOLDER, FOLDER) => plan.extend(call("folder", &name[1..])),
            (FILE, FILE) if old.is_plain => {
                let becomes_a_program = entry.mode & !old.mode & 0o100 != 0;
                entry.mode = old.mode & 0o777 | if becomes_a_program { (old.mode & 0o444) >> 2 } else { 0 };
            }
            (FILE, old) if old != FOLDER => plan.extend(call("overwrite", &name[1..])),
            (new, old) if new == old => {}
            (_, old) => {
                let what = match old {
                    FOLDER => "a folder",
                    LINK => "a link",
                    _ => "a file",
                };
                bail!("it has {what} where {} is to go; move that, and copy again", entry.path.display())
            }
        }
    }
    Ok((entries, plan))
}

fn call(function: &str, argument: &[u8]) -> Vec<u8> {
    let quoted = Vec::from_iter(argument.split(|byte| *byte == b'\'')).join(&br"'\''"[..]);
    [function.as_bytes(), b" '", &quoted, b"'\n"].concat()
}

struct Entry {
    path: PathBuf,
    /// Below the source, and empty for the source itself.
    name: PathBuf,
    kind: u32,
    /// The permissions that it is to have in the sandbox.
    mode: u32,
    size: u64,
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
fn list(local: &Path) -> Result<Vec<Entry>> {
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
        entries.push(Entry { path, name, kind: type_of(metadata.mode()), mode, size: metadata.len() });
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
fn pack(entries: &[Entry], plan: &[u8], mut record: Option<&mut Record>, to: impl Write) -> io::Result<()> {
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
