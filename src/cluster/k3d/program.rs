//! Calls `k3d`, and turns its log into plain sentences.

use std::process::{Command, Output};

use anyhow::{Result, bail};

use super::config;
use crate::sys::{child, child::Limit, programs, variables};

// k3d has no codes for its errors, so these are all of its words that are read.
/// We roll back ourselves, after reading the node's log.
const NO_ROLLBACK: &str = "rollback deactivated";
/// The work was done, and only the clean-up failed.
pub(super) const CLEANUP_FAILED: &str = "failed to delete";
pub(super) const MISSING_LAYER: &str = "content digest sha256:";
pub(super) const NO_ACCESS_TO_DOCKER: &str = "permission denied";

pub(super) fn k3d(arguments: &[&str]) -> Result<Command> {
    let mut command = programs::command("k3d")?;
    // A user's own LOG_LEVEL could hide the errors, or put debug lines among the results.
    command.args(arguments).env("LOG_COLORS", "false").env("LOG_LEVEL", "info").env(config::DOLLAR, "$");
    Ok(command)
}

/// Returns k3d's stdout, which can hold the cluster's token.
pub(super) fn run(command: &mut Command, limit: Limit, doing: &str) -> Result<String> {
    let output = child::output(command, limit)?;
    require_success(&output, doing)?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(super) fn require_success(output: &Output, doing: &str) -> Result<()> {
    if output.status.success() {
        return Ok(());
    }
    let log = String::from_utf8_lossy(&output.stderr);
    let mut causes = errors_in(&log);
    if causes.is_empty() {
        // A panic, or a complaint about its arguments, is not in the log's form.
        causes = log.lines().filter(|line| entry(line).is_none()).map(without_secret).collect();
    }
    let cause = if causes.is_empty() { output.status.to_string() } else { programs::last_lines(&causes.join("\n"), 6) };
    bail!("k3d could not {doing}; `k3d-gpu doctor` checks the machine. The cause:\n{cause}")
}

/// The messages that k3d logged as errors, whatever its exit code.
pub(super) fn errors_in(log: &str) -> Vec<String> {
    let errors = log.lines().filter_map(entry).filter(|entry| entry.is_error);
    let errors = errors.filter(|entry| !entry.message.contains(NO_ROLLBACK));
    errors.map(|entry| without_secret(&entry.message)).collect()
}

fn without_secret(message: &str) -> String {
    let lines = message.trim().lines().map(|line| {
        if line.to_lowercase().contains("token") { "[a line that may hold the cluster's token]" } else { line.trim() }
    });
    Vec::from_iter(lines).join(" ")
}

struct LogEntry {
    is_error: bool,
    message: String,
}

/// A line of k3d's log or of k3s's: `time="…" level=error msg="…"`, or `ERRO[0001] …` from a k3d that insists on colour.
fn entry(line: &str) -> Option<LogEntry> {
    let line = anstream::adapter::strip_str(line).to_string();
    if let Some((_, rest)) =
        line.split_once("level=").filter(|_| line.starts_with("time=") || line.starts_with("level="))
    {
        let (level, message) = rest.split_once(" msg=")?;
        // Go quotes much as JSON does.
        let unquoted = serde_json::Deserializer::from_str(message).into_iter::<String>().next().and_then(Result::ok);
        let message = unquoted.unwrap_or_else(|| message.trim_matches('"').into());
        return Some(LogEntry { is_error: ["error", "fatal", "panic"].contains(&level), message });
    }
    let (level, rest) = line.split_once('[')?;
    let message = rest.split_once(']')?.1.trim().into();
    let is_error = ["ERRO", "FATA", "PANI"].contains(&level);
    (is_error || ["WARN", "INFO", "DEBU", "TRAC"].contains(&level)).then_some(LogEntry { is_error, message })
}

pub(crate) fn kubeconfig(name: &str, limit: Limit) -> Result<String> {
    run(&mut k3d(&["kubeconfig", "get", name])?, limit, &format!("give the kubeconfig of {name}"))
}

pub(super) fn delete(name: &str, limit: Limit) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let mut delete = k3d(&["cluster", "delete", name])?;
    if !variables::merges_kubeconfig() {
        // k3d rewrites the default kubeconfig on every delete.
        delete.env("KUBECONFIG", scratch.path().join("config"));
    }
    run(&mut delete, limit, &format!("delete cluster {name}")).map(drop)
}

#[test]
fn only_the_messages_of_errors_are_passed_on() {
    let log = [
        r#"time="2026-01-01T00:00:00Z" level=warning msg="no such file""#,
        r#"time="2026-01-01T00:00:00Z" level=error msg="Get \"x\" failed:\nctr: unexpected EOF\r\n""#,
        r#"time="2026-01-01T00:00:00Z" level=error msg="bad env K3S_TOKEN=abc""#,
        r#"time="2026-01-01T00:00:00Z" level=fatal msg="Cluster creation FAILED, rollback deactivated.""#,
        "\x1b[31mFATA\x1b[0m[0001] port is already allocated  ",
        "WARN[0000] something",
    ];
    let expected = [
        "Get \"x\" failed: ctr: unexpected EOF",
        "[a line that may hold the cluster's token]",
        "port is already allocated",
    ];
    assert_eq!(errors_in(&log.join("\n")), expected);
}
