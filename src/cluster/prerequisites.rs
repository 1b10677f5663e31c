//! Holds a command to its driver's requirements.

use anyhow::{Result, bail};

use crate::{
    finding::{Check, Finding, Reason, State},
    process::signal,
};

/// Stops a command before it has started anything.
pub(crate) fn require(checks: Vec<Check>) -> Result<()> {
    if signal::has_arrived() {
        bail!(Finding::new(Reason::Interrupted, "interrupted; nothing was started"));
    }
    let mut problems = String::new();
    for check in checks.iter().filter(|check| check.state == State::Fail) {
        problems += &format!("\n{}: {}", check.name, check.detail);
        if let Some(fix) = &check.fix {
            problems += &format!("\n  fix: {fix}");
        }
    }
    if !problems.is_empty() {
        bail!("this machine is not ready, so nothing was started{problems}");
    }
    Ok(())
}
