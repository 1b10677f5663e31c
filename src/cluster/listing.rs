//! The clusters that k3d-gpu has on this machine.

use anyhow::Result;
use serde::Serialize;

use super::{access::Grant, driver::Driver, k3d, k3d::docker::DiskUsage};
use crate::{daemons::node::folder::Folder, sys::programs};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClusterState {
    Running,
    Stopped,
    /// Its state folder cannot be used.
    Damaged,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListedCluster {
    pub(crate) name: String,
    pub(crate) driver: &'static str,
    pub(crate) state: ClusterState,
    pub(crate) disk_bytes: Option<u64>,
}

#[derive(Default)]
pub(crate) struct ClusterListing {
    pub(crate) clusters: Vec<ListedCluster>,
    /// What could not be read, and why.
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn list() -> Result<ClusterListing> {
    let mut listing = ClusterListing::default();
    match Folder::names() {
        Ok(names) => names.iter().try_for_each(|name| listing.add_local(name))?,
        Err(error) => listing.warnings.push(format!("{error:#}")),
    }
    if programs::find("k3d").is_some()
        && let Err(error) = listing.add_k3d()
    {
        listing.warnings.push(format!("k3d's clusters are not listed: {error:#}"));
    }
    for grant in Grant::all() {
        listing.add_granted(&grant);
    }
    listing.clusters.sort_by(|first, second| first.name.cmp(&second.name));
    Ok(listing)
}

impl ClusterListing {
    fn add(&mut self, name: &str, driver: Driver, state: ClusterState, disk_bytes: Option<u64>) {
        self.clusters.push(ListedCluster { name: name.into(), driver: driver.word(), state, disk_bytes });
    }

    fn add_local(&mut self, name: &str) -> Result<()> {
        let folder = Folder::of(name)?;
        if let Err(error) = folder.check() {
            self.warnings.push(format!("{error:#}"));
            self.add(name, Driver::Local, ClusterState::Damaged, None);
            return Ok(());
        }
        let disk_bytes = self.or_warn(folder.disk_bytes(), &format!("cluster {name}"));
        self.add(name, Driver::Local, state_of(folder.init().is_some()), disk_bytes);
        Ok(())
    }

    fn add_k3d(&mut self) -> Result<()> {
        let clusters = k3d::listed::ours()?;
        if clusters.is_empty() {
            return Ok(());
        }
        let usage = self.or_warn(DiskUsage::read(), "k3d's clusters");
        for cluster in clusters {
            let disk_bytes = usage.as_ref().map(|usage| usage.of(&cluster));
            self.add(&cluster.name, Driver::K3d, state_of(cluster.running), disk_bytes);
        }
        Ok(())
    }

    fn add_granted(&mut self, grant: &Grant) {
        let is_listed = |it: &ListedCluster| it.name == grant.name && it.driver == Driver::K3d.word();
        if grant.driver == Driver::K3d && self.clusters.iter().any(is_listed) {
            return;
        }
        self.warnings.push(format!(
            "cluster {} is root's; `{}` shows its disk use",
            grant.name,
            grant.with_sudo_on_state("list")
        ));
        self.add(&grant.name, grant.driver, state_of(grant.runs()), None);
    }

    fn or_warn<T>(&mut self, disk_use: Result<T>, whose: &str) -> Option<T> {
        disk_use.inspect_err(|error| self.warnings.push(format!("the disk use of {whose} is unknown: {error:#}"))).ok()
    }
}

fn state_of(runs: bool) -> ClusterState {
    if runs { ClusterState::Running } else { ClusterState::Stopped }
}
