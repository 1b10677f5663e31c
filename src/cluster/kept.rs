//! The kept sandboxes that `stop` and `down` tell of. A stopped cluster cannot be asked, so `stop` notes them.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};

use super::{driver::Driver, existing::Existing, k3d, target::Target};
use crate::{
    api,
    api::{SandboxClaim, WORK_FOLDERS, abilities::KEEPS_FILES, keys},
    apply::{Action, Change, Outcome, Report},
    finding::{Finding, Reason},
    k8s::{Connection, Meta, Object, PodExt, Source, controller_of, kinds},
    sys::{child, invocation, state, state::state_folder},
};

/// A cluster that is being removed may be broken, and must not hold that up for long.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_LIST_TIMEOUT: Duration = Duration::from_secs(60);
const CLOCK_SKEW: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(super) struct KeptClaim {
    namespace: String,
    name: String,
    #[serde(skip)]
    after_stop: Files,
}

/// What becomes of a sandbox's work folders.
#[derive(Clone, Copy, Default, PartialEq)]
enum Files {
    #[default]
    Stay,
    Lost,
    AlreadyGone,
}

pub(super) enum Kept {
    These(Vec<KeptClaim>),
    /// Why they could not be listed.
    Unknown(String),
    /// The cluster never became ready.
    Impossible,
}

fn file_of(cluster: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join(format!("kept-{cluster}.json")))
}

pub(super) fn remember(cluster: &str, claims: &[KeptClaim]) -> Result<()> {
    state::make_private_folder(&state_folder()?)?;
    state::write_private(&file_of(cluster)?, serde_json::to_vec(claims)?)
}

pub(super) fn forget(cluster: &str) -> Result<()> {
    state::remove_if_there(&file_of(cluster)?)
}

pub(super) async fn read(target: &Target, existing: &Existing) -> Kept {
    if matches!(existing, Existing::Local(folder) if !folder.was_ever_ready()) {
        return Kept::Impossible;
    }
    if !existing.runs_in_part() {
        let noted = file_of(&target.cluster).and_then(|file| state::read_trusted(&file)).ok().flatten();
        let noted = noted.and_then(|text| serde_json::from_str(&text).ok());
        return noted.map_or_else(|| Kept::Unknown("it was not running".into()), Kept::These);
    }
    let unknown = |error: anyhow::Error| Kept::Unknown(format!("{error:#}"));
    match existing.kubeconfig() {
        Ok(kubeconfig) => list(target, &kubeconfig, existing.driver()).await.map_or_else(unknown, Kept::These),
        // k3s has written no kubeconfig, and no `up` has stored one.
        Err(error)
            if existing.driver() == Driver::K3d
                && !child::was_cut_short(&error)
                && k3d::files::kubeconfig_path(&target.cluster).is_ok_and(|file| !file.exists()) =>
        {
            Kept::Impossible
        }
        Err(error) => unknown(error),
    }
}

async fn list(target: &Target, kubeconfig: &str, driver: Driver) -> Result<Vec<KeptClaim>> {
    let timeout = target.timeout.map_or(LIST_TIMEOUT, |timeout| timeout.min(LONGEST_LIST_TIMEOUT));
    let cluster = target.connect_to(kubeconfig)?.within(timeout);
    let claims = cluster.list_if_defined(&Source::all(&api::CLAIM)).await?;
    let pods: Vec<Pod> =
        cluster.list_as(&Source { labels: keys::NAME_HASH.into(), ..Source::all(&kinds::POD) }).await?;
    let noted = |claim: Object| KeptClaim {
        after_stop: files_after_stop(&claim, pod_of(&claim, &pods), driver),
        namespace: claim.id.namespace.unwrap_or_default(),
        name: claim.id.name,
    };
    Ok(claims.into_iter().filter(|claim| is_kept(claim, &cluster)).map(noted).collect())
}

/// All are but those on their way out, and those of a `run` that keeps nothing.
fn is_kept(claim: &Object, cluster: &Connection) -> bool {
    if claim.meta.terminating() {
        return false;
    }
    let expiry = claim.read::<SandboxClaim>().ok().and_then(|claim| claim.shutdown_time()?.timestamp());
    let Some(time_left) = expiry.map(|expiry| expiry.duration_since(cluster.now())) else { return true };
    let is_of_run = claim
        .meta
        .annotation(keys::MADE_BY)
        .is_some_and(|maker| maker.starts_with("run ") || maker.starts_with("batch "));
    // A kept sandbox with a persistent volume has no record of its pod either.
    let is_renewed = time_left.unsigned_abs() <= api::RUN_TTL + CLOCK_SKEW;
    let is_temporary = is_of_run && is_renewed && claim.meta.annotation(keys::KEPT_POD).is_none();
    time_left.is_positive() && !is_temporary
}

fn pod_of<'a>(claim: &Object, pods: &'a [Pod]) -> Option<&'a Pod> {
    let typed = claim.read::<SandboxClaim>().ok()?;
    let sandbox = typed.sandbox_name()?;
    let is_of_sandbox = |pod: &&Pod| controller_of(&pod.metadata).is_some_and(|owner| owner.name == sandbox);
    pods.iter().filter(|pod| pod.metadata.namespace == claim.id.namespace).find(is_of_sandbox)
}

/// k3d drains its node, so there every pod is replaced. On a local cluster only the containers are.
fn files_after_stop(claim: &Object, pod: Option<&Pod>, driver: Driver) -> Files {
    let kept_pod = claim.meta.annotation(keys::KEPT_POD);
    if kept_pod.is_some_and(|uid| pod.is_none_or(|pod| pod.metadata.uid() != uid || pod.has_ended())) {
        return Files::AlreadyGone;
    }
    let loses_some =
        |pod: &Pod| pod.metadata.annotation(KEEPS_FILES) == Some("false") || !has_work_folders_on_disk(pod);
    let are_in_container = claim.meta.annotation(keys::KEPT_CONTAINER).is_some() || pod.is_some_and(loses_some);
    if driver == Driver::K3d || are_in_container { Files::Lost } else { Files::Stay }
}

fn has_work_folders_on_disk(pod: &Pod) -> bool {
    let is_on_disk = |name: &str| {
        let volume = pod.volumes().iter().find(|volume| volume.name == name);
        volume.and_then(|volume| volume.empty_dir.as_ref()?.medium.as_deref()) != Some("Memory")
    };
    let mounts = pod.containers().first().and_then(|container| container.volume_mounts.as_deref()).unwrap_or_default();
    WORK_FOLDERS.iter().all(|(folder, _)| mounts.iter().any(|it| it.mount_path == *folder && is_on_disk(&it.name)))
}

/// What a `stop` has cost these sandboxes.
pub(super) fn warn_of_stop(claims: Vec<KeptClaim>, report: &mut Report) {
    for (files, cost) in [
        (Files::Stay, "keep their files, and their processes end"),
        (Files::Lost, "lose the files that are not on a persistent volume"),
    ] {
        let these = Vec::from_iter(claims.iter().filter(|claim| claim.after_stop == files));
        if !these.is_empty() {
            report.warn(format!("these kept sandboxes {cost}: {}", names(these)));
        }
    }
}

fn names<'a>(claims: impl IntoIterator<Item = &'a KeptClaim>) -> String {
    let name = |KeptClaim { namespace, name, .. }: &KeptClaim| {
        if namespace == api::PROFILE_NAMESPACE { name.clone() } else { format!("{namespace}/{name}") }
    };
    Vec::from_iter(claims.into_iter().map(name)).join(", ")
}

impl Kept {
    /// A local cluster that does not answer is stopped all the same: that is how it is repaired, and its volumes stay.
    pub(super) fn refusal_to_stop(&self, cluster: &str, driver: Driver) -> Option<Report> {
        let mut ways_out = Vec::new();
        let (summary, problems) = match self {
            Self::Unknown(why) if driver == Driver::K3d => {
                let summary = "with k3d a stop loses the files of kept sandboxes, and they could not be listed";
                (summary.into(), vec![Finding::new(Reason::ReadFailed, why)])
            }
            Self::Unknown(_) | Self::Impossible => return None,
            Self::These(claims) => {
                let losers = Vec::from_iter(claims.iter().filter(|claim| claim.after_stop == Files::Lost));
                if losers.is_empty() {
                    return None;
                }
                if let Some(KeptClaim { name, .. }) = losers.iter().find(|it| it.namespace == api::PROFILE_NAMESPACE) {
                    let effect = "save a sandbox's files; then remove it with `sandbox rm`, and stop again";
                    ways_out.push((format!("k3d-gpu sandbox cp {name}:/app {name}"), effect.into()));
                }
                let problem = |claim: &&KeptClaim| {
                    let id = api::CLAIM.at(&claim.namespace, &claim.name);
                    Finding::about(&id, Reason::InUse, "would lose the files that are not on a persistent volume")
                };
                let problems = losers.iter().map(problem).collect();
                (format!("a stop would lose the files of these kept sandboxes: {}", names(losers)), problems)
            }
        };
        let force = invocation::as_now("stop --force", cluster);
        ways_out.push((force, "stop anyway, and lose the files".into()));
        Some(Report { outcome: Outcome::Refused, summary: Some(summary), problems, ways_out, ..Report::default() })
    }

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
