//! The kernel's CPU lists, such as `0-3,8`.

use std::{collections::BTreeSet, fmt, str::FromStr};

use anyhow::Result;

/// The most CPUs that Linux can be built for.
const LIMIT: u32 = 8192;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(pub BTreeSet<u32>);

impl CpuSet {
    /// The CPUs that a `/proc/PID/status` allows.
    pub fn allowed(status: &str) -> Option<Self> {
        status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?.parse().ok()
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse::<u32>().ok().filter(|cpu| *cpu < LIMIT);
        let mut cpus = BTreeSet::new();
        for part in list.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (number(first), number(last)) {
                (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
                _ => return Err(format!("{:?} is not a CPU list; write one like 0-3,8", list.trim())),
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = Vec::from_iter(&self.0);
        let runs = cpus.chunk_by(|a, b| *a + 1 == **b).filter_map(|run| match run {
            [first, .., last] => Some(format!("{first}-{last}")),
            _ => run.first().map(ToString::to_string),
        });
        formatter.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}
