//! Connects a job to this process's stdin, stdout, stderr, terminal and signals.

use std::{future::pending, io};

use anyhow::{Result, anyhow};
use futures::{StreamExt, channel::mpsc, stream, stream::BoxStream};
use nix::sys::{
    termios,
    termios::{SetArg, Termios},
};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::io::StreamReader;

use crate::{
    sandbox::{job::Caller, runner::Streams},
    sys::{progress::say, signal::Stop, stdio},
};

pub(super) fn caller(stop: Stop, reads_stdin: bool, has_terminal: bool) -> Result<Caller<'static>> {
    let (failure, failures) = mpsc::unbounded();
    let input = if reads_stdin { stdio::input()?.left_stream() } else { stream::empty().right_stream() };
    // The command must not see an end of its input where there was none, so it waits until it is killed.
    let input = input.then(move |piece| {
        if let Err(error) = &piece {
            let advice = "the command is killed. For one that needs no input, add </dev/null";
            let _ = failure.unbounded_send(Err(anyhow!("cannot read stdin: {error}; {advice}")));
        }
        async { if piece.is_ok() { piece } else { pending().await } }
    });
    let mut streams =
        Streams::new(StreamReader::new(Box::pin(input)), stdio::output(io::stdout())?, stdio::output(io::stderr())?);
    streams.sizes = has_terminal.then(sizes).transpose()?;
    let signals = stream::unfold(stop, async |mut stop| Some((Ok(stop.received().await), stop)));
    Ok(Caller { streams, interrupts: stream::select(signals, failures).boxed_local(), tell: &|line| say(line) })
}

/// The terminal is raw from when its size is first asked for, until this is dropped.
fn sizes() -> io::Result<BoxStream<'static, (u16, u16)>> {
    let mut resized = signal(SignalKind::window_change())?;
    let changes = stream::poll_fn(move |context| resized.poll_recv(context));
    let mut raw = None;
    let size = move |()| {
        raw.get_or_insert_with(RawMode::enter);
        terminal_size::terminal_size().map_or((80, 24), |(width, height)| (width.0, height.0))
    };
    Ok(stream::iter([()]).chain(changes).map(size).boxed())
}

/// Passes every key through until it is dropped.
struct RawMode(Termios);

impl RawMode {
    /// `None` where stdin is no terminal.
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
