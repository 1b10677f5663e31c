//! Observe, plan, execute; and again whenever the cluster turns out to have changed.

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, bail};

use super::{
    execute::{Executor, Progress},
    fence::{self, Fence},
    fence_policy,
    lock::{self, Lock},
    plan::Plan,
    preflight::preflight,
    report::{Outcome, Report},
    write::Write,
};
use crate::{
    finding::{Finding, Reason},
    k8s::connection::Connection,
    process::signal::Stop,
};

const MOST_SETBACKS: u32 = 40;
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(15);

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
    let outcome = tokio::select! {
        outcome = run.start(mode) => outcome,
        _ = stop.received() => {
            let state = "interrupted; the changes listed were made and are marked as k3d-gpu's. Run the command again to finish";
            Err(Finding::new(Reason::Interrupted, state).into())
        }
    };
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
            return self.rehearse().await;
        }
        let (plan, standing, abandoned) =
            tokio::join!((self.planner)(), fence::standing(self.cluster), lock::abandoned(self.cluster));
        let mut plan = plan?;
        // What a dead run left is removed under the lock, even when there is nothing else to write.
        let must_tidy = !standing?.is_empty() || (abandoned && plan.problems.is_empty());
        let mut setbacks = 0;
        while !must_tidy && plan.writes().next().is_none() {
            match self.attempt(plan, &mut setbacks).await? {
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
            never = self.fence.tend(self.cluster, &self.lock) => never,
        }
    }

    async fn rehearse(&self) -> Result<()> {
        let plan = preflight(self.cluster, (self.planner)().await?).await;
        self.report.replace(Report::of_dry_run(plan));
        Ok(())
    }

    async fn change(&self) -> Result<()> {
        if fence::outlast_others(self.cluster, &self.lock).await? {
            self.warn(format!("lifted the admission policy {} that an earlier run left", fence_policy::NAME));
        }
        let mut plan = (self.planner)().await?;
        let mut is_checked = false;
        let mut setbacks = 0;
        loop {
            if !is_checked && plan.writes().next().is_some() {
                is_checked = true;
                plan = preflight(self.cluster, plan).await;
            }
            match self.attempt(plan, &mut setbacks).await? {
                Some(next) => plan = next,
                None => return Ok(()),
            }
        }
    }

    fn warn(&self, warning: String) {
        self.report.borrow_mut().warn(warning);
    }

    /// Executes a plan, and returns the next one if it did not finish.
    async fn attempt(&self, plan: Plan, setbacks: &mut u32) -> Result<Option<Plan>> {
        match Executor::new(self.cluster, &self.report, &self.lock, &self.fence).run(&plan.steps).await? {
            Progress::Finished => {
                self.report.borrow_mut().conclude(plan);
                return Ok(None);
            }
            Progress::Setback(finding) if *setbacks == MOST_SETBACKS => bail!(finding),
            Progress::Setback(_) => *setbacks += 1,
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
