//! Holds a job to its limits on time, CPU time and disk. The node keeps the clock, so a slow connection costs a job nothing.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::slot::Slot;
use crate::daemons::node::{
    cgroups::groups,
    linux::disk::{guard::FreeSpace, usage},
    requests::{AS_GOOD_AS_FULL, ExceededLimit, TimeLimits, Usage},
};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// What others delete in the same moment hides what a job writes.
const COUNT_AT_LEAST_EVERY: Duration = Duration::from_secs(10);
const STARTS_WITHIN: Duration = Duration::from_secs(60);

pub(super) struct Watcher<'a> {
    slot: &'a Slot,
    limits: Option<TimeLimits>,
    last_count: Cell<(Instant, FreeSpace)>,
}

impl<'a> Watcher<'a> {
    pub(super) fn new(slot: &'a Slot, limits: Option<TimeLimits>) -> Self {
        Self { slot, limits, last_count: Cell::new((Instant::now(), FreeSpace::now())) }
    }

    pub(super) async fn until_exceeded(&self, started: &CancellationToken) -> (ExceededLimit, Usage) {
        let Some(TimeLimits { wall, cpu }) = self.limits else { return std::future::pending().await };
        // If it never does, its time runs all the same.
        let _ = timeout(STARTS_WITHIN, started.cancelled()).await;
        let began = Instant::now();
        let cpu_time = || groups::version().cpu_time(self.slot.cgroup());
        let of_runtime = cpu_time().unwrap_or_default();
        loop {
            sleep(wall.map_or(LOOK_EVERY, |limit| limit.saturating_sub(began.elapsed()).min(LOOK_EVERY))).await;
            let used = cpu_time().map(|total| total.saturating_sub(of_runtime));
            let exceeded = if wall.is_some_and(|limit| began.elapsed() >= limit) {
                ExceededLimit::Time
            } else if used.zip(cpu).is_some_and(|(used, limit)| used > limit) {
                ExceededLimit::CpuTime
            } else if self.is_count_due() && self.part_of_disk() > 1.0 {
                ExceededLimit::Disk
            } else {
                continue;
            };
            return (exceeded, Usage { cpu: used, peak_memory: groups::version().peak_memory(self.slot.cgroup()) });
        }
    }

    /// So that the verdict does not depend on when the files were last counted.
    pub(super) fn exceeded_at_end(&self, has_failed: bool) -> Option<ExceededLimit> {
        let most = if has_failed { AS_GOOD_AS_FULL } else { 1.0 };
        let is_full = self.limits.is_some() && (has_failed || self.is_count_due()) && self.part_of_disk() > most;
        is_full.then_some(ExceededLimit::Disk)
    }

    fn is_count_due(&self) -> bool {
        let (time, space) = self.last_count.get();
        let has_changed = |limit| FreeSpace::now().change_since(space) > limit / 16;
        time.elapsed() > COUNT_AT_LEAST_EVERY || self.slot.disk_limit().is_some_and(has_changed)
    }

    fn part_of_disk(&self) -> f64 {
        self.last_count.set((Instant::now(), FreeSpace::now()));
        let Some(limit) = self.slot.disk_limit() else { return 0.0 };
        let used = usage::count(vec![self.slot.files()], &[self.slot.container()]);
        used.map_or(0.0, |used| used.bytes as f64 / limit as f64)
    }
}
