//! `stop` and `down` for a k3d cluster, and for what an unfinished `k3d cluster create` has left.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{
    docker::docker,
    files,
    files::creation_path,
    listed::{Listed, find},
    program,
    program::{delete, k3d},
};
use crate::{
    apply::Report,
    cluster::target::Target,
    finding::{Finding, Reason},
    sys::{child, child::Limit, programs, progress::Activity, state},
};

/// Docker may still be making what the ended k3d had asked for.
const ROUNDS: u32 = 3;

/// Returns whether it was running.
pub(crate) fn stop(cluster: &Listed) -> Result<bool> {
    let name = &cluster.name;
    if cluster.any_node_runs {
        let step = Activity::start(format!("stopping cluster {name}"));
        program::run(&mut k3d(&["cluster", "stop", name])?, Limit::Work, &format!("stop cluster {name}"))?;
        step.done();
    }
    Ok(cluster.any_node_runs)
}

pub(crate) fn down(cluster: &Listed) -> Result<Report> {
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
    let step = Activity::start(format!("removing cluster {name}"));
    delete(name, Limit::Work)?;
    if let Some(creation) = Creation::unfinished(name)? {
        creation.roll_back(name, Limit::Query)?;
    }
    files::forget(name)?;
    step.done();
    Ok(Report::saying(format!("cluster {name} is removed")))
}

pub(crate) async fn down_locked(target: &Target, cluster: &Listed) -> Result<Report> {
    let _lock = files::lock(target).await?;
    down(cluster)
}

/// `down` where neither driver has a cluster of the name.
pub(crate) async fn down_unlisted(target: &Target) -> Result<Report> {
    let name = &target.cluster;
    let mut report = Report::saying(format!("there is no cluster named {name}; nothing to do"));
    if Creation::unfinished(name)?.is_some() {
        let _lock = files::lock(target).await?;
        // The run that held the lock may have finished the cluster meanwhile.
        match (find(name, Limit::Query)?, Creation::unfinished(name)?) {
            (Some(cluster), _) => return down(&cluster),
            (None, Some(creation)) => creation.roll_back(name, Limit::Query)?,
            (None, None) => {}
        }
        report.summary = Some(format!("what an unfinished `up` had made of cluster {name} is removed"));
    }
    if programs::find("k3d").is_some() {
        // With no Docker to ask, there is nothing to tell of.
        report.kept = unmarked_leftovers(name).unwrap_or_default();
    }
    files::forget(name)?;
    Ok(report)
}

/// In the order in which they can be removed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DockerObject {
    Container,
    Volume,
    Network,
}

impl DockerObject {
    const ALL: [Self; 3] = [Self::Container, Self::Volume, Self::Network];

    fn word(self) -> &'static str {
        match self {
            Self::Container => "container",
            Self::Volume => "volume",
            Self::Network => "network",
        }
    }

    fn name(self, cluster: &str) -> String {
        match self {
            Self::Container => format!("k3d-{cluster}-tools"),
            Self::Volume => format!("k3d-{cluster}-images"),
            Self::Network => format!("k3d-{cluster}"),
        }
    }

    /// Docker refuses to remove a volume or a network that is in use.
    fn removal(self, cluster: &str) -> String {
        match self {
            Self::Container => format!("rm --force {}", self.name(cluster)),
            _ => format!("{} rm {}", self.word(), self.name(cluster)),
        }
    }
}

/// Only those that k3d made count.
fn existing(cluster: &str, limit: Limit) -> Result<Vec<DockerObject>> {
    let mut parts = Vec::new();
    for part in DockerObject::ALL {
        let mut arguments = match part {
            DockerObject::Container => vec!["ps", "--all", "--format", "{{.Names}}"],
            _ => vec![part.word(), "ls", "--format", "{{.Name}}"],
        };
        arguments.extend(["--filter", "label=app=k3d"]);
        if docker(&arguments, limit)?.lines().any(|name| name == part.name(cluster)) {
            parts.push(part);
        }
    }
    Ok(parts)
}

/// A note in the state folder, written before `k3d cluster create`. If that is cut off before it has made a node, nothing
/// that it leaves can carry our label, and this is what shows it to be ours.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Creation {
    /// These are not ours.
    there_before: Vec<DockerObject>,
}

impl Creation {
    /// Call before k3d makes anything. An earlier try's leftovers go first, or k3d would take them for another's.
    pub(super) fn begin(cluster: &str) -> Result<Self> {
        if let Some(earlier) = Self::unfinished(cluster)? {
            earlier.roll_back(cluster, Limit::Query)?;
        }
        let there_before = match existing(cluster, Limit::Query) {
            Ok(parts) => parts,
            Err(error) if child::was_cut_short(&error) => return Err(error),
            // k3d can do without the docker program. Nothing that we could not look at is ours.
            Err(_) => DockerObject::ALL.into(),
        };
        let creation = Self { there_before };
        state::write_private(&creation_path(cluster)?, serde_json::to_vec(&creation)?)?;
        Ok(creation)
    }

    fn unfinished(cluster: &str) -> Result<Option<Self>> {
        let note = state::read_trusted(&creation_path(cluster)?)?;
        Ok(note.and_then(|note| serde_json::from_str(&note).ok()))
    }

    /// From here on the node's label speaks for the cluster.
    pub(super) fn finish(cluster: &str) -> Result<()> {
        state::remove_if_there(&creation_path(cluster)?)
    }

    /// Removes all that the creation made, and then the note.
    pub(super) fn roll_back(&self, cluster: &str, limit: Limit) -> Result<()> {
        // Someone else has made a cluster of this name since, on what was left.
        if find(cluster, limit)?.is_some_and(|listed| !listed.marked) {
            return Self::finish(cluster);
        }
        delete(cluster, limit)?;
        if self.there_before == DockerObject::ALL {
            return Self::finish(cluster);
        }
        let mut refusal = None;
        for _ in 0..ROUNDS {
            let mut parts = existing(cluster, limit)?;
            parts.retain(|part| !self.there_before.contains(part));
            if parts.is_empty() {
                return Self::finish(cluster);
            }
            for part in parts {
                match docker(&Vec::from_iter(part.removal(cluster).split(' ')), limit) {
                    Err(error) if child::was_cut_short(&error) => return Err(error),
                    Err(error) => refusal = Some(error),
                    Ok(_) => {}
                }
            }
        }
        let why = refusal.map_or("Docker keeps making them".into(), |error| format!("{error:#}"));
        bail!("parts of cluster {cluster} could not be removed: {why}")
    }
}

/// What k3d left under this name that nothing shows to be ours.
fn unmarked_leftovers(cluster: &str) -> Result<Vec<Finding>> {
    let finding = |part: DockerObject| {
        let why = format!(
            "Docker {} {} is from a k3d cluster, and nothing shows it to be k3d-gpu's; `docker {}` removes it",
            part.word(),
            part.name(cluster),
            part.removal(cluster)
        );
        Finding::new(Reason::Unmarked, why)
    };
    Ok(existing(cluster, Limit::Optional)?.into_iter().map(finding).collect())
}
