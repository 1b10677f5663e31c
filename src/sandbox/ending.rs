//! How a command ended, in one word for a program to read.

use serde::Serialize;

use super::{command::CommandEnd, handle::Breach};

/// The exit code that stands for `EndReason::Timeout`.
pub(crate) const TIMED_OUT: u8 = 124;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum EndReason {
    Exited,
    Timeout,
    OutOfMemory,
    DiskFull,
    Interrupted,
    SandboxLost,
    #[default]
    NotStarted,
}

impl EndReason {
    pub(crate) fn of<C>(ending: &CommandEnd<C>) -> Self {
        match ending {
            // A command that got over the loss of a process has not ended by it.
            CommandEnd::Exited { code: 0, .. } | CommandEnd::Exited { breach: None, .. } => Self::Exited,
            CommandEnd::Exited { breach: Some(breach), .. } => Self::of_breach(*breach),
            CommandEnd::NotStarted(_) => Self::NotStarted,
            CommandEnd::TimedOut => Self::Timeout,
            CommandEnd::Cancelled(_) | CommandEnd::OutputClosed => Self::Interrupted,
            CommandEnd::Failed(_) => Self::SandboxLost,
            CommandEnd::SandboxDied(death) => death.limit.map_or(Self::SandboxLost, Self::of_breach),
        }
    }

    pub(crate) fn of_breach(breach: Breach) -> Self {
        match breach {
            Breach::Memory => Self::OutOfMemory,
            Breach::Disk => Self::DiskFull,
        }
    }
}
