//! A container's first process inherits every orphan. It stays apart from the server, so that it can reap them all
//! without taking the exit code of a command from under it.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, process::Command};

use anyhow::Result;
use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use tokio::signal::unix::{SignalKind, signal};

use crate::sys::signal::Stop;

/// Runs this program again as a child, and returns its exit code.
pub(crate) async fn supervise() -> Result<u8> {
    let mut stop = Stop::catch()?;
    let mut child_ended = signal(SignalKind::child())?;
    // In another image it is started through a loader of its own, whose words only the kernel's copy still has.
    let line = std::fs::read("/proc/self/cmdline")?;
    let words = line.strip_suffix(b"\0").unwrap_or(&line).split(|byte| *byte == 0).map(OsStr::from_bytes);
    let mut command = Command::new(std::env::current_exe()?);
    command.args(words.skip(1));
    let mut start = || command.spawn().map(|server| Pid::from_raw(server.id() as i32));
    let mut server = start()?;
    loop {
        tokio::select! {
            _ = stop.received() => kill(server, Signal::SIGTERM)?,
            _ = child_ended.recv() => {}
        }
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) if pid == server => return Ok(code as u8),
                // As by a command's `kill -9 -1`, which must not cost the sandbox.
                Ok(WaitStatus::Signaled(pid, Signal::SIGKILL, _)) if pid == server => server = start()?,
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == server => return Ok(128 + signal as u8),
                Ok(WaitStatus::StillAlive) | Err(nix::Error::ECHILD) => break,
                _ => {}
            }
        }
    }
}
