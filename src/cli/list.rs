//! `list`.

use anyhow::Result;

use super::output::Output;
use crate::{
    apply::report::Report,
    cluster::listing::{self, ClusterState, ListedCluster},
    report::page::table_for_stdout,
};

pub(super) fn run() -> Result<Output> {
    let row = |cluster: &ListedCluster| {
        let state = match cluster.state {
            ClusterState::Running => "running",
            ClusterState::Stopped => "stopped",
            ClusterState::Damaged => "damaged",
        };
        let disk = cluster.disk_bytes.map_or("unknown".into(), |bytes| indicatif::HumanBytes(bytes).to_string());
        [cluster.name.clone(), cluster.driver.into(), state.into(), disk]
    };
    let listing = listing::list()?;
    let mut rows = vec![["NAME", "DRIVER", "STATE", "DISK"].map(String::from)];
    rows.extend(listing.clusters.iter().map(row));
    let report = Report { warnings: listing.warnings, ..Report::default() };
    Ok(Output::Both(report.with("clusters", &listing.clusters), table_for_stdout(&rows)))
}
