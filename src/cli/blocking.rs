//! Runs a command on one thread.

use anyhow::Result;

pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(Box::pin(work));
    // A thread may still be blocked on stdin.
    runtime.shutdown_background();
    outcome
}
