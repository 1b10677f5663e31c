//! Carries out the steps of one plan, in order, until they are done or the cluster must be observed again.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    time::Duration,
};

use anyhow::{Result, bail};
use futures::future::join_all;

use super::{
    fence,
    fence::Fence,
    lock::Lock,
    plan::{Scope, Step},
    report::Report,
    send::{failure, send},
    write::Write,
};
use crate::{
    finding::{Finding, Reason},
    id::Id,
    k8s,
    k8s::{ApiError, Connection, Detail, Fault, Meta, is_served, kinds, may, write::Effect},
    ownership::release_patch,
};

const AT_ONCE: usize = 16;
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(10);
/// A namespace, a CRD or a fence needs a moment to come or to go.
const PAUSE_AFTER_OTHER_FAILURE: Duration = Duration::from_millis(100);

pub(super) enum Progress {
    Finished,
    /// The next step needs a fresh look at the cluster.
    Replan,
    /// Something got in the way, and a new plan may get round it.
    Retry(Finding),
}

/// Why one write was not made.
struct WriteFailure {
    finding: Finding,
    /// `None` if a new plan would fail in the same way.
    replan_after: Option<Duration>,
}

pub(super) struct Executor<'a> {
    cluster: &'a Connection,
    report: &'a RefCell<Report>,
    lock: &'a Lock,
    fence: &'a Fence,
    /// By UID, the versions that our own writes made.
    versions: RefCell<HashMap<String, String>>,
    has_written: Cell<bool>,
}

impl<'a> Executor<'a> {
    pub(super) fn new(cluster: &'a Connection, report: &'a RefCell<Report>, lock: &'a Lock, fence: &'a Fence) -> Self {
        Self { cluster, report, lock, fence, versions: RefCell::default(), has_written: Cell::new(false) }
    }

    pub(super) async fn run(&self, steps: &[Step]) -> Result<Progress> {
        for step in steps {
            match self.take(step).await? {
                Progress::Finished => {}
                unfinished => return Ok(unfinished),
            }
        }
        Ok(Progress::Finished)
    }

    async fn take(&self, step: &Step) -> Result<Progress> {
        match step {
            Step::Write(writes) => match writes.iter().find(|write| write.is_cascading()) {
                None => self.write_all(writes).await,
                Some(_) if self.fence.is_up() => self.cascade_under_fence(writes).await,
                Some(first) => self.cascade_without_fence(first).await,
            },
            Step::Wait(wait) => match k8s::until(self.cluster, wait).await? {
                k8s::Ending::Met(_) => Ok(Progress::Finished),
                k8s::Ending::Vanished(finding) => Ok(Progress::Retry(finding)),
            },
            Step::Fence(scope) => self.raise_fence(scope).await,
            Step::Lift => self.fence.lift(self.cluster).await.map(|()| Progress::Finished),
            Step::Replan => Ok(Progress::Replan),
        }
    }

    /// What was listed before the fence stood says nothing of what is there now.
    async fn raise_fence(&self, scope: &Scope) -> Result<Progress> {
        if self.fence.settled(scope) {
            return Ok(Progress::Finished);
        }
        if let Some(why) = self.fence.raise(self.cluster, self.lock, scope).await? {
            self.report.borrow_mut().warn(format!(
                "new objects cannot be blocked ({why}), so k3d-gpu lists again before each delete; \
                 a short window remains in which a new object would be lost"
            ));
        }
        Ok(Progress::Replan)
    }

    async fn cascade_under_fence(&self, writes: &[Write]) -> Result<Progress> {
        if !self.fence.still_holds(self.cluster).await? {
            let why = format!("someone keeps removing the admission policy {}; run the command again", fence::NAME);
            return Ok(Progress::Retry(Finding::new(Reason::WriteFailed, why)));
        }
        self.write_all(writes).await
    }

    /// Each delete of a CRD or a namespace comes straight after a list of its own.
    async fn cascade_without_fence(&self, write: &Write) -> Result<Progress> {
        if self.has_written.get() {
            return Ok(Progress::Replan);
        }
        match self.write_all(std::slice::from_ref(write)).await? {
            Progress::Finished => Ok(Progress::Replan),
            retry => Ok(retry),
        }
    }

    /// Lets every request in flight end, so that the report holds all that was changed.
    async fn write_all(&self, writes: &[Write]) -> Result<Progress> {
        for batch in writes.chunks(AT_ONCE) {
            self.lock.confirm(self.cluster).await?;
            let outcomes = join_all(batch.iter().map(|write| self.try_write(write))).await;
            let failures = outcomes.into_iter().filter_map(Result::err);
            let Some(worst) = failures.min_by_key(|failure| failure.replan_after.is_some()) else { continue };
            let Some(pause) = worst.replan_after else { bail!(worst.finding) };
            tokio::time::sleep(pause).await;
            return Ok(Progress::Retry(worst.finding));
        }
        Ok(Progress::Finished)
    }

    async fn try_write(&self, write: &Write) -> Result<(), WriteFailure> {
        let Err(error) = self.write(write).await else { return Ok(()) };
        // The garbage collector has the right that we lack.
        if matches!(write, Write::Collect(_)) && error.code == 403 {
            return Ok(());
        }
        let finding = failure(write, &error);
        if is_outdated(self.cluster, write, &error).await {
            let pause = if error.code == 409 { PAUSE_AFTER_CONFLICT } else { PAUSE_AFTER_OTHER_FAILURE };
            return Err(WriteFailure { finding, replan_after: Some(pause) });
        }
        if write.only_marks() {
            self.report.borrow_mut().warn(finding.to_string());
            return Ok(());
        }
        Err(WriteFailure { finding, replan_after: None })
    }

    async fn write(&self, write: &Write) -> Result<(), ApiError> {
        let newer = self.version_we_made(write);
        let written = send(self.cluster, write, newer.as_deref(), Effect::Real).await?;
        self.has_written.set(true);
        self.report.borrow_mut().add_change(write.change());
        let Some(written) = written else { return Ok(()) };
        let version = written.meta.resource_version.clone().unwrap_or_default();
        if let Write::Widen(loan, _) = write
            && let Some(patch) = release_patch(&written)
        {
            send(self.cluster, &Write::Widen(loan.clone(), patch), Some(&version), Effect::Real).await?;
        }
        self.versions.borrow_mut().insert(written.meta.uid().into(), version);
        Ok(())
    }

    fn version_we_made(&self, write: &Write) -> Option<String> {
        match write {
            Write::Update(title, _) | Write::Patch(title, _) | Write::Delete(title) => {
                self.versions.borrow().get(title.uid()).cloned()
            }
            Write::Create(_) | Write::Label(..) | Write::Widen(..) | Write::Collect(_) => None,
        }
    }
}

/// Whether the write failed because the cluster is no longer as it was observed.
pub(super) async fn is_outdated(cluster: &Connection, write: &Write, error: &ApiError) -> bool {
    if matches!(error.code, 404 | 409) || error.fault == Fault::NamespaceIsTerminating {
        return true;
    }
    // A policy's denial always has the policy's name.
    if error.message.contains(fence::NAME) {
        return true;
    }
    matches!((write, error.code), (Write::Create(_), 403 | 405)) && is_crd_unavailable(cluster, write.id()).await
}

/// Whether the CRD is terminating or not yet served. The API server's refusal for that has no code of its own.
async fn is_crd_unavailable(cluster: &Connection, id: &Id) -> bool {
    let kind = &id.kind;
    if kind.group.is_empty() {
        return false;
    }
    match cluster.get(&kinds::CRD.named(&kind.resource()), Detail::Metadata).await {
        Ok(Some(crd)) => crd.meta.terminating(),
        // Rights are checked first, so a user who lacks them is also refused a kind that is still to come.
        Ok(None) => matches!(is_served(cluster, kind).await, Ok(false)) && may(cluster, "patch", id).await,
        Err(_) => false,
    }
}
