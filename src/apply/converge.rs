//! Observe, plan, execute; and again whenever the cluster turns out to have changed.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use anyhow::{Result, bail};

use super::{
    Connection, Outcome, Plan, Report, Write,
    execute::{self, Executor, Progress},
    fence::{self, Fence},
    lock,
};
use crate::{
    finding::{Finding, Reason},
    signal::Stop,
};

const MOST_SETBACKS: u32 = 40;
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Execute,
    DryRun,
}

struct Run<'a, P> {
    cluster: &'a Connection,
    planner: P,
    report: RefCell<Report>,
    locking: Cell<bool>,
}

/// `planner` observes the cluster and plans. The fence and the lock are given up however the run ends.
pub async fn converge(
    cluster: &Connection,
    mode: Mode,
    stop: &mut Stop,
    planner: impl AsyncFn() -> Result<Plan>,
) -> Report {
    let run = Run { cluster, planner, report: RefCell::default(), locking: Cell::new(false) };
    let mut fence = Fence::default();
    let outcome = tokio::select! {
        outcome = run.start(mode, &mut fence) => outcome,
        _ = stop.received() => {
            let state = "interrupted; the changes listed were made and are marked as k3d-gpu's. Run the command again to finish";
            Err(Finding::new(Reason::Interrupted, state).into())
        }
    };
    let mut report = run.report.take();
    let cluster = cluster.within(CLEAN_UP_WITHIN);
    for error in [outcome, fence.lift(&cluster).await].into_iter().filter_map(Result::err) {
        report.summary = None;
        report.fail(error);
    }
    if run.locking.get() {
        // A lease that cannot be deleted expires.
        let _ = tokio::time::timeout_at(cluster.deadline, lock::lease(&cluster).release()).await;
    }
    report
}

impl<P: AsyncFn() -> Result<Plan>> Run<'_, P> {
    async fn start(&self, mode: Mode, fence: &mut Fence) -> Result<()> {
        let (plan, standing, abandoned) =
            tokio::join!((self.planner)(), fence::standing(self.cluster), lock::abandoned(self.cluster));
        let (mut plan, fenced) = (plan?, !standing?.is_empty());
        if mode == Mode::DryRun {
            self.report.borrow_mut().changes = plan.writes().map(Write::change).collect();
            self.report.borrow_mut().outcome = Outcome::Planned;
            self.conclude(plan);
            return Ok(());
        }
        let tidy = fenced || (abandoned && plan.problems.is_empty());
        let mut setbacks = 0;
        while !tidy && plan.writes().next().is_none() {
            match self.attempt(plan, fence, &mut setbacks).await? {
                Some(next) => plan = next,
                None => return Ok(()),
            }
        }
        self.locking.set(true);
        let mut lease = lock::lease(self.cluster);
        if let Some(denial) = lock::take(self.cluster, &mut lease).await? {
            self.report
                .borrow_mut()
                .warn(format!("going on without the lock, so do not run k3d-gpu twice at once: {denial}"));
            return self.change(fence).await;
        }
        tokio::select! {
            outcome = self.change(fence) => outcome,
            () = async { while !lease.keep().await {} } => bail!(Finding::new(Reason::Locked, "another run took the lock; run the command again")),
        }
    }

    /// Under the lock, where a standing fence can only be a dead run's.
    async fn change(&self, fence: &mut Fence) -> Result<()> {
        let (plan, standing) = tokio::join!((self.planner)(), fence::standing(self.cluster));
        if !standing?.is_empty() {
            *fence = Fence::Rising;
            fence.lift(self.cluster).await?;
            self.report
                .borrow_mut()
                .warn(format!("lifted the admission policy {} that an earlier run left", fence::NAME));
        }
        let (mut plan, mut checked, mut setbacks) = (plan?, false, 0);
        loop {
            if !checked && plan.writes().next().is_some() {
                checked = true;
                let problems = execute::preflight(self.cluster, &plan).await;
                if !problems.is_empty() {
                    plan = Plan::refusal(
                        "the cluster would reject some of the changes; docs/ci.md lists the permissions needed",
                        problems,
                    );
                }
            }
            match self.attempt(plan, fence, &mut setbacks).await? {
                Some(next) => plan = next,
                None => return Ok(()),
            }
        }
    }

    /// Executes a plan, and returns the next one if it did not finish.
    async fn attempt(&self, plan: Plan, fence: &mut Fence, setbacks: &mut u32) -> Result<Option<Plan>> {
        match Executor::new(self.cluster, &self.report, fence).run(&plan.steps).await? {
            Progress::Finished => {
                self.conclude(plan);
                return Ok(None);
            }
            Progress::Replan(Some(finding)) if *setbacks == MOST_SETBACKS => return Err(finding.into()),
            Progress::Replan(setback) => *setbacks += u32::from(setback.is_some()),
        }
        drop(plan);
        (self.planner)().await.map(Some)
    }

    fn conclude(&self, plan: Plan) {
        let mut report = self.report.borrow_mut();
        if !plan.problems.is_empty() {
            let refused = plan.steps.is_empty() && report.changes.is_empty() && plan.summary.is_some();
            report.outcome = if refused { Outcome::Refused } else { Outcome::Failed };
        }
        plan.warnings.into_iter().for_each(|warning| report.warn(warning));
        (report.summary, report.kept, report.problems, report.ways_out) =
            (plan.summary, plan.kept, plan.problems, plan.ways_out);
    }
}
