//! Removes sandboxes that are in use.

use anyhow::{Result, bail};
use futures::future::try_join_all;

use super::find::no_such_sandbox;
use crate::{
    api,
    api::PROFILE_NAMESPACE,
    apply::{Outcome, Report, Write, delete},
    finding::{Finding, Reason},
    id::{Id, Kind},
    k8s::{Connection, Detail, Object, Source, kinds},
    ownership::{ObjectSummary, Title, Verdict, judge, mark_volumes},
};

enum Permission {
    Granted(Title),
    Refused(Finding),
    Gone,
}

/// Removes all of the named claims, or none if any is not ours to remove.
pub(crate) async fn remove(cluster: &Connection, names: &[String]) -> Result<Report> {
    let mut report = Report::default();
    let mut titles = Vec::new();
    for name in names {
        let id = api::CLAIM.at(PROFILE_NAMESPACE, name);
        let live = cluster.get(&id, Detail::Metadata).await?.ok_or_else(|| no_such_sandbox(cluster, name))?;
        match permission_for(cluster, &live).await? {
            Permission::Granted(title) => titles.push(title),
            Permission::Refused(finding) => report.problems.push(finding),
            Permission::Gone => return Err(no_such_sandbox(cluster, name)),
        }
    }
    if !report.problems.is_empty() {
        let summary = "k3d-gpu removes only its own sandboxes, and claims on its own pools that have no volume and no other installer; ask their owner";
        return Ok(Report { outcome: Outcome::Refused, summary: Some(summary.into()), ..report });
    }
    let judge_again = async |live: Object| match permission_for(cluster, &live).await? {
        Permission::Granted(title) => Ok(Some(title)),
        Permission::Refused(finding) => bail!(finding),
        Permission::Gone => Ok(None),
    };
    for title in titles {
        match delete(cluster, title.clone(), &judge_again).await {
            Ok(()) => report.changes.push(Write::Delete(title).change()),
            Err(error) => report.fail(error),
        }
    }
    Ok(report)
}

async fn permission_for(cluster: &Connection, live: &Object) -> Result<Permission> {
    let (id, verdict) = (&live.id, judge(live));
    Ok(match (verdict.finding(id, Reason::ForeignObject), verdict) {
        (_, Verdict::Ours(title)) => Permission::Granted(title),
        (Some(finding), Verdict::Unmarked) => as_use_of_our_pool(cluster, id, finding).await?,
        (finding, _) => finding.map_or(Permission::Gone, Permission::Refused),
    })
}

/// The rule by which `down` takes a claim of the SDK's along with its pool. `otherwise` is why it stays if that does not apply.
async fn as_use_of_our_pool(cluster: &Connection, id: &Id, otherwise: Finding) -> Result<Permission> {
    let kinds = api::KINDS.into_iter().chain([kinds::POD, kinds::VOLUME_CLAIM]);
    let sources = Vec::from_iter(kinds.map(|kind| Source::within(&kind, PROFILE_NAMESPACE)));
    let objects = try_join_all(sources.iter().map(|source| cluster.list_whole(source))).await?.concat();
    let mut summaries = Vec::from_iter(objects.iter().cloned().map(ObjectSummary::new));
    mark_volumes(&mut summaries);
    let Some((claim, summary)) = summaries.iter().find(|it| it.id == *id).and_then(|it| Some((it, it.claim.as_ref()?)))
    else {
        return Ok(Permission::Gone);
    };
    if summary.has_volume {
        return Ok(Permission::Refused(Finding::about(
            id,
            Reason::ClaimHasVolume,
            "has a volume, which would be deleted with it",
        )));
    }
    let named = |kind: Kind| objects.iter().find(|it| it.id == kind.at(PROFILE_NAMESPACE, &summary.pool));
    let pool = named(api::POOL).or_else(|| named(api::TEMPLATE)).map(judge);
    let title = pool.as_ref().and_then(Verdict::title).and_then(|ours| claim.as_use_of(ours));
    Ok(title.map_or(Permission::Refused(otherwise), Permission::Granted))
}
