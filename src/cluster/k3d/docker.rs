//! What only Docker can tell of a k3d cluster.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use nix::sys::utsname::uname;
use serde::{Deserialize, de::IgnoredAny};

use super::listed::Listed;
use crate::sys::{child, child::Limit, cpus, cpus::CpuSet, gpus, programs, variables};

pub(super) fn docker(arguments: &[&str], limit: Limit) -> Result<String> {
    let output = child::output(programs::command("docker")?.args(arguments), limit)?;
    ensure!(output.status.success(), "docker failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The machine that runs the containers, which may be a virtual or a remote one. What Docker does not say is taken to be as
/// on this machine.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Engine {
    #[serde(rename = "NCPU")]
    cpus: Option<usize>,
    kernel_version: Option<String>,
    architecture: Option<String>,
    operating_system: Option<String>,
    runtimes: Option<BTreeMap<String, IgnoredAny>>,
}

impl Engine {
    pub(crate) fn read() -> Result<Self> {
        match docker(&["info", "--format", "{{json .}}"], Limit::Query) {
            Err(error) if child::was_cut_short(&error) => Err(error),
            answer => Ok(answer.ok().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()),
        }
    }

    fn is_desktop(&self) -> bool {
        self.operating_system.as_deref() == Some("Docker Desktop")
    }

    /// Whether it has this machine's CPUs and network, and is not in a virtual machine.
    pub(super) fn shares_this_kernel(&self) -> bool {
        let is_this = |version: &String| uname().is_ok_and(|this| this.release() == version.as_str());
        !self.is_desktop() && self.kernel_version.as_ref().is_none_or(is_this)
    }

    pub(super) fn cpus(&self) -> Option<CpuSet> {
        let here = cpus::online(&variables::sysroot()).or_else(|| cpus::online("/".as_ref()));
        match self.cpus {
            // Only this machine's own list shows the gaps that offline CPUs leave.
            Some(count) if here.as_ref().is_none_or(|here| here.0.len() != count) => {
                format!("0-{}", count.saturating_sub(1)).parse().ok()
            }
            _ => here,
        }
    }

    /// Why a node on it can have no GPU, with the next step.
    pub(crate) fn why_no_gpu(&self) -> Option<&'static str> {
        let is_wsl = self.kernel_version.as_ref().is_some_and(|version| version.to_lowercase().contains("microsoft"));
        let is_amd64 = self.architecture.as_deref().unwrap_or(std::env::consts::ARCH) == "x86_64";
        let has_toolkit =
            self.runtimes.iter().any(|all| all.contains_key("nvidia")) || gpus::toolkit_runtime().is_some();
        if is_wsl {
            // NVIDIA/nvidia-container-toolkit#1739
            Some("NVIDIA's device plugin finds none under WSL2; use --driver local")
        } else if !is_amd64 && variables::NODE_IMAGE.get().is_none() {
            Some("the node image for GPUs is only for amd64; name another in K3D_GPU_IMAGE, or use --driver local")
        } else if !has_toolkit && !self.is_desktop() {
            Some(
                "the NVIDIA Container Toolkit is not installed; install it from NVIDIA's repository, \
                 run `nvidia-ctk runtime configure` and restart Docker",
            )
        } else {
            None
        }
    }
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
