//! The `k3d` driver: k3s in Docker, by calling `k3d`.

pub mod addons;
pub(super) mod balloons;
pub mod config;
mod docker;
mod images;
mod leftovers;
mod program;
pub(super) mod requirements;
mod start;

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;

pub(super) use docker::DiskUsage;
pub(super) use images::import_named;
pub use images::{import, import_builtin};
use leftovers::Creation;
use program::k3d;
pub use start::up;

use super::{Kubeconfig, Target, access, state, state_folder};
use crate::{
    apply::Report,
    child::{self, Limit},
    finding::{Finding, Reason},
    host::{invocation, programs, variable},
    object::{items, text},
    progress::Step,
};

/// A cluster as k3d lists it.
pub struct Listed {
    pub name: String,
    running: bool,
    /// Some of its nodes may run while others do not.
    any_node_runs: bool,
    /// A node has our label.
    marked: bool,
    token: String,
    /// The names of its containers.
    nodes: Vec<String>,
}

/// What ties a listed cluster to k3d-gpu. Its name does not, and nor do k3s's flags: anyone may choose the same.
enum Evidence {
    Label,
    /// The state folder has a kubeconfig of this very cluster, as the shell k3d-gpu leaves it.
    Kubeconfig,
    KubeconfigOfAnother,
    Nothing,
}

/// k3s makes a certificate authority of its own for each cluster.
fn authority_in(kubeconfig: &str) -> Option<Vec<Vec<u8>>> {
    let kubeconfig = Kubeconfig::of_text(kubeconfig).ok()?;
    kubeconfig.config(kubeconfig.current.as_ref()?).ok()?.root_cert.filter(|certificates| !certificates.is_empty())
}

/// Where the shell k3d-gpu keeps it too.
pub fn kubeconfig_path(name: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join(format!("kubeconfig-{name}")))
}

/// The log of a node that failed to start.
fn failure_log_path(name: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join(format!("failed-{name}.log")))
}

/// A file which shows that k3d has, or had, something under this name.
pub(super) fn trace(name: &str) -> Result<Option<PathBuf>> {
    Ok([kubeconfig_path(name)?, leftovers::note_path(name)?].into_iter().find(|file| file.exists()))
}

fn merges_kubeconfig() -> bool {
    variable("K3D_GPU_MERGE_KUBECONFIG").as_deref() == Some("1")
}

/// Keeps one run from removing what another is making.
struct Lock {
    path: PathBuf,
    _held: File,
}

impl Drop for Lock {
    fn drop(&mut self) {
        // One that stays is used again.
        let _ = std::fs::remove_file(&self.path);
    }
}

async fn lock(target: &Target) -> Result<Lock> {
    state::make_private_folder(&state_folder()?)?;
    let path = state_folder()?.join(format!("lock-{}", target.cluster));
    let open = || {
        let file = File::options().append(true).create(true).custom_flags(nix::libc::O_NOFOLLOW).open(&path);
        file.with_context(|| format!("cannot write {}", path.display()))
    };
    let _held = state::lock(&path, target.timeout(), open).await?;
    Ok(Lock { path, _held })
}

fn list(limit: Limit) -> Result<Vec<Listed>> {
    let list = program::run(&mut k3d(&["cluster", "list", "-o", "json"])?, limit, "list its clusters")?;
    // Log lines, such as `WARN[0000] …`, may come before the list.
    let json = Vec::from_iter(list.lines().skip_while(|line| !line.starts_with('['))).join("\n");
    let list: Value =
        serde_json::from_str(&json).context("k3d's list of clusters is not JSON; k3d 5 or newer is needed")?;
    Ok(items(&list).iter().map(Listed::of).collect())
}

/// Fails where k3d or Docker does not answer.
pub fn find(name: &str) -> Result<Option<Listed>> {
    find_within(name, Limit::Question)
}

pub(super) fn find_within(name: &str, limit: Limit) -> Result<Option<Listed>> {
    Ok(list(limit)?.into_iter().find(|cluster| cluster.name == name))
}

pub(super) fn ours() -> Result<Vec<Listed>> {
    let mut ours = Vec::new();
    for cluster in list(Limit::Question)? {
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
            token: token.unwrap_or_default().into(),
            nodes: nodes.iter().map(|node| text(&node["name"]).into()).collect(),
        }
    }

    pub(super) fn runs(&self) -> bool {
        self.running
    }

    fn evidence(&self) -> Result<Evidence> {
        if self.marked {
            return Ok(Evidence::Label);
        }
        let stored = state::read_trusted(&kubeconfig_path(&self.name)?)?;
        let Some(stored) = stored.as_deref().and_then(authority_in) else { return Ok(Evidence::Nothing) };
        let current = match kubeconfig(&self.name) {
            Err(error) if child::was_cut_short(&error) => return Err(error),
            answer => answer.ok().as_deref().and_then(authority_in),
        };
        Ok(match current {
            Some(current) if current == stored => Evidence::Kubeconfig,
            Some(_) => Evidence::KubeconfigOfAnother,
            None => Evidence::Nothing,
        })
    }

    pub(super) fn is_ours(&self) -> Result<bool> {
        Ok(matches!(self.evidence()?, Evidence::Label | Evidence::Kubeconfig))
    }

    /// Our files about an earlier cluster of this name would send `sandbox` commands there, and not to this one.
    fn forget_predecessor(&self) -> Result<()> {
        if let Evidence::KubeconfigOfAnother = self.evidence()? {
            forget(&self.name)?;
            access::revoke(&self.name)?;
        }
        Ok(())
    }

    pub(super) fn require_ours(&self) -> Result<()> {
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

    pub(super) fn way_to_start(&self) -> String {
        let up = invocation::on_cluster("up", &self.name);
        if !self.is_ours().unwrap_or(false) {
            format!("k3d cluster start {}", self.name)
        } else if invocation::sudo_caller().is_some() {
            invocation::as_root(&up)
        } else {
            invocation::plain(&up)
        }
    }
}

pub fn kubeconfig(name: &str) -> Result<String> {
    program::run(&mut k3d(&["kubeconfig", "get", name])?, Limit::Question, &format!("give the kubeconfig of {name}"))
}

/// Returns whether it ran.
pub(super) fn stop(cluster: &Listed) -> Result<bool> {
    let name = &cluster.name;
    if cluster.any_node_runs {
        let step = Step::start(format!("stopping cluster {name}"));
        program::run(&mut k3d(&["cluster", "stop", name])?, Limit::Work, &format!("stop cluster {name}"))?;
        step.done();
    }
    Ok(cluster.any_node_runs)
}

pub fn down(cluster: &Listed) -> Result<Report> {
    let name = &cluster.name;
    if !cluster.is_ours()? {
        // Whatever an unfinished `up` had left is that cluster's now.
        Creation::finish(name)?;
        cluster.forget_predecessor()?;
        let why = format!(
            "k3d cluster {name} has no mark of k3d-gpu's; if you mean to lose it, run `k3d cluster delete {name}`"
        );
        return Ok(Report {
            kept: vec![Finding::new(Reason::Unmarked, why)],
            ..Report::saying(format!("cluster {name} is kept"))
        });
    }
    let step = Step::start(format!("removing cluster {name}"));
    delete(name, Limit::Work)?;
    if let Some(creation) = Creation::unfinished(name)? {
        creation.sweep(name, Limit::Question)?;
    }
    forget(name)?;
    step.done();
    Ok(Report::saying(format!("cluster {name} is removed")))
}

pub(super) async fn down_locked(target: &Target, cluster: &Listed) -> Result<Report> {
    let _lock = lock(target).await?;
    down(cluster)
}

/// `down` where neither driver has a cluster of the name.
pub(super) async fn down_unlisted(target: &Target) -> Result<Report> {
    let name = &target.cluster;
    let mut report = Report::saying(format!("there is no cluster named {name}; nothing to do"));
    if Creation::unfinished(name)?.is_some() {
        let _lock = lock(target).await?;
        // The run that held the lock may have finished the cluster meanwhile.
        match (find(name)?, Creation::unfinished(name)?) {
            (Some(cluster), _) => return down(&cluster),
            (None, Some(creation)) => creation.sweep(name, Limit::Question)?,
            (None, None) => {}
        }
        report.summary = Some(format!("what an unfinished `up` had made of cluster {name} is removed"));
    }
    if programs::find("k3d").is_some() {
        // With no Docker to ask, there is nothing to tell of.
        report.kept = leftovers::unclaimed(name).unwrap_or_default();
    }
    forget(name)?;
    Ok(report)
}

fn delete(name: &str, limit: Limit) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let mut delete = k3d(&["cluster", "delete", name])?;
    if !merges_kubeconfig() {
        // k3d rewrites the default kubeconfig on every delete.
        delete.env("KUBECONFIG", scratch.path().join("config"));
    }
    program::run(&mut delete, limit, &format!("delete cluster {name}")).map(drop)
}

pub fn forget(name: &str) -> Result<()> {
    state::remove_if_there(&kubeconfig_path(name)?)?;
    state::remove_if_there(&failure_log_path(name)?)
}

pub fn logs(cluster: &Listed, lines: usize) -> Result<String> {
    docker::node_log(cluster, lines, Limit::Question)
}

/// What the node of a cluster that could not be created had logged.
pub(super) fn log_of_failure(name: &str, lines: usize) -> Result<Option<String>> {
    Ok(state::read_trusted(&failure_log_path(name)?)?.map(|log| programs::last_lines(&log, lines) + "\n"))
}
