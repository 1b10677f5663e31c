//! Removes kept sandboxes.

use anyhow::Result;

use super::find::no_such_sandbox;
use crate::{
    api::{self, PROFILE_NAMESPACE},
    apply::{
        report::{Outcome, Report},
        send::discard,
        write::Write,
    },
    finding::Reason,
    k8s::{connection::Connection, source::Detail},
    ownership::{judge::judge, verdict::Verdict},
};

/// Removes all of the named claims, or none if any is not ours.
pub async fn remove(cluster: &Connection, names: &[String]) -> Result<Report> {
    let mut report = Report::default();
    let mut ours = Vec::new();
    for name in names {
        let id = api::CLAIM.at(PROFILE_NAMESPACE, name);
        let live = cluster.get(&id, Detail::Metadata).await?.ok_or_else(|| no_such_sandbox(cluster, name))?;
        match judge(&live) {
            Verdict::Ours(title) => ours.push(title),
            other => report.problems.extend(other.finding(&id, Reason::ForeignObject)),
        }
    }
    if !report.problems.is_empty() {
        let summary = Some("k3d-gpu removes only the sandboxes that `sandbox run` made; ask their owner".into());
        return Ok(Report { outcome: Outcome::Refused, summary, ..report });
    }
    for title in ours {
        match discard(cluster, title.id()).await {
            Ok(_) => report.changes.push(Write::Delete(title).change()),
            Err(error) => report.fail(error),
        }
    }
    Ok(report)
}
