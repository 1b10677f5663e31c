//! Decides when each pod's files are counted, and ends a pod that nothing else holds. kubelet would look only once a minute,
//! never see a file that has no name, and delete the pod's files. Counting is costly, so it waits until the disk has changed.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::{signal::Signal, statvfs::statvfs};
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    enforce::{Enforcer, signal_all},
    usage::SMALLEST_FILE,
};
use crate::{
    apply::stop_pod,
    daemons::node::{
        layout::INSIDE,
        linux::{
            pods,
            pods::{Container, LimitedPod},
        },
    },
    k8s::Connection,
    sys::progress::say,
};

/// In bytes a second; no disk is filled faster.
const FASTEST_WRITER: f64 = 8e9;
/// A count is due when the disk has changed by as much as the pod is from its limit, but between the limit over these.
const MOST_COUNTS: u64 = 16;
const FEWEST_COUNTS: u64 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// What others delete in the same moment hides what a pod writes.
const COUNT_AT_LEAST_EVERY: Duration = Duration::from_secs(60);
const LOOK_FOR_REQUESTS_EVERY: Duration = Duration::from_millis(25);
/// A pod is ended at twice its limit and this, which is more than it can write before its first count.
const LAST_MARGIN: u64 = 2 << 30;

#[derive(Clone, Copy, Default)]
pub(crate) struct FreeSpace {
    free_bytes: u64,
    free_inodes: u64,
}

impl FreeSpace {
    #[allow(clippy::useless_conversion, reason = "the types differ among systems")]
    pub(crate) fn now() -> Self {
        statvfs(INSIDE).map_or(Self::default(), |disk| Self {
            free_bytes: u64::from(disk.blocks_free()) * u64::from(disk.fragment_size()),
            free_inodes: disk.files_free().into(),
        })
    }

    pub(crate) fn change_since(self, earlier: Self) -> u64 {
        let of_inodes = self.free_inodes.abs_diff(earlier.free_inodes).saturating_mul(SMALLEST_FILE);
        self.free_bytes.abs_diff(earlier.free_bytes).max(of_inodes)
    }
}

/// Each pod has a task of its own, so that one with many files delays no other's count.
pub(crate) async fn run(cluster: &Connection, mut pods: watch::Receiver<HashMap<String, LimitedPod>>) {
    // The sum of all the disk's changes, in bytes.
    let changes = watch::Sender::new(0_u64);
    let mut guards = HashMap::new();
    let mut disk = FreeSpace::now();
    let mut pause = None;
    loop {
        if timeout(pause.unwrap_or(Duration::MAX), pods.changed()).await.is_ok() {
            let limited = pods.borrow_and_update();
            guards.retain(|uid, _| limited.contains_key(uid));
            for (uid, pod) in limited.iter() {
                let start =
                    || AbortOnDropHandle::new(tokio::spawn(guard(cluster.clone(), pod.clone(), changes.subscribe())));
                guards.entry(uid.clone()).or_insert_with(start);
            }
            let smallest_step = limited.values().map(|pod| pod.bytes / FEWEST_COUNTS).min();
            let time_to_write = smallest_step.map(|step| Duration::from_secs_f64(step as f64 / FASTEST_WRITER));
            pause = time_to_write.map(|time| time.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
        let earlier = std::mem::replace(&mut disk, FreeSpace::now());
        let change = disk.change_since(earlier);
        if change > 0 {
            changes.send_modify(|sum| *sum = sum.wrapping_add(change));
        }
    }
}

async fn guard(cluster: Connection, pod: LimitedPod, mut changes: watch::Receiver<u64>) {
    let mut enforcer = Enforcer::new(pod.clone());
    loop {
        let counted_at = *changes.borrow();
        let checking = spawn_blocking(move || (enforcer.check(), enforcer));
        let Ok((mut outcome, checked)) = checking.await else { return };
        enforcer = checked;
        if enforcer.used > pod.bytes.saturating_mul(2).saturating_add(LAST_MARGIN) {
            outcome = end(&cluster, &pod).await;
        }
        if let Err(error) = outcome {
            say(format!("cannot hold {} to its disk limit: {error:#}", pod.id));
        }
        let step = enforcer.used.abs_diff(pod.bytes).clamp(pod.bytes / MOST_COUNTS, pod.bytes / FEWEST_COUNTS);
        tokio::select! {
            _ = changes.wait_for(|sum| sum.wrapping_sub(counted_at) > step) => {}
            () = time_or_request(&mut enforcer) => {}
        }
    }
}

async fn time_or_request(enforcer: &mut Enforcer) {
    if !enforcer.was_full_lately() {
        return sleep(COUNT_AT_LEAST_EVERY).await;
    }
    let began = Instant::now();
    loop {
        sleep(LOOK_FOR_REQUESTS_EVERY).await;
        enforcer.keep_marker();
        if began.elapsed() > COUNT_AT_LEAST_EVERY || !enforcer.requests().is_empty() {
            return;
        }
    }
}

async fn end(cluster: &Connection, pod: &LimitedPod) -> Result<()> {
    let processes = || Vec::from_iter(pods::containers_of(&pod.uid).iter().flat_map(Container::processes));
    // Stopped first, so that the reason is on record when their callers see them end.
    signal_all(&processes(), Signal::SIGSTOP);
    let why = format!("it wrote on far past its disk limit of {}", pod.limit);
    let recorded = stop_pod(&cluster.within(Duration::from_secs(2)), &pod.id, &pod.uid, &why).await;
    signal_all(&processes(), Signal::SIGKILL);
    say(format!("ended {}: {why}", pod.id));
    recorded
}
