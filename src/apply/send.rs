//! The one way from a `Write` to the server.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::write::Write;
use crate::{
    finding::{Finding, Reason},
    id::Id,
    k8s::{
        ApiError, Connection, Detail, Meta, Object, STOPPED_FOR, covers, write,
        write::{Effect, Precondition},
    },
    ownership::{Title, judge},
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

/// Creates an object with a name that was drawn, so that a conflict is our own request, sent twice.
pub(crate) async fn create(cluster: &Connection, object: Object) -> Result<(), ApiError> {
    match perform(cluster, &Write::create(object)).await {
        Ok(_) | Err(ApiError { code: 409, .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Deletes one object outside a plan. If it has changed since, it is judged again; a namesake is left alone.
pub(crate) async fn delete(
    cluster: &Connection,
    mut title: Title,
    judge_again: impl AsyncFn(Object) -> Result<Option<Title>>,
) -> Result<()> {
    loop {
        let write = Write::Delete(title.clone());
        match perform(cluster, &write).await {
            Ok(_) => return Ok(()),
            Err(ApiError { code: 409, .. }) => {}
            Err(error) => bail!(failure(&write, &error)),
        }
        let live = cluster.get(title.id(), Detail::Metadata).await?.filter(|live| live.meta.uid() == title.uid());
        let Some(live) = live else { return Ok(()) };
        let Some(now) = judge_again(live).await? else { return Ok(()) };
        title = now;
    }
}

/// Deletes an object by its own marks, and fails if those show that it is not ours.
pub(crate) async fn delete_own(cluster: &Connection, id: &Id) -> Result<()> {
    let Some(live) = cluster.get(id, Detail::Metadata).await? else { return Ok(()) };
    delete_own_as_seen(cluster, live).await
}

pub(crate) async fn delete_own_as_seen(cluster: &Connection, seen: Object) -> Result<()> {
    let title_to = async |object: Object| {
        let verdict = judge(&object);
        verdict.finding(&object.id, Reason::ForeignObject).map_or(Ok(verdict.title().cloned()), |why| bail!(why))
    };
    let Some(title) = title_to(seen).await? else { return Ok(()) };
    delete(cluster, title, title_to).await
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

// These few writes need no title: to the node of a cluster that k3d-gpu made, and by that node to its pods.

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
