//! What keeps one sandbox from taking the gateway. `docs/reference/gateway.md` states these.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(super) header_bytes: usize,
    pub(super) connections_of_a_sandbox: usize,
    /// For a request's whole header, and between requests.
    pub(super) header_time: Duration,
    /// With no byte in either direction. A model may think for minutes before its first.
    pub(super) idle_time: Duration,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        header_bytes: 64 << 10,
        connections_of_a_sandbox: 256,
        header_time: Duration::from_secs(30),
        idle_time: Duration::from_secs(600),
    };
}

/// A look-up holds a thread until the resolver answers, even if its caller has gone.
const LOOK_UPS_OF_A_SANDBOX: usize = 8;

/// What one sandbox has in use. Each of its connections holds a copy, so the copies count them.
#[derive(Clone)]
pub(super) struct Quota {
    connection: Arc<()>,
    look_ups: Arc<Semaphore>,
}

impl Quota {
    pub(super) fn new() -> Self {
        Self { connection: Arc::new(()), look_ups: Arc::new(Semaphore::new(LOOK_UPS_OF_A_SANDBOX)) }
    }

    /// The first copy is the server's own.
    pub(super) fn connections(&self) -> usize {
        Arc::strong_count(&self.connection) - 1
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.connections() > 0 || self.look_ups.available_permits() < LOOK_UPS_OF_A_SANDBOX
    }

    pub(super) async fn lookup_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.look_ups.clone().acquire_owned().await.ok()
    }
}

/// No holder leaves its value half-changed.
pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// When a connection last carried a byte.
#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<Instant>>);

impl Activity {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(super) fn touch(&self) {
        *locked(&self.0) = Instant::now();
    }

    pub(super) async fn idle_for(&self, idle_time: Duration) {
        loop {
            let deadline = *locked(&self.0) + idle_time;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}
