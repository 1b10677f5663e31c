//! `execute_command`.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    holdings::Holding,
    shell::{Halt, Printed, Shell, Turn},
};
use crate::sandbox::{
    command::{Aftermath, CommandEnd},
    ending::{EndReason, TIMED_OUT},
    handle::{Breach, Handle},
};

/// How a command ended, for a model to read.
struct Ending {
    code: u8,
    reason: EndReason,
    note: Option<String>,
}

pub(super) async fn execute(
    holding: &Holding,
    line: &str,
    time_limit: Duration,
    cancelled: &CancellationToken,
) -> Result<Value> {
    let mut printed = Printed::default();
    let turn = match in_idle_shell(holding, line, time_limit, &mut printed, cancelled).await? {
        Some(turn) => turn,
        None => {
            let shell = Shell::start(holding.cluster(), holding.find().await?);
            shell.run(line, time_limit, &mut printed, cancelled).await?
        }
    };
    let Ending { code, reason, note } = match turn {
        Turn::Succeeded(shell) => {
            holding.idle_shell.set(Some(shell));
            Ending { code: 0, reason: EndReason::Exited, note: None }
        }
        Turn::Last { has_begun, aftermath, sandbox } => ending_of(*aftermath, has_begun, &sandbox)?,
    };
    let Printed { stdout, stderr } = printed;
    let mut answer = json!({
        "exit_code": code,
        "stdout": stdout.text(),
        "stderr": stderr.text(),
        "reason": reason,
        "truncated": stdout.is_cut() || stderr.is_cut(),
    });
    json_patch::merge(&mut answer, &json!({"note": note}));
    Ok(answer)
}

/// `None` if there is no such shell, or it ended by itself before the line began.
async fn in_idle_shell(
    holding: &Holding,
    line: &str,
    time_limit: Duration,
    printed: &mut Printed,
    cancelled: &CancellationToken,
) -> Result<Option<Turn>> {
    let Some(shell) = holding.idle_shell.take() else { return Ok(None) };
    Ok(match shell.run(line, time_limit, printed, cancelled).await? {
        Turn::Last { has_begun: false, aftermath, .. } if !matches!(aftermath.ending, CommandEnd::Cancelled(_)) => None,
        turn => Some(turn),
    })
}

fn ending_of(aftermath: Aftermath<Halt>, has_begun: bool, sandbox: &Handle) -> Result<Ending> {
    let reason = EndReason::of(&aftermath.ending);
    let timed_out = |note: &str| Ending { code: TIMED_OUT, reason: EndReason::Timeout, note: Some(note.into()) };
    Ok(match aftermath.ending {
        CommandEnd::Exited { .. } if !has_begun => bail!("the shell ended before the command began; call again"),
        CommandEnd::Exited { code, breach } => {
            Ending { code, reason, note: matches!(breach, Some(Breach::Memory)).then(|| sandbox.out_of_memory()) }
        }
        CommandEnd::Cancelled(Halt::Cancelled) | CommandEnd::OutputClosed => bail!("cancelled"),
        CommandEnd::Cancelled(Halt::Timeout) | CommandEnd::TimedOut => match aftermath.still_running {
            Some(_) => timed_out("it may still run"),
            None => timed_out("it was stopped; raise timeout, or run it in the background"),
        },
        CommandEnd::NotStarted(_) => bail!("this pool's image has no sh; choose another from list_pools"),
        CommandEnd::Failed(error) => bail!("{error:#}; call get_sandbox_status before you try again"),
        CommandEnd::SandboxDied(death) => {
            bail!("the sandbox died during the command: {}; call get_sandbox_status, or create_sandbox", death.why)
        }
    })
}
