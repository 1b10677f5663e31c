//! The clusters that k3d lists, and which of them are k3d-gpu's.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{config, files, files::kubeconfig_path, program, program::k3d};
use crate::{
    cluster::access,
    k8s::{Kubeconfig, items, text},
    sys::{child, child::Limit, invocation, state},
};

/// A cluster as k3d lists it.
pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) running: bool,
    /// Some of its nodes may run while others do not.
    pub(crate) any_node_runs: bool,
    /// A node has our label.
    pub(super) marked: bool,
    /// It was created for a GPU, which a node cannot get later.
    pub(super) has_gpu: bool,
    /// The folders of this machine that its nodes have, as `HOST:NODE:MODE`.
    pub(super) volumes: Vec<String>,
    pub(super) token: String,
    /// The names of its containers.
    pub(super) nodes: Vec<String>,
}

/// What ties a listed cluster to k3d-gpu. Its name does not, and nor do k3s's flags: anyone may choose the same.
enum Evidence {
    /// Our label, or a kubeconfig of this very cluster in the state folder, as the shell k3d-gpu leaves it.
    Ours,
    KubeconfigOfAnother,
    Nothing,
}

/// k3s makes a certificate authority of its own for each cluster.
fn ca_certificates_in(kubeconfig: &str) -> Option<Vec<Vec<u8>>> {
    let kubeconfig = Kubeconfig::of_text(kubeconfig).ok()?;
    kubeconfig.config(kubeconfig.current.as_ref()?).ok()?.root_cert.filter(|certificates| !certificates.is_empty())
}

pub(super) fn list(limit: Limit) -> Result<Vec<Listed>> {
    let list = program::run(&mut k3d(&["cluster", "list", "-o", "json"])?, limit, "list its clusters")?;
    // Log lines, such as `WARN[0000] …`, may come before the list.
    let json = Vec::from_iter(list.lines().skip_while(|line| !line.starts_with('['))).join("\n");
    let list: Value =
        serde_json::from_str(&json).context("k3d's list of clusters is not JSON; k3d 5 or newer is needed")?;
    Ok(items(&list).iter().map(Listed::of).collect())
}

/// Fails where k3d or Docker does not answer.
pub(crate) fn find(name: &str, limit: Limit) -> Result<Option<Listed>> {
    Ok(list(limit)?.into_iter().find(|cluster| cluster.name == name))
}

pub(crate) fn ours() -> Result<Vec<Listed>> {
    let mut ours = Vec::new();
    for cluster in list(Limit::Query)? {
        if cluster.is_ours()? {
            ours.push(cluster);
        }
    }
    Ok(ours)
}

impl Listed {
    fn of(cluster: &Value) -> Self {
        let nodes = items(&cluster["nodes"]);
        let token = nodes.iter().find_map(|node| node["runtimeLabels"]["k3d.cluster.token"].as_str());
        Self {
            name: text(&cluster["name"]).into(),
            running: cluster["serversRunning"] == cluster["serversCount"]
                && cluster["agentsRunning"] == cluster["agentsCount"],
            any_node_runs: cluster["serversRunning"] != 0 || cluster["agentsRunning"] != 0,
            marked: nodes.iter().any(|node| node["runtimeLabels"][config::MARK].is_string()),
            has_gpu: nodes.iter().flat_map(|node| items(&node["Cmd"])).any(|word| word == config::NVIDIA_BY_DEFAULT),
            volumes: nodes.iter().flat_map(|node| items(&node["volumes"])).map(|it| text(it).into()).collect(),
            token: token.unwrap_or_default().into(),
            nodes: nodes.iter().map(|node| text(&node["name"]).into()).collect(),
        }
    }

    fn evidence(&self) -> Result<Evidence> {
        if self.marked {
            return Ok(Evidence::Ours);
        }
        let stored = state::read_trusted(&kubeconfig_path(&self.name)?)?;
        let Some(stored) = stored.as_deref().and_then(ca_certificates_in) else { return Ok(Evidence::Nothing) };
        let current = match program::kubeconfig(&self.name, Limit::Query) {
            Err(error) if child::was_cut_short(&error) => return Err(error),
            answer => answer.ok().as_deref().and_then(ca_certificates_in),
        };
        Ok(match current {
            Some(current) if current == stored => Evidence::Ours,
            Some(_) => Evidence::KubeconfigOfAnother,
            None => Evidence::Nothing,
        })
    }

    pub(crate) fn is_ours(&self) -> Result<bool> {
        Ok(matches!(self.evidence()?, Evidence::Ours))
    }

    /// Our files about an earlier cluster of this name would send `sandbox` commands there, and not to this one.
    pub(super) fn forget_predecessor(&self) -> Result<()> {
        if let Evidence::KubeconfigOfAnother = self.evidence()? {
            files::forget(&self.name)?;
            access::revoke(&self.name)?;
        }
        Ok(())
    }

    pub(crate) fn require_ours(&self) -> Result<()> {
        let name = &self.name;
        if self.is_ours()? {
            return Ok(());
        }
        self.forget_predecessor()?;
        bail!(
            "k3d cluster {name} was not made by k3d-gpu, so it is left alone; name another with --cluster, or use it as it is with `k3d-gpu {}`",
            invocation::on_cluster("sandbox up", name)
        )
    }

    pub(crate) fn start_command(&self) -> String {
        let is_ours = self.is_ours().unwrap_or(false);
        if is_ours { invocation::as_now("up", &self.name) } else { format!("k3d cluster start {}", self.name) }
    }
}
