//! The signals that ask a process to stop. tokio tells async code of them. signal-hook does what tokio cannot: it tells code
//! that blocks the runtime, and lets the process die of a signal, as a shell expects.

use std::{
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
};

use anyhow::Result;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    flag, low_level,
};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::finding::{Finding, Reason};

const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

/// The signal that arrived last, or 0. Code that blocks cannot wait for `Stop::received`, and reads this.
static ARRIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(|| {
    let arrived = Arc::default();
    for signal in SIGNALS {
        // Fails only for a signal that cannot be caught.
        let _ = flag::register_usize(signal, Arc::clone(&arrived), signal as usize);
    }
    arrived
});
static CAUGHT: AtomicBool = AtomicBool::new(false);
/// While this is true, a signal ends the process as if it had no handler.
static ENDS_PROCESS: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// From `catch` on, these signals no longer end the process; its owner must wait for `received`.
pub(crate) struct Stop(Vec<(SignalKind, Signal)>);

impl Stop {
    pub(crate) fn catch() -> Result<Self> {
        LazyLock::force(&ARRIVED);
        CAUGHT.store(true, SeqCst);
        if let Some(ends_process) = ENDS_PROCESS.get() {
            ends_process.store(false, SeqCst);
        }
        let kinds = SIGNALS.map(SignalKind::from_raw);
        Ok(Self(kinds.into_iter().map(|kind| Ok((kind, signal(kind)?))).collect::<Result<_>>()?))
    }

    /// The outcome of the `work`, or else the exit code of a signal that comes first.
    pub(crate) async fn or_signal<T>(&mut self, work: impl Future<Output = T>) -> Result<T, u8> {
        tokio::select! {
            outcome = work => Ok(outcome),
            code = self.received() => Err(code),
        }
    }

    /// The same with an error, where `state` says what the signal has left.
    pub(crate) async fn or_interrupted<T>(&mut self, work: impl Future<Output = Result<T>>, state: &str) -> Result<T> {
        self.or_signal(work).await.map_err(|_| Finding::new(Reason::Interrupted, format!("interrupted; {state}")))?
    }

    /// The exit code that a shell gives for the signal.
    pub(crate) async fn received(&mut self) -> u8 {
        std::future::poll_fn(|context| {
            let fired =
                self.0.iter_mut().find_map(|(kind, signal)| signal.poll_recv(context).is_ready().then_some(kind));
            fired.map_or(Poll::Pending, |kind| Poll::Ready(128 + kind.as_raw_value() as u8))
        })
        .await
    }
}

/// From now on, Ctrl-Z does not stop the process.
pub(crate) fn catch_suspensions() -> Result<Signal> {
    Ok(signal(SignalKind::from_raw(signal_hook::consts::SIGTSTP))?)
}

/// Stops the process as Ctrl-Z would have, and returns when it is continued.
pub(crate) fn suspend() {
    let _ = low_level::emulate_default_handler(signal_hook::consts::SIGTSTP);
}

/// Whether a signal has asked this process to stop.
pub(crate) fn has_arrived() -> bool {
    let is_handled = CAUGHT.load(SeqCst) || ENDS_PROCESS.get().is_some();
    is_handled && ARRIVED.load(SeqCst) != 0
}

/// Lets a clean-up run after a signal. Another signal ends that too.
pub(crate) fn forget() {
    if has_arrived() {
        ARRIVED.store(0, SeqCst);
    }
}

/// Runs `work`, which watches `has_arrived`. A signal that would have ended the process meanwhile does so afterwards.
pub(super) fn deferring<T>(work: impl FnOnce() -> T) -> T {
    if CAUGHT.load(SeqCst) {
        return work();
    }
    LazyLock::force(&ARRIVED);
    let ends_process = ENDS_PROCESS.get_or_init(|| {
        let ends_process = Arc::default();
        for signal in SIGNALS {
            let _ = flag::register_conditional_default(signal, Arc::clone(&ends_process));
        }
        ends_process
    });
    ends_process.store(false, SeqCst);
    let outcome = work();
    ends_process.store(true, SeqCst);
    if has_arrived() {
        let _ = low_level::emulate_default_handler(ARRIVED.load(SeqCst) as i32);
    }
    outcome
}
