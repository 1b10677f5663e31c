//! `POST /execute`: one command, through a shell or only split into words.

use std::{collections::HashSet, fs, os::unix::process::ExitStatusExt, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Json,
    extract::{State, rejection::JsonRejection},
};
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use procfs_core::{FromRead, process::Stat};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::{
    disk,
    shared::{Failure, Settings, SharedSettings},
};

/// For each of stdout and stderr.
const OUTPUT_LIMIT: usize = 8 << 20;
/// How long output is awaited after the command has ended: a process that it left running may hold the pipes for good.
const LAST_OUTPUT: Duration = Duration::from_millis(200);
/// The environment variable that holds a command's mark.
const MARK: &str = "K3D_GPU_REQUEST";
/// One may be started while the others are listed.
const ROUNDS: usize = 3;

#[derive(Deserialize)]
pub(super) struct Request {
    command: String,
    timeout_seconds: Option<f64>,
}

pub(super) async fn execute(
    State(settings): SharedSettings,
    request: Result<Json<Request>, JsonRejection>,
) -> Result<Json<Value>, Failure> {
    let Json(request) = request.map_err(|refusal| Failure(refusal.status(), refusal.body_text()))?;
    let asked = request.timeout_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let limit = asked.filter(|asked| !asked.is_zero()).unwrap_or(Duration::MAX).min(settings.time_limit);
    let failed = |error| json!({"stdout": "", "stderr": format!("Cannot run the command: {error:#}"), "exit_code": 1});
    disk::await_count().await;
    Ok(Json(run(&settings, &request.command, limit).await.unwrap_or_else(failed)))
}

async fn run(settings: &Settings, command: &str, limit: Duration) -> Result<Value> {
    let words = match &settings.shell {
        Some(shell) => vec![shell.to_string_lossy().into(), "-c".into(), command.into()],
        None => split(command).context("a quote is not closed")?,
    };
    let (program, arguments) = words.split_first().context("it is empty")?;
    let mark = fastrand::u64(..).to_string();
    let mut child = Command::new(program)
        .args(arguments)
        .env(MARK, &mark)
        .current_dir(&settings.root)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .with_context(|| program.clone())?;
    let mut processes = Processes { leader: child.id().map(|id| Pid::from_raw(id as i32)), mark };
    let (mut out_pipe, mut err_pipe) = child.stdout.take().zip(child.stderr.take()).context("it has no pipes")?;
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let status = {
        let reading = async { tokio::join!(capture(&mut out_pipe, &mut stdout), capture(&mut err_pipe, &mut stderr)) };
        let mut reading = std::pin::pin!(futures::future::maybe_done(reading));
        let mut ending = std::pin::pin!(tokio::time::timeout(limit, child.wait()));
        let status = tokio::select! {
            status = &mut ending => status,
            () = &mut reading => ending.await,
        };
        if status.is_ok() {
            processes.leader = None;
        }
        drop(processes);
        let _ = tokio::time::timeout(LAST_OUTPUT, reading).await;
        status.ok().transpose()?
    };
    // What the command left running would die of SIGPIPE if its pipes were closed.
    tokio::spawn(async move { tokio::join!(discard(out_pipe), discard(err_pipe)) });

    let truncated = stdout.len().max(stderr.len()) > OUTPUT_LIMIT;
    let [stdout, mut stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes[..bytes.len().min(OUTPUT_LIMIT)]).into_owned());
    if settings.shell.is_none()
        && let Some(operator) = bare_operator(command, &words)
    {
        stderr.push_str(&format!("\n[{operator} met no shell and was passed as an argument; use sh -c '...']\n"));
    }
    if truncated {
        stderr.push_str("\n[output cut at 8 MiB; write it to a file and download that]\n");
    }
    Ok(match status {
        // Python, which upstream's runtime is written in, reports a signal as its negative.
        Some(status) => {
            json!({"stdout": stdout, "stderr": stderr, "exit_code": status.code().or(status.signal().map(|n| -n))})
        }
        None => {
            stderr.push_str(&format!("The command timed out after {limit:?}\n"));
            json!({"stdout": stdout, "stderr": stderr, "exit_code": 124, "timed_out": true})
        }
    })
}

/// POSIX quoting with no comments: shlex drops a word that starts with `#`, so a NUL, which no argument can hold,
/// stands in for it meanwhile.
fn split(command: &str) -> Option<Vec<String>> {
    let words = shlex::split(&command.replace('\0', "").replace('#', "\0"))?;
    Some(words.into_iter().map(|word| word.replace('\0', "#")).collect())
}

/// The first word with no quotes about it that a shell would have read as an operator, or as starting or ending with one.
fn bare_operator<'a>(command: &'a str, words: &[String]) -> Option<&'a str> {
    let is_operator = |word: &&str| {
        word.trim_start_matches(['0', '1', '2']).starts_with(['<', '>'])
            || word.starts_with(['|', '&'])
            || word.ends_with([';', '&', '|'])
    };
    command.split_whitespace().filter(is_operator).find(|bare| words.iter().any(|word| word == bare))
}

async fn capture(pipe: &mut (impl AsyncRead + Unpin), kept: &mut Vec<u8>) {
    while kept.len() <= OUTPUT_LIMIT && pipe.read_buf(kept).await.is_ok_and(|read| read > 0) {}
    discard(pipe).await;
}

async fn discard(mut pipe: impl AsyncRead + Unpin) {
    let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
}

/// All that a command started, also what has left its process group. Killed on drop, so also when the client goes away.
struct Processes {
    /// The leader of the command's process group; `None` once the command has ended by itself.
    leader: Option<Pid>,
    mark: String,
}

impl Drop for Processes {
    fn drop(&mut self) {
        let Some(leader) = self.leader else { return };
        // A signal can only fail because its target has ended.
        for _ in 0..ROUNDS {
            for pid in self.list(leader) {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
        let _ = killpg(leader, Signal::SIGKILL);
    }
}

impl Processes {
    /// Those of its group or with its mark, and their descendants.
    fn list(&self, leader: Pid) -> HashSet<i32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = Vec::from_iter(entries.filter_map(|entry| Stat::from_file(entry.path().join("stat")).ok()));
        let variable = format!("{MARK}={}", self.mark);
        let has_mark = |pid: i32| {
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            variables.split(|byte| *byte == 0).any(|it| it == variable.as_bytes())
        };
        let known = all.iter().filter(|it| it.pgrp == leader.as_raw() || has_mark(it.pid));
        let mut found = HashSet::from_iter(known.map(|it| it.pid));
        while let Some(child) = all.iter().find(|it| found.contains(&it.ppid) && !found.contains(&it.pid)) {
            found.insert(child.pid);
        }
        found
    }
}

#[test]
fn only_an_operator_outside_quotes_is_bare() {
    for (command, expected) in [
        ("mkdir e && echo hi > f", Some("&&")),
        ("echo hi >f", Some(">f")),
        ("make 2>&1", Some("2>&1")),
        ("cd e; ls", Some("e;")),
        ("ls | wc", Some("|")),
        ("sh -c 'mkdir e && echo hi > f'", None),
        (r"find . -exec wc {} \;", None),
        ("echo '|' \"&&\"", None),
        ("pip install a>=1 example.com/?a=1&b=2", None),
    ] {
        assert_eq!(bare_operator(command, &split(command).unwrap()), expected, "{command}");
    }
}
