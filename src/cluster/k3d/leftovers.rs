//! What a `k3d cluster create` leaves when it is cut off before it has made a node. None of it can carry our label,
//! so a note in the state folder, written first, is what shows it to be ours.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{docker::docker, files::note_path, listed::find_within, program::delete};
use crate::{
    config::state,
    finding::{Finding, Reason},
    process::child::{self, Limit},
};

/// Docker may still be making what the ended k3d had asked for.
const ROUNDS: u32 = 3;

/// In the order in which they can be removed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Part {
    Container,
    Volume,
    Network,
}

impl Part {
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

    /// Only one that k3d made counts.
    fn exists(self, cluster: &str, limit: Limit) -> Result<bool> {
        let mut arguments = match self {
            Self::Container => vec!["ps", "--all", "--format", "{{.Names}}"],
            _ => vec![self.word(), "ls", "--format", "{{.Name}}"],
        };
        arguments.extend(["--filter", "label=app=k3d"]);
        Ok(docker(&arguments, limit)?.lines().any(|name| name == self.name(cluster)))
    }

    /// Docker refuses to remove a volume or a network that is in use.
    fn removal(self, cluster: &str) -> String {
        match self {
            Self::Container => format!("rm --force {}", self.name(cluster)),
            _ => format!("{} rm {}", self.word(), self.name(cluster)),
        }
    }
}

fn existing(cluster: &str, limit: Limit) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for part in Part::ALL {
        if part.exists(cluster, limit)? {
            parts.push(part);
        }
    }
    Ok(parts)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Creation {
    /// These are not ours.
    there_before: Vec<Part>,
}

impl Creation {
    /// Call before k3d makes anything. An earlier try's leftovers go first, or k3d would take them for another's.
    pub(super) fn begin(cluster: &str) -> Result<Self> {
        if let Some(earlier) = Self::unfinished(cluster)? {
            earlier.sweep(cluster, Limit::Question)?;
        }
        let there_before = match existing(cluster, Limit::Question) {
            Ok(parts) => parts,
            Err(error) if child::was_cut_short(&error) => return Err(error),
            // k3d can do without the docker program. Nothing that we could not look at is ours.
            Err(_) => Part::ALL.into(),
        };
        let creation = Self { there_before };
        state::write_private(&note_path(cluster)?, serde_json::to_vec(&creation)?)?;
        Ok(creation)
    }

    pub(super) fn unfinished(cluster: &str) -> Result<Option<Self>> {
        let note = state::read_trusted(&note_path(cluster)?)?;
        Ok(note.and_then(|note| serde_json::from_str(&note).ok()))
    }

    /// From here on the node's label speaks for the cluster.
    pub(super) fn finish(cluster: &str) -> Result<()> {
        state::remove_if_there(&note_path(cluster)?)
    }

    /// Removes all that the creation made, and then the note.
    pub(super) fn sweep(&self, cluster: &str, limit: Limit) -> Result<()> {
        // Someone else has made a cluster of this name since, on what was left.
        if find_within(cluster, limit)?.is_some_and(|listed| !listed.marked) {
            return Self::finish(cluster);
        }
        delete(cluster, limit)?;
        if self.there_before == Part::ALL {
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
pub(super) fn unclaimed(cluster: &str) -> Result<Vec<Finding>> {
    let finding = |part: Part| {
        let why = format!(
            "Docker {} {} is from a k3d cluster, and nothing shows it to be k3d-gpu's; `docker {}` removes it",
            part.word(),
            part.name(cluster),
            part.removal(cluster)
        );
        Finding::new(Reason::Unmarked, why)
    };
    Ok(existing(cluster, Limit::Glance)?.into_iter().map(finding).collect())
}
