//! Ends a sandbox that passes its disk limit. kubelet does too, but looks only once a minute, and never sees a file that
//! has no name. Counting is costly, so it is done only when the disk has filled by a part of the smallest limit.

use std::time::Duration;

use anyhow::Result;
use nix::sys::{
    signal::{Signal, kill},
    statvfs::statvfs,
};

use super::{
    disk_use,
    layout::INSIDE,
    sandbox_pods::{Limited, SandboxPods},
};
use crate::{apply::own_node::stop_pod, k8s::connection::Connection, process::progress::say};

/// In bytes a second; no disk is filled faster.
const FASTEST_WRITER: f64 = 8e9;
/// A count is due when the disk has filled by the smallest limit over this.
const COUNTS_IN_A_LIMIT: u64 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) async fn run(cluster: &Connection, pods: &SandboxPods) {
    let mut last_free = free_bytes();
    let mut filled = 0;
    loop {
        let Some(smallest) = pods.smallest_limit() else {
            pods.changed.notified().await;
            continue;
        };
        let step = smallest / COUNTS_IN_A_LIMIT;
        let pause = Duration::from_secs_f64(step as f64 / FASTEST_WRITER).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(pause).await;
        let free = free_bytes();
        // What others delete must not make up for it.
        filled += last_free.saturating_sub(free);
        last_free = free;
        if filled >= step {
            filled = 0;
            futures::future::join_all(pods.limited().iter().map(|pod| check(cluster, pod))).await;
        }
    }
}

fn free_bytes() -> u64 {
    #[allow(clippy::useless_conversion, reason = "the types differ among systems")]
    statvfs(INSIDE).map_or(0, |disk| u64::from(disk.blocks_free()) * u64::from(disk.fragment_size()))
}

async fn check(cluster: &Connection, pod: &Limited) {
    if let Err(error) = end_if_over(cluster, pod).await {
        say(format!("cannot hold {} to its disk limit: {error:#}", pod.id));
    }
}

async fn end_if_over(cluster: &Connection, pod: &Limited) -> Result<()> {
    let counted = pod.clone();
    if tokio::task::spawn_blocking(move || disk_use::of(&counted)).await?? <= pod.bytes {
        return Ok(());
    }
    // Stopped first, so that the reason is on record when their callers see them end.
    signal_all(pod, Signal::SIGSTOP);
    let why = format!("it passed its disk limit of {}", pod.limit);
    let recorded = stop_pod(&cluster.within(Duration::from_secs(2)), &pod.id, &pod.uid, &why).await;
    signal_all(pod, Signal::SIGKILL);
    say(format!("ended {}: {why}", pod.id));
    recorded
}

fn signal_all(pod: &Limited, signal: Signal) {
    for process in disk_use::processes(pod) {
        // It can only fail because the process has ended.
        let _ = kill(process, signal);
    }
}
