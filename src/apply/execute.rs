//! The only code that changes or deletes a cluster's objects for the CLI.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};

use super::{
    Connection, Detail, Plan, Rejection, Report, Scope, Step, Write,
    connection::parse,
    fence::{self, Fence, Raised},
    lock::Lock,
    wait,
};
use crate::{
    finding::{Finding, Reason},
    object::{Id, Meta, Object, kinds},
    ownership::{US, judge, letting_go},
};

const AT_ONCE: usize = 16;

/// Sends one write. `version` replaces the title's, where a write of ours has moved it on.
pub(super) async fn send(
    cluster: &Connection,
    write: &Write,
    version: Option<&str>,
    dry: bool,
) -> Result<Option<Object>, Rejection> {
    const APPLY: &str = "application/apply-patch+yaml";
    const MERGE: &str = "application/merge-patch+json";
    let unchanged = |uid: &str, judged: &str| json!({"uid": uid, "resourceVersion": version.unwrap_or(judged)});
    let guarded = |mut body: Value, guard: Value| {
        json_patch::merge(&mut body, &json!({"metadata": guard}));
        body
    };
    let (mut method, mut path) = (Method::PATCH, write.id().path());
    let (media, force, body) = match write {
        // A CRD is never applied later, and an apply of one takes the server several times as long.
        Write::Create(object) if object.id.kind == kinds::CRD => {
            (method, path) = (Method::POST, kinds::CRD.path(None));
            ("application/json", "", object.to_json())
        }
        // No live object has this version, so the server creates it or answers 409. A POST would stall on a new CRD,
        // and our next apply would conflict with it.
        Write::Create(object) => (APPLY, "", guarded(object.to_json(), json!({"resourceVersion": "1"}))),
        Write::Update(title, object) => {
            (APPLY, "&force=true", guarded(object.to_json(), unchanged(title.uid(), title.version())))
        }
        Write::Patch(title, patch) | Write::Label(title, patch) => {
            (MERGE, "", guarded(patch.clone(), unchanged(title.uid(), title.version())))
        }
        Write::Widen(loan, patch) => (MERGE, "", guarded(patch.clone(), unchanged(loan.uid(), loan.version()))),
        Write::Delete(title) | Write::Collect(title) => {
            let dry_run = Vec::from_iter(dry.then_some("All"));
            let options = json!({"preconditions": unchanged(title.uid(), title.version()), "propagationPolicy": "Background", "dryRun": dry_run});
            let query = if dry { "?dryRun=All" } else { "" };
            return match cluster
                .send(Method::DELETE, &(title.id().path() + query), "application/json", Some(&options))
                .await
            {
                Ok(_) | Err(Rejection { code: 404, .. }) => Ok(None),
                Err(rejection) => Err(rejection),
            };
        }
    };
    let path = format!("{path}?fieldManager={US}{force}{}", if dry { "&dryRun=All" } else { "" });
    let answer = cluster.send(method, &path, media, Some(&body)).await?;
    parse(&write.id().kind, &answer).map(Some).map_err(|error| Rejection { code: 0, message: format!("{error:#}") })
}

/// One write outside a plan. Returns the object, unless it was deleted.
pub async fn perform(cluster: &Connection, write: &Write) -> Result<Option<Object>, Rejection> {
    send(cluster, write, None, false).await
}

/// Tries one write as a server-side dry run.
pub(crate) async fn rehearse(cluster: &Connection, write: &Write) -> Result<(), Rejection> {
    send(cluster, write, None, true).await.map(drop)
}

/// Deletes one object outside a plan if its own marks show it to be ours, and returns whether it existed.
pub async fn discard(cluster: &Connection, id: &Id) -> Result<bool> {
    let mut existed = false;
    while let Some(live) = cluster.get(id, Detail::Metadata).await? {
        existed = true;
        let verdict = judge(&live);
        let Some(title) = verdict.title() else {
            return verdict.finding(id, Reason::ForeignObject).map_or(Ok(true), |it| Err(it.into()));
        };
        let write = Write::Delete(title.clone());
        match perform(cluster, &write).await {
            Ok(_) => break,
            Err(Rejection { code: 409, .. }) => {}
            Err(rejection) => return Err(failure(&write, &rejection).into()),
        }
    }
    Ok(existed)
}

fn failure(write: &Write, rejection: &Rejection) -> Finding {
    let verb = match write {
        Write::Create(_) => "create it",
        Write::Delete(_) | Write::Collect(_) => "delete it",
        Write::Label(..) => "label it",
        _ => "update it",
    };
    Finding { object: Some(write.id().clone()), ..rejection.finding(Reason::WriteFailed, verb) }
}

/// The cluster is no longer as it was observed.
fn overtaken(rejection: &Rejection) -> bool {
    let passing =
        ["being terminated", "is terminating", fence::NAME].iter().any(|sign| rejection.message.contains(sign));
    matches!(rejection.code, 404 | 409) || passing
}

/// Tries the writes as server-side dry runs, and returns what would fail.
pub(super) async fn preflight(cluster: &Connection, plan: &Plan) -> Vec<Finding> {
    let mut writes: Vec<_> =
        plan.writes().filter(|write| !write.only_marks() && !matches!(write, Write::Collect(_))).collect();
    writes.dedup_by(|a, b| matches!((&a, &b), (Write::Delete(a), Write::Delete(b)) if a.id().kind == b.id().kind && a.id().namespace.is_some()));
    let tries = writes.into_iter().map(|write| async move {
        let write = plan.stand_ins.iter().find(|stand_in| stand_in.id() == write.id()).unwrap_or(write);
        let rejection = rehearse(cluster, write).await.err()?;
        // An earlier step makes its namespace or CRD. The right to patch has been checked by now; to create, not yet.
        if rejection.code == 404 && matches!(write, Write::Create(_)) && !may_create(cluster, write).await {
            return Some(failure(
                write,
                &Rejection { code: 403, message: "this user may not create its kind there".into() },
            ));
        }
        (!overtaken(&rejection)).then(|| failure(write, &rejection))
    });
    futures::stream::iter(tries).buffered(AT_ONCE).filter_map(std::future::ready).collect().await
}

async fn may_create(cluster: &Connection, write: &Write) -> bool {
    let id = write.id();
    let what = json!({"verb": "create", "group": id.kind.group, "resource": id.kind.plural, "namespace": id.namespace});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": what}});
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews?dryRun=All";
    let answer = cluster.send(Method::POST, path, "application/json", Some(&review)).await.unwrap_or_default();
    serde_json::from_slice::<Value>(&answer).ok().is_none_or(|review| review["status"]["allowed"] != false)
}

pub(super) enum Progress {
    Finished,
    /// Observe and plan again; with a finding, because something got in the way.
    Replan(Option<Finding>),
}

pub(super) struct Executor<'a> {
    cluster: &'a Connection,
    report: &'a RefCell<Report>,
    lock: &'a Lock,
    fence: &'a Fence,
    /// By UID, the versions that our own writes made.
    versions: RefCell<HashMap<String, String>>,
}

impl<'a> Executor<'a> {
    pub fn new(cluster: &'a Connection, report: &'a RefCell<Report>, lock: &'a Lock, fence: &'a Fence) -> Self {
        Self { cluster, report, lock, fence, versions: RefCell::default() }
    }

    pub async fn run(&self, steps: &[Step]) -> Result<Progress> {
        let changes_before = self.report.borrow().changes.len();
        for step in steps {
            let progress = match step {
                Step::Write(writes) if writes.iter().any(is_sweeping) => {
                    let list_is_fresh = self.report.borrow().changes.len() == changes_before;
                    self.sweep(writes, list_is_fresh).await?
                }
                Step::Write(writes) => self.write_all(writes).await?,
                Step::Wait(wait) => match wait::until(self.cluster, wait).await? {
                    wait::Ending::Met(_) => Progress::Finished,
                    wait::Ending::Vanished(finding) => Progress::Replan(Some(finding)),
                },
                Step::Fence(scope) if self.fence.settled(scope) => Progress::Finished,
                Step::Fence(scope) => self.raise_fence(scope).await?,
                Step::Lift => self.fence.lift(self.cluster).await.map(|()| Progress::Finished)?,
                Step::Replan => Progress::Replan(None),
            };
            if !matches!(progress, Progress::Finished) {
                return Ok(progress);
            }
        }
        Ok(Progress::Finished)
    }

    async fn raise_fence(&self, scope: &Scope) -> Result<Progress> {
        if let Raised::InDoubt(why) = self.fence.raise(self.cluster, self.lock, scope).await? {
            self.report.borrow_mut().warn(format!(
                "new objects cannot be held off ({why}), so k3d-gpu lists again before each delete; \
                 a short window remains in which a new object would be lost"
            ));
        }
        Ok(Progress::Replan(None))
    }

    /// With no fence to rely on, each delete of a CRD or a namespace comes straight after a list of its own.
    async fn sweep(&self, writes: &[Write], list_is_fresh: bool) -> Result<Progress> {
        if self.fence.is_up() {
            if self.fence.still_holds(self.cluster).await? {
                return self.write_all(writes).await;
            }
            let why = format!("someone keeps lifting the admission policy {}; run the command again", fence::NAME);
            return Ok(Progress::Replan(Some(Finding::new(Reason::WriteFailed, why))));
        }
        let Some(first) = writes.iter().find(|write| is_sweeping(write)).filter(|_| list_is_fresh) else {
            return Ok(Progress::Replan(None));
        };
        match self.write_all(std::slice::from_ref(first)).await? {
            Progress::Finished => Ok(Progress::Replan(None)),
            overtaken => Ok(overtaken),
        }
    }

    /// Lets every request in flight end, so that the report holds all that was changed.
    async fn write_all(&self, writes: &[Write]) -> Result<Progress> {
        for batch in writes.chunks(AT_ONCE) {
            self.lock.confirm(self.cluster).await?;
            let outcomes = futures::future::join_all(batch.iter().map(|write| self.write(write))).await;
            let mut rejected: Vec<_> =
                batch.iter().zip(outcomes).filter_map(|(write, outcome)| Some((write, outcome.err()?))).collect();
            rejected.sort_by_key(|(_, rejection)| overtaken(rejection));
            match rejected.first() {
                Some((write, rejection)) if overtaken(rejection) => {
                    tokio::time::sleep(Duration::from_millis(if rejection.code == 409 { 10 } else { 100 })).await;
                    return Ok(Progress::Replan(Some(failure(write, rejection))));
                }
                Some((write, rejection)) => return Err(failure(write, rejection).into()),
                None => {}
            }
        }
        Ok(Progress::Finished)
    }

    async fn write(&self, write: &Write) -> Result<(), Rejection> {
        let version = match write {
            Write::Update(title, _) | Write::Patch(title, _) | Write::Delete(title) => {
                self.versions.borrow().get(title.uid()).cloned()
            }
            _ => None,
        };
        match (send(self.cluster, write, version.as_deref(), false).await, write) {
            (Ok(written), _) => {
                self.report.borrow_mut().add_change(write.change());
                let Some(written) = written else { return Ok(()) };
                let version = written.meta.resource_version.clone().unwrap_or_default();
                if let Write::Widen(loan, _) = write
                    && let Some(patch) = letting_go(&written)
                {
                    send(self.cluster, &Write::Widen(loan.clone(), patch), Some(&version), false).await?;
                }
                self.versions.borrow_mut().insert(written.meta.uid().into(), version);
            }
            (Err(rejection), _) if write.only_marks() && !overtaken(&rejection) => {
                self.report.borrow_mut().warn(failure(write, &rejection).to_string())
            }
            (Err(Rejection { code: 403, .. }), Write::Collect(_)) => {}
            (Err(rejection), _) => return Err(rejection),
        }
        Ok(())
    }
}

/// Deleting a CRD or a namespace deletes all that is in it.
fn is_sweeping(write: &Write) -> bool {
    matches!(write, Write::Delete(title) if [kinds::CRD, kinds::NAMESPACE].contains(&title.id().kind))
}
