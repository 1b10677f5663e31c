//! Runs a command on one thread, until it ends or a signal does.

use anyhow::{Result, bail};

use super::output::Output;
use crate::{
    apply::report::Report,
    finding::{Finding, Reason},
    process::signal::Stop,
};

pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(Box::pin(work));
    // A thread may still be blocked on stdin.
    runtime.shutdown_background();
    outcome
}

pub(super) async fn interruptible(work: impl Future<Output = Result<Report>>, next_step: &str) -> Result<Output> {
    let mut stop = Stop::catch()?;
    let outcome = tokio::select! {
        outcome = work => Some(outcome),
        _ = stop.received() => None,
    };
    match outcome {
        Some(Ok(report)) => Ok(Output::Report(report)),
        Some(Err(error)) if Reason::of(&error) != Reason::Interrupted => Err(error),
        _ => bail!(Finding::new(Reason::Interrupted, format!("interrupted; {next_step}"))),
    }
}
