//! Copies a file or a folder into a sandbox. The target changes only in the last step, once all has arrived.

use std::{
    collections::HashMap,
    io::{BufWriter, ErrorKind},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use memchr::memmem;
use tokio::{
    io::{AsyncRead, AsyncWrite, duplex, empty, sink},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::{io::SyncIoBridge, sync::CancellationToken};

use super::{
    pack,
    pack::{Entry, FILE, FOLDER, LINK, TYPE},
    transfer::{BLOCK, Cancelled, PIPE, SharedRecord, anchored, last_part},
};
use crate::{
    k8s::names::random_suffix,
    sandbox::runner::{Runner, read_script, run_script},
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
const FACTS: usize = 64;

/// With a `record`, it learns what was sent. A cancelled copy fails as `Cancelled`, unless it is in its last step.
pub(crate) async fn upload(
    runner: &impl Runner,
    local: &Path,
    remote: &str,
    record: Option<SharedRecord>,
    cancel: &CancellationToken,
) -> Result<()> {
    let source = local.to_owned();
    let entries =
        cancel.run_until_cancelled(spawn_blocking(move || pack::list(&source))).await.ok_or(Cancelled)???;
    let upload = Upload::new(runner, last_part(&local.to_string_lossy()), remote);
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
    moved.with_context(|| format!("{remote} in the sandbox may have only a part of the copy; copy again"))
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
            pack::pack(&entries, &plan, record.as_deref_mut(), writer)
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
        let most_bytes = names.len() + FACTS * (entries.len() + 1);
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
        Some((name.into(), Self { mode, is_plain: mode & TYPE == FILE && links == b"1" && owner == own }))
    }
}

/// Makes sure that what is replaced stays what it is. Also returns the plan, whose calls `upload.sh` defines.
fn fit(mut entries: Vec<Entry>, existing: &HashMap<Vec<u8>, Existing>) -> Result<(Vec<Entry>, Vec<u8>)> {
    let mut plan = Vec::new();
    for entry in &mut entries {
        let name = listed_name(entry);
        let Some(old) = existing.get(&name) else { continue };
        match (entry.kind, old.mode & TYPE) {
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
