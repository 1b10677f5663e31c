//! Where a local cluster's CPU time and memory go.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use procfs_core::{FromRead, process::Stat};

use crate::support::Cluster;

const MILLISECONDS_IN_A_TICK: f64 = 10.0;
const OURS: &str = "k3d-gpu's supervisor, agent and controller";
const CONTAINERS: &str = "shims, runc and the containers";
const PLUGINS: &str = "CNI plugins, and starting the shims";
const SERVICES: [&str; 7] =
    ["etcd", "containerd", "kube-apiserver", "kubelet", "kube-controller-manager", "kube-scheduler", "kube-proxy"];

/// An amount for each part of a cluster.
#[derive(Default)]
pub struct Usage(BTreeMap<&'static str, f64>);

impl Usage {
    /// In milliseconds since the cluster started. A process that has ended counts for the one that reaped it.
    pub fn of_cpu(cluster: &Cluster) -> Self {
        let mut usage = Self::default();
        for process in processes(cluster) {
            let Some([own, of_children]) = cpu_of(&process) else { continue };
            let part = part_of(&process);
            let part_of_children = match part {
                "containerd" => PLUGINS,
                // The first process reaps each shim.
                _ if process.ends_with("1") => CONTAINERS,
                _ => part,
            };
            usage.add(part, own);
            usage.add(part_of_children, of_children);
        }
        usage
    }

    /// Proportional set sizes, in megabytes.
    pub fn of_memory(cluster: &Cluster) -> Self {
        let mut usage = Self::default();
        for process in processes(cluster) {
            let sums = fs::read_to_string(process.join("smaps_rollup")).unwrap_or_default();
            let size = sums.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next());
            usage.add(part_of(&process), size.map_or(0.0, |kilobytes| kilobytes.parse::<f64>().unwrap() / 1024.0));
        }
        usage
    }

    pub fn add(&mut self, part: &'static str, amount: f64) {
        *self.0.entry(part).or_default() += amount;
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(part, amount)| self.add(part, amount));
    }

    pub fn since(mut self, before: &Self) -> Self {
        before.0.iter().for_each(|(part, amount)| self.add(part, -amount));
        self
    }

    pub fn over(mut self, divisor: f64) -> Self {
        self.0.values_mut().for_each(|amount| *amount /= divisor);
        self
    }

    pub fn total(&self) -> f64 {
        self.0.values().sum()
    }
}

fn processes(cluster: &Cluster) -> Vec<PathBuf> {
    let entries = fs::read_dir(format!("/proc/{}/root/proc", cluster.folder().init().unwrap().pid)).unwrap().flatten();
    entries.filter(|it| it.file_name().to_string_lossy().parse::<u32>().is_ok()).map(|it| it.path()).collect()
}

fn part_of(process: &Path) -> &'static str {
    let line = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
    let mut words = line.split('\0');
    let program = words.next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    let is_ours = matches!(words.next(), Some("local" | "controller"));
    SERVICES.into_iter().find(|service| *service == program).unwrap_or(if is_ours { OURS } else { CONTAINERS })
}

/// Its own, and that of the children which it has reaped. `None` if it has ended.
fn cpu_of(process: &Path) -> Option<[f64; 2]> {
    let stat = Stat::from_file(process.join("stat")).ok()?;
    let own = (stat.utime + stat.stime) as f64;
    let of_children = (stat.cutime + stat.cstime) as f64;
    Some([own, of_children].map(|ticks| ticks * MILLISECONDS_IN_A_TICK))
}

/// One table, with a column for each title.
pub fn print(columns: &[(&str, Usage)]) {
    let row = |name: &str, cell: &dyn Fn(&(&str, Usage)) -> String| {
        println!("| {name} | {} |", Vec::from_iter(columns.iter().map(cell)).join(" | "));
    };
    row("part", &|(title, _)| title.to_string());
    println!("|---|{}", "--:|".repeat(columns.len()));
    let parts = BTreeSet::from_iter(columns.iter().flat_map(|(_, usage)| usage.0.keys()));
    for part in parts {
        row(part, &|(_, usage)| usage.0.get(part).map_or(String::new(), |amount| format!("{amount:.1}")));
    }
    row("all", &|(_, usage)| format!("{:.1}", usage.total()));
    println!();
}
