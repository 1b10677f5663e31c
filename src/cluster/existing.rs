//! The cluster of a given name on this machine: whose it is, whether it runs, its logs, and imports into it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{
    abilities,
    access::Grant,
    driver::{Driver, missing, stopped},
    k3d,
    k3d::listed::Listed,
    local,
    target::Target,
};
use crate::{
    apply::Report,
    daemons::node::folder::Folder,
    finding::{Reason, reworded},
    image::archive,
    sys::{child, child::Limit, invocation, progress::say, state, state::read_text},
};

/// A cluster that exists on this machine.
pub(crate) enum Existing {
    Local(Folder),
    K3d(Listed),
}

/// What a name stands for, to this user.
pub(crate) enum Found {
    Managed(Existing),
    /// Root's, which this user may use but not change.
    Granted(Grant),
    Nothing,
}

impl Found {
    /// `limit` is how long k3d may take to answer.
    pub(crate) fn look_up(name: &str, limit: Limit) -> Result<Self> {
        let folder = Folder::of(name)?;
        let has_folder = folder.exists();
        if matches!(has_folder, Ok(true)) {
            return Ok(Self::Managed(Existing::Local(folder)));
        }
        let grant = match Grant::find(name)? {
            Some(grant) if grant.driver == Driver::Local => return Ok(Self::Granted(grant)),
            of_k3d => of_k3d,
        };
        if grant.is_none() {
            has_folder?;
        }
        match (k3d::listed::find(name, limit), grant) {
            (Ok(Some(listed)), _) => Ok(Self::Managed(Existing::K3d(listed))),
            // This user's Docker may be another than root's.
            (Ok(None), Some(grant)) if grant.runs() => Ok(Self::Granted(grant)),
            (Ok(None), _) => Ok(Self::Nothing),
            (Err(error), _) if Reason::of(&error) == Reason::Interrupted => Err(error),
            (Err(_), Some(grant)) => Ok(Self::Granted(grant)),
            (Err(error), None) => Self::without_k3d(name, error, limit),
        }
    }

    fn without_k3d(name: &str, error: anyhow::Error, limit: Limit) -> Result<Self> {
        if let Some(file) = k3d::files::leftover_file(name)? {
            let made_with_k3d =
                format!("cluster {name} was made with k3d; if it is gone for good, delete {}", file.display());
            return Err(reworded(error, |why| format!("{made_with_k3d}: {why}")));
        }
        // A k3d that hangs may have such a cluster; one that is missing or has no Docker cannot.
        if child::was_cut_short(&error) && !matches!(limit, Limit::Optional) {
            return Err(error);
        }
        Ok(Self::Nothing)
    }

    /// The line that starts the cluster, if it is stopped.
    pub(crate) fn start_command(&self, name: &str) -> Option<String> {
        match self {
            Self::Managed(Existing::Local(folder)) if folder.init().is_none() => Some(invocation::as_root("up", name)),
            Self::Managed(Existing::K3d(listed)) if !listed.running => Some(listed.start_command()),
            Self::Granted(grant) if !grant.runs() => Some(grant.with_sudo("up")),
            _ => None,
        }
    }

    /// For a command, given as it is typed, that only the cluster's maker can run.
    pub(super) fn managed(self, arguments: &str) -> Result<Option<Existing>> {
        match self {
            Self::Managed(existing) => Ok(Some(existing)),
            Self::Granted(grant) => Err(grant.needs_sudo(arguments)),
            Self::Nothing => Ok(None),
        }
    }
}

impl Existing {
    pub(crate) fn find(name: &str) -> Result<Option<Self>> {
        Found::look_up(name, Limit::Query)?.managed("up")
    }

    pub(super) fn driver(&self) -> Driver {
        match self {
            Self::Local(_) => Driver::Local,
            Self::K3d(_) => Driver::K3d,
        }
    }

    /// Whether there is anything to stop.
    pub(super) fn runs_in_part(&self) -> bool {
        match self {
            Self::Local(folder) => folder.init().is_some(),
            Self::K3d(cluster) => cluster.any_node_runs,
        }
    }

    pub(crate) fn kubeconfig(&self) -> Result<String> {
        match self {
            Self::Local(folder) => folder.read_kubeconfig(),
            Self::K3d(cluster) => k3d::program::kubeconfig(&cluster.name, Limit::Query),
        }
    }
}

pub(crate) fn kubeconfig_of(name: &str) -> Result<String> {
    match Found::look_up(name, Limit::Query)? {
        Found::Managed(existing) => existing.kubeconfig(),
        Found::Granted(grant) => read_text(&grant.kubeconfig()),
        Found::Nothing => Err(missing(name)),
    }
}

/// It writes none, since a k3d cluster's file also shows that the cluster is ours.
pub(crate) fn kubeconfig_file(name: &str) -> Result<PathBuf> {
    let file = match Found::look_up(name, Limit::Query)? {
        Found::Managed(Existing::Local(folder)) => folder.read_kubeconfig().map(|_| folder.kubeconfig())?,
        Found::Managed(of_k3d) => {
            let file = k3d::files::kubeconfig_path(name)?;
            ensure!(
                state::read_trusted(&file)? == Some(of_k3d.kubeconfig()?),
                "k3d-gpu has no current kubeconfig file for cluster {name}; write one with `{} > FILE`",
                invocation::as_now("kubeconfig", name)
            );
            file
        }
        Found::Granted(grant) => grant.kubeconfig(),
        Found::Nothing => return Err(missing(name)),
    };
    Ok(std::path::absolute(file)?)
}

pub(crate) fn logs_of(name: &str, service: Option<&str>, lines: usize) -> Result<String> {
    let service_word = service.map(|service| format!(" {}", invocation::quoted(service))).unwrap_or_default();
    match Found::look_up(name, Limit::Query)?.managed(&format!("logs{service_word}"))? {
        Some(Existing::Local(folder)) => local::ready::logs(&folder, service, lines),
        Some(Existing::K3d(_)) if service.is_some() => {
            bail!("k3s has one log for all its services; leave the name out")
        }
        Some(Existing::K3d(cluster)) => k3d::docker::node_log(&cluster, lines, Limit::Query),
        None => k3d::files::log_of_failure(name, lines)?.ok_or_else(|| missing(name)),
    }
}

/// With no archive, the built-in images.
pub(crate) async fn import(target: &Target, archive: Option<&Path>) -> Result<Report> {
    let what = archive.map_or("--builtin".into(), |archive| invocation::quoted(&archive.to_string_lossy()));
    let existing = Found::look_up(&target.cluster, Limit::Query)?.managed(&format!("image import {what}"))?;
    let existing = existing.ok_or_else(|| missing(&target.cluster))?;
    if let Some(archive) = archive {
        let make_one = "make one with `docker save -o FILE IMAGE`";
        let metadata = archive.metadata().ok().filter(|metadata| metadata.is_file());
        let metadata = metadata.with_context(|| format!("{} is not a file; {make_one}", archive.display()))?;
        ensure!(metadata.len() > 0, "{} is empty; {make_one}", archive.display());
    }
    if let Existing::K3d(cluster) = &existing {
        cluster.require_ours()?;
    }
    let names = match (&existing, archive) {
        (Existing::Local(folder), Some(archive)) => local::containerd::import(folder, archive)?,
        (Existing::Local(_), None) => bail!("a local cluster has the built-in images; `k3d-gpu up` renews them"),
        (Existing::K3d(cluster), _) if !cluster.running => bail!(stopped(&cluster.name, &cluster.start_command())),
        (Existing::K3d(cluster), Some(archive)) => k3d::images::import_named(&cluster.name, archive)?,
        (Existing::K3d(_), None) => k3d::images::import_builtin(target).await?,
    };
    // So that a pool's setup runs again on an image that has changed.
    if let Some(digest) = archive.and_then(|archive| archive::index_digest(archive).ok()) {
        let recording = async {
            abilities::record_import(&target.connect_to(&existing.kubeconfig()?)?, &names, Some(&digest)).await
        };
        // The image is there all the same.
        if let Err(error) = recording.await {
            say(format!("warning: no setup will notice this image until you import it again: {error:#}"));
        }
    }
    Ok(Report::saying(format!("imported {} into cluster {}", names.join(", "), target.cluster)))
}
