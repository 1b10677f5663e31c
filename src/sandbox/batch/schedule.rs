//! Hands each job to a worker, starts workers while jobs wait, and tries a job that got no verdict once more.

use std::{
    collections::VecDeque,
    io,
    pin::pin,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use futures::{Stream, StreamExt};
use tokio::task::{JoinSet, LocalSet};
use tokio_util::sync::CancellationToken;

use super::{
    lines::{Line, Outcome},
    worker::{INTERRUPTED, Worker},
};
use crate::{
    k8s::Connection,
    sandbox::{
        claim::{Claim, ClaimOptions, MadeBy},
        job::Job,
        result::{EndReason, JobResult, seconds},
        snapshot::Snapshot,
    },
    sys::progress::say,
};

/// A service of the node that has died is back after some seconds.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// With no worker left, the jobs that wait are given up once workers have failed for this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);

pub(crate) struct Batch {
    pub(crate) cluster: Connection,
    pub(crate) pool: String,
    pub(crate) from: Option<Rc<Snapshot>>,
    pub(crate) at_once: usize,
    pub(crate) stop: CancellationToken,
}

struct Waiting {
    id: String,
    job: Job,
    stdin: String,
    since: Instant,
    is_second_try: bool,
}

enum Event {
    Started(Result<Worker>),
    Ended(Worker, Box<Waiting>, Box<Outcome>),
    Released,
}

struct Scheduler<'a> {
    batch: &'a Batch,
    queue: VecDeque<Waiting>,
    idle: Vec<Worker>,
    starting: usize,
    running: usize,
    tasks: JoinSet<Event>,
    /// Since when no worker has started.
    failing_since: Option<Instant>,
    /// Ends the waits for sandboxes that no job needs any more.
    is_over: CancellationToken,
}

impl Batch {
    /// It reads only as far ahead as it has workers. Whatever ends it, it releases its sandboxes first.
    pub(crate) async fn run(
        &self,
        lines: impl Stream<Item = io::Result<Line>>,
        mut write: impl AsyncFnMut(Outcome) -> Result<()>,
    ) -> Result<()> {
        let mut scheduler = Scheduler {
            batch: self,
            queue: VecDeque::new(),
            idle: Vec::new(),
            starting: 0,
            running: 0,
            tasks: JoinSet::new(),
            failing_since: None,
            is_over: self.stop.child_token(),
        };
        let working = async {
            let outcome = scheduler.work_through(lines, &mut write).await;
            scheduler.wind_up().await;
            outcome
        };
        LocalSet::new().run_until(working).await
    }
}

impl Scheduler<'_> {
    async fn work_through(
        &mut self,
        lines: impl Stream<Item = io::Result<Line>>,
        write: &mut impl AsyncFnMut(Outcome) -> Result<()>,
    ) -> Result<()> {
        let stop = &self.batch.stop;
        let mut lines = pin!(lines);
        let mut is_reading = true;
        while is_reading || self.running > 0 || !self.queue.is_empty() {
            self.dispatch();
            let outcomes = tokio::select! {
                biased;
                () = stop.cancelled(), if is_reading || !self.queue.is_empty() => {
                    is_reading = false;
                    self.give_up(|| JobResult::new(EndReason::Interrupted, INTERRUPTED))
                }
                Some(event) = self.tasks.join_next() => self.handle(event?),
                line = lines.next(), if is_reading && self.queue.len() < self.batch.at_once => {
                    let line = line.transpose().context("cannot read the jobs")?;
                    is_reading = line.is_some();
                    Vec::from_iter(line.and_then(|line| self.enqueue(line)))
                }
            };
            for outcome in outcomes {
                write(outcome).await?;
            }
        }
        Ok(())
    }

    /// A bad line has its outcome at once.
    fn enqueue(&mut self, Line { id, job }: Line) -> Option<Outcome> {
        match job {
            Ok((job, stdin)) => {
                self.queue.push_back(Waiting { id, job, stdin, since: Instant::now(), is_second_try: false })
            }
            Err(error) => return Some(Outcome::without_output(id, JobResult::failed(EndReason::NotStarted, error))),
        }
        None
    }

    fn dispatch(&mut self) {
        while !self.is_over.is_cancelled()
            && !self.queue.is_empty()
            && let Some(worker) = self.idle.pop()
        {
            match self.queue.pop_front_if(|_| worker.is_usable()) {
                Some(waiting) => self.start_job(worker, waiting),
                None => self.release(worker),
            }
        }
        while !self.is_over.is_cancelled()
            && self.starting < self.queue.len()
            && self.starting + self.running < self.batch.at_once
        {
            self.start_worker();
        }
    }

    fn start_job(&mut self, mut worker: Worker, waiting: Waiting) {
        self.running += 1;
        let stop = self.is_over.clone();
        self.tasks.spawn_local(async move {
            let waited = waiting.since.elapsed();
            let mut outcome = worker.run(&waiting.id, &waiting.job, &waiting.stdin, &stop).await;
            outcome.result.wait_seconds = seconds(waited);
            Event::Ended(worker, waiting.into(), outcome.into())
        });
    }

    fn start_worker(&mut self) {
        self.starting += 1;
        let options = ClaimOptions {
            pool: Some(self.batch.pool.clone()),
            maker: MadeBy::Batch,
            // A node's layer goes below each job's container instead.
            from: self.batch.from.clone().filter(|snapshot| snapshot.on_node().is_none()),
            ..ClaimOptions::default()
        };
        let claim = Rc::new(Claim::new(&self.batch.cluster.afresh(), options));
        let (from, is_over) = (self.batch.from.clone(), self.is_over.clone());
        self.tasks.spawn_local(async move {
            let starting = Worker::start(claim.clone(), from.as_deref());
            let started = is_over.run_until_cancelled(starting).await.context("interrupted").flatten();
            if started.is_err() {
                release(&claim).await;
                is_over.run_until_cancelled(tokio::time::sleep(PAUSE_AFTER_FAILURE)).await;
            }
            Event::Started(started)
        });
    }

    fn release(&mut self, worker: Worker) {
        let claim = worker.claim;
        self.tasks.spawn_local(async move {
            release(&claim).await;
            Event::Released
        });
    }

    fn handle(&mut self, event: Event) -> Vec<Outcome> {
        match event {
            Event::Started(Ok(worker)) => {
                self.starting -= 1;
                self.failing_since = None;
                self.idle.push(worker);
            }
            Event::Started(Err(error)) => {
                self.starting -= 1;
                let has_worker = self.running > 0 || !self.idle.is_empty();
                if !has_worker && self.failing_since.get_or_insert_with(Instant::now).elapsed() > GIVE_UP_AFTER {
                    return self.give_up(|| JobResult::failed(EndReason::NotStarted, anyhow!("{error:#}")));
                }
            }
            Event::Ended(worker, waiting, outcome) => {
                self.running -= 1;
                let reason = outcome.result.reason;
                // What has cost this one its connection may have cost the idle ones theirs, unnoticed.
                let doubtful =
                    if reason == EndReason::SandboxLost { std::mem::take(&mut self.idle) } else { Vec::new() };
                doubtful.into_iter().for_each(|worker| self.release(worker));
                if worker.is_usable() {
                    self.idle.push(worker)
                } else {
                    self.release(worker)
                }
                if reason.is_verdict() || waiting.is_second_try || self.is_over.is_cancelled() {
                    return vec![*outcome];
                }
                let job = Job { record: Default::default(), ..waiting.job };
                self.queue.push_front(Waiting { job, is_second_try: true, ..*waiting });
            }
            Event::Released => {}
        }
        Vec::new()
    }

    fn give_up(&mut self, result: impl Fn() -> JobResult) -> Vec<Outcome> {
        self.queue.drain(..).map(|waiting| Outcome::without_output(waiting.id, result())).collect()
    }

    async fn wind_up(&mut self) {
        self.is_over.cancel();
        loop {
            std::mem::take(&mut self.idle).into_iter().for_each(|worker| self.release(worker));
            match self.tasks.join_next().await {
                Some(event) => drop(event.map(|event| self.handle(event))),
                None => return,
            }
        }
    }
}

async fn release(claim: &Claim) {
    if let Err(error) = claim.release().await {
        say(format!("warning: a sandbox is left to expire: {error:#}"));
    }
}
