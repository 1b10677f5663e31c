//! Observe, plan, execute; and again whenever the cluster turns out to have changed.

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, bail};
use futures::StreamExt;

use super::{
    execute::{Executor, Progress, is_outdated},
    fence,
    fence::Fence,
    lock,
    lock::Lock,
    plan::Plan,
    report::{Outcome, Report},
    send::{dry_run, failure},
    write::Write,
};
use crate::{
    finding::{Finding, Reason},
    k8s::{ApiError, Connection, may},
    sys::signal::Stop,
};

const MAX_RETRIES: u32 = 40;
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Execute,
    DryRun,
}

struct Convergence<'a, P> {
    cluster: &'a Connection,
    planner: P,
    report: RefCell<Report>,
    lock: Lock,
    fence: Fence,
}

/// `planner` observes the cluster and plans. The fence and the lock are given up however the run ends.
pub(crate) async fn converge(
    cluster: &Connection,
    mode: Mode,
    stop: &mut Stop,
    planner: impl AsyncFn() -> Result<Plan>,
) -> Report {
    let run =
        Convergence { cluster, planner, report: RefCell::default(), lock: Lock::default(), fence: Fence::default() };
    let state = "the changes listed were made and are marked as k3d-gpu's. Run the command again to finish";
    let outcome = stop.or_interrupted(run.start(mode), state).await;
    let mut report = run.report.take();
    let cluster = cluster.within(CLEAN_UP_WITHIN);
    for error in [outcome, run.fence.lift(&cluster).await].into_iter().filter_map(Result::err) {
        report.summary = None;
        report.fail(error);
    }
    run.lock.release(&cluster).await;
    report
}

impl<P: AsyncFn() -> Result<Plan>> Convergence<'_, P> {
    async fn start(&self, mode: Mode) -> Result<()> {
        if mode == Mode::DryRun {
            let plan = preflight(self.cluster, (self.planner)().await?).await;
            self.report.replace(Report::of_dry_run(plan));
            return Ok(());
        }
        let (plan, existing, abandoned) =
            tokio::join!((self.planner)(), fence::existing(self.cluster), lock::abandoned(self.cluster));
        let mut plan = plan?;
        // What a dead run left is removed under the lock, even when there is nothing else to write.
        let must_tidy = !existing?.is_empty() || (abandoned && plan.problems.is_empty());
        let mut retries = 0;
        while !must_tidy && plan.writes().next().is_none() {
            match self.attempt(plan, &mut retries).await? {
                Some(next) => plan = next,
                None => return Ok(()),
            }
        }
        if let Some(denial) = self.lock.take(self.cluster).await? {
            self.warn(format!("going on without the lock, so do not run k3d-gpu twice at once: {denial}"));
        }
        tokio::select! {
            outcome = self.change() => outcome,
            loss = self.lock.keep(self.cluster) => Err(loss.into()),
            never = self.fence.keep_alive(self.cluster, &self.lock) => never,
        }
    }

    async fn change(&self) -> Result<()> {
        if fence::await_other_fences(self.cluster, &self.lock).await? {
            self.warn(format!("removed the admission policy {} that an earlier run left", fence::NAME));
        }
        let mut plan = (self.planner)().await?;
        let mut is_checked = false;
        let mut retries = 0;
        loop {
            if !is_checked && plan.writes().next().is_some() {
                is_checked = true;
                plan = preflight(self.cluster, plan).await;
            }
            match self.attempt(plan, &mut retries).await? {
                Some(next) => plan = next,
                None => return Ok(()),
            }
        }
    }

    fn warn(&self, warning: String) {
        self.report.borrow_mut().warn(warning);
    }

    /// Executes a plan, and returns the next one if it did not finish.
    async fn attempt(&self, plan: Plan, retries: &mut u32) -> Result<Option<Plan>> {
        match Executor::new(self.cluster, &self.report, &self.lock, &self.fence).run(&plan.steps).await? {
            Progress::Finished => {
                self.report.borrow_mut().conclude(plan);
                return Ok(None);
            }
            Progress::Retry(finding) if *retries == MAX_RETRIES => bail!(finding),
            Progress::Retry(_) => *retries += 1,
            Progress::Replan => {}
        }
        drop(plan);
        (self.planner)().await.map(Some)
    }
}

impl Report {
    pub(crate) fn of_dry_run(plan: Plan) -> Self {
        let mut report = Self { outcome: Outcome::Planned, ..Self::default() };
        plan.writes().map(Write::change).for_each(|change| report.add_change(change));
        report.conclude(plan);
        report
    }

    /// Takes over what the last plan of a run has to say.
    fn conclude(&mut self, plan: Plan) {
        if !plan.problems.is_empty() {
            let is_refusal = plan.steps.is_empty() && self.changes.is_empty() && plan.summary.is_some();
            self.outcome = if is_refusal { Outcome::Refused } else { Outcome::Failed };
        }
        plan.warnings.into_iter().for_each(|warning| self.warn(warning));
        self.summary = plan.summary;
        self.kept = plan.kept;
        self.problems = plan.problems;
        self.ways_out = plan.ways_out;
    }
}

/// The plan, or a refusal if the cluster would reject a part of it.
async fn preflight(cluster: &Connection, plan: Plan) -> Plan {
    let tries = worth_trying(&plan).into_iter().map(|write| problem_with(cluster, write));
    let problems: Vec<_> =
        futures::stream::iter(tries).buffered(AT_ONCE).filter_map(std::future::ready).collect().await;
    if problems.is_empty() {
        return plan;
    }
    let summary = if problems.iter().any(|problem| problem.reason == Reason::Forbidden) {
        "the cluster would reject some of the changes; ask its administrator for the permissions named here"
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
    let or_stand_in = |write| plan.dry_run_substitutes.iter().find(|it| it.id() == Write::id(write)).unwrap_or(write);
    writes.into_iter().map(or_stand_in).collect()
}

async fn problem_with(cluster: &Connection, write: &Write) -> Option<Finding> {
    let error = dry_run(cluster, write).await.err()?;
    // An earlier step makes its namespace or CRD. The right to patch has been checked by now; to create, not yet.
    if error.code == 404 && matches!(write, Write::Create(_)) && !may(cluster, "create", write.id()).await {
        return Some(failure(write, &ApiError::new(403, "this user may not create its kind there")));
    }
    if is_outdated(cluster, write, &error).await {
        return None;
    }
    Some(failure(write, &error))
}
