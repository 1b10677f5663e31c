//! The user's terminal while a command has it.

use futures::{StreamExt, stream::BoxStream};
use nix::sys::termios::{self, SetArg, Termios};
use tokio::signal::unix::{SignalKind, signal};

/// Passes every key through until it is dropped.
pub(crate) struct Raw(Termios);

impl Raw {
    /// `None` where stdin is no terminal.
    pub(crate) fn enter() -> Option<Self> {
        let before = termios::tcgetattr(std::io::stdin()).ok()?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(std::io::stdin(), SetArg::TCSANOW, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = termios::tcsetattr(std::io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}

pub(crate) fn sizes() -> std::io::Result<BoxStream<'static, (u16, u16)>> {
    let size = || terminal_size::terminal_size().map_or((80, 24), |(width, height)| (width.0, height.0));
    let mut resized = signal(SignalKind::window_change())?;
    let changes = futures::stream::poll_fn(move |context| resized.poll_recv(context));
    Ok(futures::stream::iter([()]).chain(changes).map(move |()| size()).boxed())
}
