//! What a sandbox has used, as it shows after a command.

use std::{io::Cursor, str::Lines, time::Duration};

use anyhow::Result;
use tokio::io::empty;

use super::{
    command::cause_of_death,
    copy::transfer,
    exec::{capture, with_lent_tools},
    handle::{Breach, Handle},
};
use crate::k8s::connection::Connection;

const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
/// One line for the peak, which is empty where the kernel shows none.
const READ_PEAK: &str = r#"peak=
for file in /sys/fs/cgroup/memory.peak /sys/fs/cgroup/memory/memory.max_usage_in_bytes; do
  [ ! -r $file ] || read -r peak <$file
done; echo "$peak""#;
const COUNT_DISK: &str = "du -skx /app /tmp 2>/dev/null; true";
/// A write that the limit on one file refused leaves a little less than that limit.
const AS_GOOD_AS_FULL: f64 = 0.99;

#[derive(Default)]
pub(crate) struct Usage {
    /// Of the sandbox's container since it started, with the files that it has cached.
    pub(crate) peak_memory: Option<u64>,
    pub(crate) breach: Option<Breach>,
}

/// A program that ignores SIGXFSZ, as Python does, meets a full disk as a plain error. So after a command that
/// `has_failed`, the work folders are counted.
pub(crate) async fn read(cluster: &Connection, sandbox: &Handle, has_failed: bool) -> Usage {
    let cluster = cluster.within(ANSWERS_WITHIN);
    let script = with_lent_tools(&format!("{READ_PEAK}\n{}", if has_failed { COUNT_DISK } else { "" }));
    let Ok((0, answer)) = capture(&cluster, sandbox, &["sh", "-c", &script], &[]).await else {
        let death = if has_failed { cause_of_death(&cluster, sandbox).await } else { None };
        return Usage { peak_memory: None, breach: death.and_then(|death| death.limit) };
    };
    let mut lines = answer.lines();
    let peak_memory = lines.next().and_then(|line| line.parse().ok());
    let is_full = sandbox.disk_limit().is_some_and(|limit| counted(lines) >= limit as f64 * AS_GOOD_AS_FULL);
    Usage { peak_memory, breach: is_full.then_some(Breach::Disk) }
}

/// The bytes in its work folders.
pub(super) async fn disk(cluster: &Connection, sandbox: &Handle) -> Result<u64> {
    let mut answer = Cursor::new(vec![0; 256].into_boxed_slice());
    transfer(cluster, sandbox, COUNT_DISK, &[], empty(), &mut answer).await?;
    Ok(counted(String::from_utf8_lossy(answer.get_ref()).lines()) as u64)
}

/// The bytes that `COUNT_DISK` found.
fn counted(lines: Lines) -> f64 {
    lines.filter_map(|line| line.split_whitespace().next()?.parse::<f64>().ok()).sum::<f64>() * 1024.0
}
