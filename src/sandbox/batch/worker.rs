//! A sandbox that a batch has claimed. On a local node it runs job after job, each in a new container. Anywhere else it runs
//! one job itself.

use std::{cell::RefCell, rc::Rc};

use anyhow::Result;
use futures::StreamExt;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::lines::Outcome;
use crate::sandbox::{
    capped::Capped,
    claim::Claim,
    handle::Handle,
    job::{Caller, Job},
    node::JobContainers,
    result::{EndReason, JobResult},
    runner::{Runner, Streams},
    snapshot::Snapshot,
};

/// Of each stream, at each end.
const KEPT: usize = 512 << 10;
pub(super) const INTERRUPTED: u8 = 130;

pub(super) struct Worker {
    pub(super) claim: Rc<Claim>,
    place: Place,
    _renewals: AbortOnDropHandle<()>,
}

enum Place {
    Containers(Box<JobContainers>),
    Sandbox(Box<Handle>),
    Spent,
}

impl Worker {
    pub(super) async fn start(claim: Rc<Claim>, from: Option<&Snapshot>) -> Result<Self> {
        let sandbox = claim.acquire().await?;
        let renewed = claim.clone();
        let renewing = async move { renewed.renewing(std::future::pending()).await };
        let _renewals = AbortOnDropHandle::new(tokio::task::spawn_local(renewing));
        let layer = from.and_then(Snapshot::on_node);
        let place = if layer.is_some() || (from.is_none() && sandbox.has_layer_on_node()) {
            from.iter().try_for_each(|snapshot| snapshot.require_fit(&sandbox))?;
            Place::Containers(JobContainers::start(sandbox, layer.map(String::from)).await?.into())
        } else {
            Place::Sandbox(sandbox.into())
        };
        Ok(Self { claim, place, _renewals })
    }

    pub(super) fn is_usable(&self) -> bool {
        match &self.place {
            Place::Containers(containers) => containers.is_usable(),
            Place::Sandbox(_) => true,
            Place::Spent => false,
        }
    }

    pub(super) async fn run(&mut self, id: &str, job: &Job, stdin: &str, stop: &CancellationToken) -> Outcome {
        let (mut stdout, mut stderr) = (Capped::keeping(KEPT), Capped::keeping(KEPT));
        let warnings = RefCell::new(Vec::new());
        let tell = |line: &str| warnings.borrow_mut().extend(line.strip_prefix("warning: ").map(String::from));
        let interrupts = futures::stream::once(stop.cancelled()).map(|()| Ok(INTERRUPTED)).boxed_local();
        let streams = Streams::new(stdin.as_bytes(), stdout.writer(), stderr.writer());
        let caller = Caller { streams, interrupts, tell: &tell };
        let mut result = match std::mem::replace(&mut self.place, Place::Spent) {
            Place::Containers(containers) => {
                containers.begin_job();
                let result = run_in(&*containers, job, caller, stop).await;
                if result.reason != EndReason::SandboxLost {
                    self.place = Place::Containers(containers);
                }
                result
            }
            Place::Sandbox(sandbox) => run_in(&*sandbox, job, caller, stop).await,
            Place::Spent => {
                drop(caller);
                JobResult::failed(EndReason::SandboxLost, anyhow::anyhow!("its sandbox has been used"))
            }
        };
        // `run` prints why a program cannot be started.
        if result.reason == EndReason::NotStarted && result.error.is_none() {
            result.error = result.note.take().map(|note| anyhow::anyhow!("{}", note.trim_start_matches("error: ")));
        }
        Outcome {
            id: id.into(),
            result: JobResult { sandbox: Some(self.claim.name()), ..result },
            truncated: stdout.is_cut() || stderr.is_cut(),
            stdout: stdout.text(),
            stderr: stderr.text(),
            warnings: warnings.take(),
        }
    }
}

async fn run_in(runner: &impl Runner, job: &Job, caller: Caller<'_>, stop: &CancellationToken) -> JobResult {
    match stop.run_until_cancelled(job.copy_inputs(runner, caller.tell)).await {
        Some(Ok(())) => job.run(runner, caller).await,
        Some(Err(error)) => JobResult::failed(EndReason::NotStarted, error),
        None => JobResult::new(EndReason::Interrupted, INTERRUPTED),
    }
}
