//! Tries a plan's writes as server-side dry runs, so that one that must fail does so before the first change.

use futures::StreamExt;

use super::{
    plan::Plan,
    send::{failure, rehearse},
    setback::is_overtaken,
    write::Write,
};
use crate::{
    finding::{Finding, Reason},
    k8s::{connection::Connection, error::ApiError, rights::may},
};

const AT_ONCE: usize = 16;

/// The plan, or a refusal if the cluster would reject a part of it.
pub(super) async fn preflight(cluster: &Connection, plan: Plan) -> Plan {
    let tries = worth_trying(&plan).into_iter().map(|write| problem_with(cluster, write));
    let problems: Vec<_> =
        futures::stream::iter(tries).buffered(AT_ONCE).filter_map(std::future::ready).collect().await;
    if problems.is_empty() {
        return plan;
    }
    let summary = if problems.iter().any(|problem| problem.reason == Reason::Forbidden) {
        "the cluster would reject some of the changes; ask its administrator for the rights that it names"
    } else {
        "the cluster would reject some of the changes; correct what it names, and run the command again"
    };
    Plan::refusal(summary, problems)
}

/// Without the writes that the command can do without. Of many deletes of one kind in a namespace, one stands for all.
fn worth_trying(plan: &Plan) -> Vec<&Write> {
    let mut writes = Vec::from_iter(plan.writes());
    writes.retain(|write| !write.only_marks() && !matches!(write, Write::Collect(_)));
    writes.dedup_by(|next, first| match (next, first) {
        (Write::Delete(next), Write::Delete(first)) => {
            next.id().kind == first.id().kind && next.id().namespace.is_some()
        }
        _ => false,
    });
    let or_stand_in = |write| plan.stand_ins.iter().find(|it| it.id() == Write::id(write)).unwrap_or(write);
    writes.into_iter().map(or_stand_in).collect()
}

async fn problem_with(cluster: &Connection, write: &Write) -> Option<Finding> {
    let error = rehearse(cluster, write).await.err()?;
    // An earlier step makes its namespace or CRD. The right to patch has been checked by now; to create, not yet.
    if error.code == 404 && matches!(write, Write::Create(_)) && !may(cluster, "create", write.id()).await {
        return Some(failure(write, &ApiError::new(403, "this user may not create its kind there")));
    }
    if is_overtaken(cluster, write, &error).await {
        return None;
    }
    Some(failure(write, &error))
}
