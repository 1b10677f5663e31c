//! What only Docker can tell of a k3d cluster.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::listed::Listed;
use crate::sys::{child, child::Limit, programs};

pub(super) fn docker(arguments: &[&str], limit: Limit) -> Result<String> {
    let output = child::output(programs::command("docker")?.args(arguments), limit)?;
    ensure!(output.status.success(), "docker failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Of the machine that runs the containers, which may be a virtual or a remote one.
pub(super) fn cpu_count() -> Result<usize> {
    Ok(docker(&["info", "--format", "{{.NCPU}}"], Limit::Query)?.trim().parse()?)
}

/// The end of the server's log, without the cluster's token.
pub(crate) fn node_log(cluster: &Listed, lines: usize, limit: Limit) -> Result<String> {
    let node = format!("k3d-{}-server-0", cluster.name);
    let output =
        child::output(programs::command("docker")?.args(["logs", "--tail", &lines.to_string(), &node]), limit)?;
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let log = if cluster.token.is_empty() { log } else { log.replace(&cluster.token, "[token]") };
    ensure!(output.status.success(), "docker could not read the log of {node}: {}", log.trim());
    Ok(log)
}

/// The answer of `docker system df`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct DiskUsage {
    containers: Option<Vec<Container>>,
    volumes: Option<Vec<Volume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    names: String,
    size: String,
    mounts: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Volume {
    name: String,
    size: String,
}

impl DiskUsage {
    pub(crate) fn read() -> Result<Self> {
        let answer = docker(&["system", "df", "--verbose", "--format", "{{json .}}"], Limit::Query)?;
        serde_json::from_str(&answer).ok().context("docker's answer is not the list that was asked for")
    }

    /// What the nodes have written, and their volumes. Images are left out, since clusters share them.
    pub(crate) fn of(&self, cluster: &Listed) -> u64 {
        let nodes = Vec::from_iter(self.containers.iter().flatten().filter(|it| cluster.nodes.contains(&it.names)));
        let is_mounted = |volume: &&Volume| nodes.iter().any(|node| node.mounts.split(',').any(|it| it == volume.name));
        let volumes = self.volumes.iter().flatten().filter(is_mounted);
        let sizes = nodes.iter().map(|node| &node.size).chain(volumes.map(|volume| &volume.size));
        sizes.filter_map(|size| bytes(size)).fold(0, u64::saturating_add)
    }
}

/// Docker gives a size only as it shows it, such as `71.9kB`.
fn bytes(size: &str) -> Option<u64> {
    let size = size.split_whitespace().next()?;
    let (number, unit) = size.split_at(size.find(char::is_alphabetic)?);
    let power = ["B", "kB", "MB", "GB", "TB"].iter().position(|known| *known == unit)?;
    Some((number.parse::<f64>().ok()? * 1000_f64.powi(power as i32)).round() as u64)
}
