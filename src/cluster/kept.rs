//! The kept sandboxes that `stop` and `down` tell of. A stopped cluster cannot be asked, so `stop` notes them.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{driver::Driver, existing::Existing, target::Target};
use crate::{
    api::{self, SandboxClaim, keys},
    apply::report::{Action, Change, Report},
    config::state::{self, state_folder},
    k8s::{meta::Meta, object::Object, source::Source},
};

/// A cluster that is being removed may be broken, and must not hold that up for long.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WITH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(super) struct KeptClaim {
    namespace: String,
    name: String,
    /// Its work folders are volumes of its pod.
    #[serde(skip)]
    outlasts_container: bool,
}

pub(super) enum Kept {
    These(Vec<KeptClaim>),
    /// Why they could not be listed.
    Unknown(String),
    /// The cluster never became ready.
    Impossible,
}

fn note(cluster: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join(format!("kept-{cluster}.json")))
}

pub(super) fn remember(cluster: &str, claims: &[KeptClaim]) -> Result<()> {
    state::make_private_folder(&state_folder()?)?;
    state::write_private(&note(cluster)?, serde_json::to_vec(claims)?)
}

pub(super) fn forget(cluster: &str) -> Result<()> {
    state::remove_if_there(&note(cluster)?)
}

pub(super) async fn read(target: &Target, existing: &Existing) -> Kept {
    let runs = match existing {
        Existing::Local(folder) if !folder.was_ever_ready() => return Kept::Impossible,
        Existing::Local(folder) => folder.init().is_some(),
        Existing::K3d(cluster) => cluster.runs(),
    };
    if runs {
        return ask(target, existing).await.map_or_else(|error| Kept::Unknown(format!("{error:#}")), Kept::These);
    }
    let noted = note(&target.cluster).and_then(|file| state::read_trusted(&file)).ok().flatten();
    let noted = noted.and_then(|text| serde_json::from_str(&text).ok());
    noted.map_or_else(|| Kept::Unknown("it was not running".into()), Kept::These)
}

async fn ask(target: &Target, existing: &Existing) -> Result<Vec<KeptClaim>> {
    let patience = target.timeout.map_or(PATIENCE, |timeout| timeout.min(PATIENCE_WITH_TIMEOUT));
    let cluster = target.connect_to(&existing.kubeconfig()?)?.within(patience);
    let claims = cluster.list_if_defined(&Source::all(&api::CLAIM)).await?;
    // One that cannot be read may be kept.
    let expires = |claim: &Object| claim.read::<SandboxClaim>().is_ok_and(|claim| claim.shutdown_time().is_some());
    let noted = |claim: Object| KeptClaim {
        outlasts_container: claim.meta.annotation(keys::KEPT_POD).is_some()
            && claim.meta.annotation(keys::KEPT_CONTAINER).is_none(),
        namespace: claim.id.namespace.unwrap_or_default(),
        name: claim.id.name,
    };
    Ok(claims.into_iter().filter(|claim| !expires(claim) && !claim.meta.terminating()).map(noted).collect())
}

/// What a `stop` costs these sandboxes. k3d drains its node, so there every pod is replaced.
pub(super) fn warn_of_stop(claims: Vec<KeptClaim>, driver: Driver, report: &mut Report) {
    let (spared, emptied): (Vec<_>, Vec<_>) =
        claims.into_iter().partition(|claim| driver == Driver::Local && claim.outlasts_container);
    if !spared.is_empty() {
        report.warn(format!("these kept sandboxes keep /app and /tmp, and their processes end: {}", names(&spared)));
    }
    if !emptied.is_empty() {
        report.warn(format!("these kept sandboxes lose the files that are not on a volume: {}", names(&emptied)));
    }
}

fn names(claims: &[KeptClaim]) -> String {
    let name = |KeptClaim { namespace, name, .. }: &KeptClaim| {
        if namespace == api::PROFILE_NAMESPACE { name.clone() } else { format!("{namespace}/{name}") }
    };
    Vec::from_iter(claims.iter().map(name)).join(", ")
}

impl Kept {
    /// For the report of a `down` that removed them.
    pub(super) fn add_to(self, report: &mut Report) {
        match self {
            Self::Impossible => {}
            Self::Unknown(why) => report.warn(format!("any kept sandboxes are gone, but could not be listed: {why}")),
            Self::These(claims) => {
                if !claims.is_empty()
                    && let Some(summary) = &mut report.summary
                {
                    *summary += &format!(", and with it these kept sandboxes: {}", names(&claims));
                }
                report.changes.extend(claims.iter().map(|claim| Change {
                    object: api::CLAIM.at(&claim.namespace, &claim.name),
                    owner: None,
                    evidence: "a kept sandbox, which went with its cluster".into(),
                    action: Action::Deleted,
                }));
            }
        }
    }
}
