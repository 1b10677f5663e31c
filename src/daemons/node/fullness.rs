//! Counts one pod's files, and holds it to its disk limit. `docs/controller.md` gives the steps.

use std::{
    fs,
    fs::File,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::unistd::Pid;

use super::{containers, containers::Container, disk_use, pods::Limited, preallocation, writers, writers::CpuTimes};
use crate::daemons::runtime::disk::{FULL, REQUEST};

/// By the limit over this, a pod may still grow once its processes are limited.
const TOLERANCE: u64 = 8;
/// So that a command which freed the space as it failed is still told why it did.
const MARK_LASTS: Duration = Duration::from_secs(60);

pub(super) struct Fullness {
    pub(super) pod: Limited,
    /// At the last count.
    pub(super) used: u64,
    /// While it is past its limit: the use above which its busy processes are killed.
    tolerated: Option<u64>,
    /// When it was last seen past its limit, until its mark is removed.
    last_full: Option<Instant>,
    /// Its `/dev/shm`, which holds the mark and the requests for a count.
    shared_memory: Option<PathBuf>,
    cpu_times: CpuTimes,
}

impl Fullness {
    pub(super) fn new(pod: Limited) -> Self {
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
        new.last_full = new.has_mark().then(Instant::now);
        new
    }

    pub(super) fn was_full_lately(&self) -> bool {
        self.last_full.is_some()
    }

    /// Without the init containers, which write again after a restart of the node and must end for the others to start.
    fn containers(&self) -> impl Iterator<Item = Container> {
        containers::of_pod(&self.pod.uid).into_iter().filter(|it| self.pod.containers.contains(&it.name))
    }

    fn processes(&self) -> Vec<Pid> {
        self.containers().flat_map(|container| container.processes()).collect()
    }

    fn find_shared_memory(&self) -> Option<PathBuf> {
        self.containers().find_map(|container| container.shared_memory)
    }

    fn has_mark(&self) -> bool {
        self.shared_memory.as_ref().is_some_and(|folder| folder.join(FULL).symlink_metadata().is_ok())
    }

    /// A pod that starts again has a new `/dev/shm`.
    pub(super) fn keep_mark(&mut self) {
        if !self.has_mark() {
            self.shared_memory = self.find_shared_memory();
            // Without the mark, a new command is limited at the next count.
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
        self.used = disk_use::of_pod(&self.pod.uid)?.bytes;
        if self.used > self.pod.bytes {
            return self.stop_writers(self.used > before);
        }
        self.tolerated = None;
        let Some(last_full) = self.last_full else { return Ok(()) };
        // The second round is for a child that was started during the first.
        writers::free(&self.processes())?;
        writers::free(&self.processes())?;
        if is_requested || last_full.elapsed() > MARK_LASTS {
            self.last_full = None;
            let _ = self.shared_memory.take().map(|folder| fs::remove_file(folder.join(FULL)));
        }
        Ok(())
    }

    fn stop_writers(&mut self, has_grown: bool) -> Result<()> {
        self.last_full = Some(Instant::now());
        self.keep_mark();
        let processes = self.processes();
        let limited = writers::limit(&processes);
        let earlier = std::mem::replace(&mut self.cpu_times, CpuTimes::of(&processes));
        if !has_grown {
            return limited;
        }
        if self.tolerated.is_some_and(|tolerated| self.used > tolerated) {
            self.cpu_times.kill_busy_since(&earlier);
        }
        // They wrote on during the count, and may have started others.
        let limited = limited.and_then(|()| writers::limit(&self.processes()));
        let mut now = disk_use::of_pod(&self.pod.uid)?;
        if limited.is_ok() && now.bytes > self.pod.bytes.saturating_mul(2) {
            // A file may have gone, or its file system may have no holes.
            now.large_files.iter().for_each(|file| drop(preallocation::release(file)));
            now = disk_use::of_pod(&self.pod.uid)?;
        }
        self.used = now.bytes;
        self.tolerated.get_or_insert(self.used.max(self.pod.bytes) + self.pod.bytes / TOLERANCE);
        limited
    }
}
