//! The signals that ask a process to stop.

use std::task::Poll;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// From `catch` on, these signals no longer end the process; its owner must wait for `received`.
pub struct Stop(Vec<(SignalKind, Signal)>);

impl Stop {
    pub fn catch() -> Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        Ok(Self(kinds.into_iter().map(|kind| Ok((kind, signal(kind)?))).collect::<Result<_>>()?))
    }

    /// The exit code that a shell gives for the signal.
    pub async fn received(&mut self) -> u8 {
        std::future::poll_fn(|context| {
            let fired =
                self.0.iter_mut().find_map(|(kind, signal)| signal.poll_recv(context).is_ready().then_some(kind));
            fired.map_or(Poll::Pending, |kind| Poll::Ready(128 + kind.as_raw_value() as u8))
        })
        .await
    }
}
