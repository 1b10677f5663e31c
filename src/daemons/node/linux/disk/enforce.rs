//! Holds one pod to its disk limit: counts its files, and limits or kills the processes that write.
//! `docs/reference/limits.md` gives the steps.

use std::{
    collections::HashMap,
    fs,
    fs::File,
    os::{
        fd::AsRawFd,
        unix::{fs::MetadataExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, FallocateFlags, OFlag, OpenHow, ResolveFlag, fallocate, openat2},
    sys::signal::{Signal, kill},
    unistd::{Pid, Whence, lseek},
};
use procfs_core::{
    FromRead,
    process::{Limit, LimitValue, Limits, Stat, Status},
};

use super::usage;
use crate::{
    daemons::{
        node::linux::{
            pods,
            pods::{Container, LimitedPod},
        },
        runtime::disk::{FULL, REQUEST},
    },
    sys::programs,
};

/// By the limit over this, a pod may still grow once its processes are limited.
const TOLERANCE: u64 = 8;
/// So that a command which freed the space as it failed is still told why it did.
const MARKER_LASTS: Duration = Duration::from_secs(60);
/// Enough for a here-document, a lock file or a command's variables, so that a shell can still clean up.
const LARGEST_FILE_WHEN_FULL: u64 = 64 << 10;
const PROCESSES_AT_ONCE: usize = 16;
/// More than a file system adds to a file of its own accord.
const SLACK: u64 = 1 << 20;

pub(super) struct Enforcer {
    pub(super) pod: LimitedPod,
    /// At the last count.
    pub(super) used: u64,
    /// While it is past its limit: the use above which its busy processes are killed.
    tolerated: Option<u64>,
    /// When it was last seen past its limit, until its marker is removed.
    last_full: Option<Instant>,
    /// Its `/dev/shm`, which holds the marker and the requests for a count.
    shared_memory: Option<PathBuf>,
    cpu_times: CpuTimes,
}

impl Enforcer {
    pub(super) fn new(pod: LimitedPod) -> Self {
        let mut new = Self {
            pod,
            used: 0,
            tolerated: None,
            last_full: None,
            shared_memory: None,
            cpu_times: CpuTimes::default(),
        };
        // An earlier agent may have left it limited.
        new.shared_memory = new.find_shared_memory();
        new.last_full = new.has_marker().then(Instant::now);
        new
    }

    pub(super) fn was_full_lately(&self) -> bool {
        self.last_full.is_some()
    }

    /// Without the init containers, which write again after a restart of the node and must end for the others to start.
    fn containers(&self) -> impl Iterator<Item = Container> {
        pods::containers_of(&self.pod.uid).into_iter().filter(|it| self.pod.containers.contains(&it.name))
    }

    fn processes(&self) -> Vec<Pid> {
        self.containers().flat_map(|container| container.processes()).collect()
    }

    fn find_shared_memory(&self) -> Option<PathBuf> {
        self.containers().find_map(|container| container.shared_memory)
    }

    fn has_marker(&self) -> bool {
        self.shared_memory.as_ref().is_some_and(|folder| folder.join(FULL).symlink_metadata().is_ok())
    }

    /// A pod that starts again has a new `/dev/shm`.
    pub(super) fn keep_marker(&mut self) {
        if !self.has_marker() {
            self.shared_memory = self.find_shared_memory();
            // Without the marker, a new command is limited at the next count.
            let _ = self.shared_memory.as_ref().map(|folder| File::create_new(folder.join(FULL)));
        }
    }

    pub(super) fn requests(&self) -> Vec<PathBuf> {
        let entries = self.shared_memory.iter().flat_map(fs::read_dir).flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(REQUEST));
        named.filter(|entry| entry.file_type().is_ok_and(|it| it.is_file())).map(|entry| entry.path()).collect()
    }

    /// Counts afresh, acts on it, and answers the commands that wait for that.
    pub(super) fn check(&mut self) -> Result<()> {
        let requests = self.requests();
        let outcome = self.count_and_act(!requests.is_empty());
        requests.iter().for_each(|request| drop(fs::remove_file(request)));
        outcome
    }

    fn count_and_act(&mut self, is_requested: bool) -> Result<()> {
        let before = self.used;
        self.used = usage::of_pod(&self.pod.uid)?.bytes;
        if self.used > self.pod.bytes {
            return self.stop_writers(self.used > before);
        }
        self.tolerated = None;
        let Some(last_full) = self.last_full else { return Ok(()) };
        // The second round is for a child that was started during the first.
        unlimit_file_size(&self.processes())?;
        unlimit_file_size(&self.processes())?;
        if is_requested || last_full.elapsed() > MARKER_LASTS {
            self.last_full = None;
            let _ = self.shared_memory.take().map(|folder| fs::remove_file(folder.join(FULL)));
        }
        Ok(())
    }

    fn stop_writers(&mut self, has_grown: bool) -> Result<()> {
        self.last_full = Some(Instant::now());
        self.keep_marker();
        let processes = self.processes();
        let limited = limit_file_size(&processes);
        let earlier = std::mem::replace(&mut self.cpu_times, CpuTimes::of(&processes));
        if !has_grown {
            return limited;
        }
        if self.tolerated.is_some_and(|tolerated| self.used > tolerated) {
            self.cpu_times.kill_busy_since(&earlier);
        }
        // They wrote on during the count, and may have started others.
        let limited = limited.and_then(|()| limit_file_size(&self.processes()));
        let mut now = usage::of_pod(&self.pod.uid)?;
        if limited.is_ok() && now.bytes > self.pod.bytes.saturating_mul(2) {
            // A file may have gone, or its file system may have no holes.
            now.large_files.iter().for_each(|file| drop(release_preallocated(file)));
            now = usage::of_pod(&self.pod.uid)?;
        }
        self.used = now.bytes;
        self.tolerated.get_or_insert(self.used.max(self.pod.bytes) + self.pod.bytes / TOLERANCE);
        limited
    }
}

/// A write past the first part of any file then fails, with SIGXFSZ or EFBIG.
fn limit_file_size(processes: &[Pid]) -> Result<()> {
    set_soft_limits(processes, |limit| match limit.soft_limit {
        LimitValue::Value(..=LARGEST_FILE_WHEN_FULL) => None,
        _ => Some(LARGEST_FILE_WHEN_FULL.to_string()),
    })
}

/// Undoes `limit_file_size`.
fn unlimit_file_size(processes: &[Pid]) -> Result<()> {
    set_soft_limits(processes, |limit| match (limit.soft_limit, limit.hard_limit) {
        (LimitValue::Value(LARGEST_FILE_WHEN_FULL), LimitValue::Value(bytes)) => Some(bytes.to_string()),
        (LimitValue::Value(LARGEST_FILE_WHEN_FULL), LimitValue::Unlimited) => Some("unlimited".into()),
        _ => None,
    })
}

/// Root may lack CAP_SYS_RESOURCE, as in a container. Then only a process's own user and group may change its limits.
fn set_soft_limits(processes: &[Pid], change: fn(Limit) -> Option<String>) -> Result<()> {
    for some in processes.chunks(PROCESSES_AT_ONCE) {
        let mut running = Vec::new();
        for pid in some {
            let limits = Limits::from_file(format!("/proc/{pid}/limits"));
            let Some(soft) = limits.ok().and_then(|limits| change(limits.max_file_size)) else { continue };
            let Ok(status) = Status::from_file(format!("/proc/{pid}/status")) else { continue };
            let mut prlimit = programs::command("prlimit")?;
            prlimit.args([format!("--pid={pid}"), format!("--fsize={soft}:")]).stderr(Stdio::null());
            running.push(prlimit.uid(status.ruid).gid(status.rgid).spawn()?);
        }
        // A process may have ended. One that could not be limited is killed if it writes on.
        running.iter_mut().try_for_each(|prlimit| prlimit.wait().map(drop))?;
    }
    Ok(())
}

/// The CPU time of each process and of the children that it has waited for, in ticks.
#[derive(Default)]
pub(super) struct CpuTimes(HashMap<Pid, u64>);

impl CpuTimes {
    pub(super) fn of(processes: &[Pid]) -> Self {
        let time_of = |pid: &Pid| {
            let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
            Some((*pid, (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime)))
        };
        Self(processes.iter().filter_map(time_of).collect())
    }

    /// The kernel does not say who made a file or reserved its space, but it was none of the idle.
    fn kill_busy_since(&self, earlier: &Self) {
        let busy = self.0.iter().filter(|(pid, time)| earlier.0.get(pid) != Some(time)).map(|(pid, _)| *pid);
        signal_all(&Vec::from_iter(busy.filter(|pid| !is_spared(*pid))), Signal::SIGKILL);
    }
}

/// The container's first process, the runtime, and the shell that reports a command's end.
fn is_spared(pid: Pid) -> bool {
    let ids = Status::from_file(format!("/proc/{pid}/status")).ok().and_then(|status| status.nspid);
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let has = |part: &str| memchr::memmem::find(&command_line, part.as_bytes()).is_some();
    ids.is_some_and(|ids| ids.last() == Some(&1)) || has("k3d-gpu\0runtime\0") || has("\0k3d-gpu-wrapper-")
}

pub(crate) fn signal_all(processes: &[Pid], signal: Signal) {
    for process in processes {
        // It can only fail because the process has ended.
        let _ = kill(*process, signal);
    }
}

/// Gives back the space that `fallocate` took for a file and nothing has written to. The file reads the same afterwards.
/// `path` is one of `DiskUsage::large_files`, and the pod's processes are limited: none writes where this punches a hole.
fn release_preallocated(path: &Path) -> Result<()> {
    // The pod may have put a link or a device there since it was listed.
    let is_unlinked = path.starts_with("/proc");
    let resolve = if is_unlinked { ResolveFlag::empty() } else { ResolveFlag::RESOLVE_NO_SYMLINKS };
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
    let found = File::from(openat2(AT_FDCWD, path, how)?);
    let before = found.metadata()?;
    if !before.is_file() || (is_unlinked && before.nlink() > 0) {
        return Ok(());
    }
    let file = File::options().write(true).open(format!("/proc/self/fd/{}", found.as_raw_fd()))?;
    let size = before.len().try_into()?;
    let mut offset = LARGEST_FILE_WHEN_FULL.try_into()?;
    while offset < size {
        // To `lseek`, space that was never written is a hole.
        let hole = lseek(&file, offset, Whence::SeekHole)?;
        offset = match lseek(&file, hole, Whence::SeekData) {
            Err(Errno::ENXIO) => size,
            data => data?,
        };
        if hole < offset {
            let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            fallocate(&file, punch, hole, offset - hole)?;
        }
    }
    // With `--keep-size` the space lies past the file's end.
    let after = file.metadata()?;
    if after.blocks() * 512 > after.len() + SLACK {
        file.set_len(after.len())?;
    }
    Ok(file.set_modified(before.modified()?)?)
}
