//! The one way from a `Write` to the server.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::write::Write;
use crate::{
    finding::{Finding, Reason},
    id::Id,
    k8s::{
        ApiError, Connection, Detail, Object, STOPPED_FOR, covers, write,
        write::{Effect, Precondition},
    },
    ownership::{Title, Verdict, judge},
};

/// `newer` replaces the title's version, where a write of ours has moved the object on.
pub(super) async fn send(
    cluster: &Connection,
    write: &Write,
    newer: Option<&str>,
    effect: Effect,
) -> Result<Option<Object>, ApiError> {
    match write {
        Write::Create(object) => write::create(cluster, object, effect).await.map(Some),
        Write::Update(title, object) => write::apply(cluster, &as_titled(title, newer), object, effect).await.map(Some),
        Write::Patch(title, patch) | Write::Label(title, patch) => {
            write::patch(cluster, &as_titled(title, newer), patch, effect).await.map(Some)
        }
        Write::Widen(loan, patch) => {
            let live = Precondition { id: loan.id(), uid: loan.uid(), version: newer.unwrap_or(loan.version()) };
            write::patch(cluster, &live, patch, effect).await.map(Some)
        }
        Write::Delete(title) | Write::Collect(title) => {
            write::delete(cluster, &as_titled(title, newer), effect).await.map(|()| None)
        }
    }
}

fn as_titled<'a>(title: &'a Title, newer: Option<&'a str>) -> Precondition<'a> {
    Precondition { id: title.id(), uid: title.uid(), version: newer.unwrap_or(title.version()) }
}

/// One write outside a plan. Returns the object, unless it was deleted.
pub(crate) async fn perform(cluster: &Connection, write: &Write) -> Result<Option<Object>, ApiError> {
    send(cluster, write, None, Effect::Real).await
}

/// Tries one write as a server-side dry run.
pub(crate) async fn dry_run(cluster: &Connection, write: &Write) -> Result<(), ApiError> {
    send(cluster, write, None, Effect::DryRun).await.map(drop)
}

/// Deletes one object outside a plan if its own marks show it to be ours, and returns whether it existed.
pub(crate) async fn delete_if_ours(cluster: &Connection, id: &Id) -> Result<bool> {
    let Some(live) = cluster.get(id, Detail::Metadata).await? else { return Ok(false) };
    delete_seen_if_ours(cluster, live).await.map(|()| true)
}

/// The same for an object that has been read. If it has changed since, it is judged again; a namesake is left alone.
pub(crate) async fn delete_seen_if_ours(cluster: &Connection, mut seen: Object) -> Result<()> {
    loop {
        let verdict = judge(&seen);
        if let Some(finding) = verdict.finding(&seen.id, Reason::ForeignObject) {
            bail!(finding);
        }
        let Verdict::Ours(title) = verdict else { return Ok(()) };
        let write = Write::Delete(title);
        match perform(cluster, &write).await {
            Ok(_) => return Ok(()),
            Err(ApiError { code: 409, .. }) => {}
            Err(error) => bail!(failure(&write, &error)),
        }
        match cluster.get(&seen.id, Detail::Metadata).await? {
            Some(live) if live.meta.uid == seen.meta.uid => seen = live,
            _ => return Ok(()),
        }
    }
}

pub(crate) fn failure(write: &Write, error: &ApiError) -> Finding {
    let verb = match write {
        Write::Create(_) => "create it",
        Write::Delete(_) | Write::Collect(_) => "delete it",
        Write::Label(..) => "label it",
        Write::Update(..) | Write::Patch(..) | Write::Widen(..) => "update it",
    };
    Finding { object: Some(write.id().clone()), ..error.finding(Reason::WriteFailed, verb) }
}

/// Sets k3d-gpu's own keys on a node, removes those that are null, and returns whether that changed it.
pub(crate) async fn mark_node(cluster: &Connection, node: &Object, marks: &Value) -> Result<bool> {
    let present = json!({"labels": node.meta.labels, "annotations": node.meta.annotations});
    let mut marked = present.clone();
    json_patch::merge(&mut marked, marks);
    if covers(&present, &marked) && covers(&marked, &present) {
        return Ok(false);
    }
    let sent = write::patch_any_version(cluster, &node.id, json!({"metadata": marks})).await;
    sent.map_err(|error| error.finding(Reason::WriteFailed, format!("label {}", node.id)))?;
    Ok(true)
}

/// For a resource that neither kubelet nor a device plugin speaks for.
pub(crate) async fn offer_resource(cluster: &Connection, node: &Id, resource: &str, count: usize) -> Result<()> {
    let amount = json!({resource: count.to_string()});
    Ok(write::patch_status(cluster, node, json!({"capacity": amount, "allocatable": amount})).await?)
}

/// With its deadline past, kubelet fails the pod and frees its volumes.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) async fn stop_pod(cluster: &Connection, pod: &Id, uid: &str, why: &str) -> Result<()> {
    let patch = json!({
        "metadata": {"uid": uid, "annotations": {STOPPED_FOR: why}},
        "spec": {"activeDeadlineSeconds": 1},
    });
    Ok(write::patch_any_version(cluster, pod, patch).await?)
}
