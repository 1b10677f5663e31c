//! `sandbox batch`.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io,
    io::{BufRead, BufReader, Write},
    num::NonZeroU16,
    os::{fd::AsFd, unix::fs::FileExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, future::ready};
use serde_json::json;
use tokio::io::AsyncBufRead;
use tokio_util::{io::StreamReader, sync::CancellationToken};

use super::run::snapshot_of;
use crate::{
    cli::{
        invocation::{Invocation, Output},
        values,
    },
    daemons::node::requests::TimeLimits,
    k8s::text,
    pool::description,
    sandbox::{
        batch::{lines, lines::Outcome, schedule::Batch},
        claim::{Claim, ClaimOptions},
        copy::transfer::cancelling,
        result::EndReason,
    },
    sys::{
        progress,
        progress::{Bar, say},
        signal::Stop,
        stdio,
    },
};

/// `--timeout` is the jobs'.
const WAIT_FOR_A_SANDBOX: Duration = Duration::from_secs(180);
pub(super) const HELP: &str = r#"Example:
  echo '{"id": "a", "command": "python3 a.py", "files": {"a.py": "print(6 * 7)"}}' | k3d-gpu sandbox batch -

A job's fields are id, command, stdin, env, workdir, files, upload, download, timeout and cpuTime. --timeout limits each job.
The exit code is 0 if every job has a verdict, whatever its own exit code; 1 if some job has none; 130 after Ctrl-C."#;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Take the sandboxes from this pool [default: python-ecores, or else k3d-gpu's only pool]
    #[arg(long, value_name = "NAME", value_parser = values::pool_name)]
    pool: Option<String>,
    /// Start each job with the files and the variables of this kept sandbox
    #[arg(long, value_name = "NAME", conflicts_with = "pool", value_parser = values::sandbox_name)]
    from: Option<String>,
    /// Run this many jobs at a time [default: as many as the cluster has cores for]
    #[arg(short = 'j', long = "jobs", value_name = "N")]
    at_once: Option<NonZeroU16>,
    /// Kill a job once it has used this much CPU time
    #[arg(long, value_name = "DURATION", value_parser = values::timeout)]
    cpu_time: Option<Duration>,
    /// Append the results to this file instead of stdout, and skip the jobs that have a verdict there
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// A file with a JSON object on each line, or - for stdin
    #[arg(value_name = "JOBS")]
    file: PathBuf,
}

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let (input, total) = open_jobs(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let (results, mut verdicts) = match &self.results {
            Some(path) => open_results(path).with_context(|| format!("cannot add results to {}", path.display()))?,
            None => (File::from(io::stdout().as_fd().try_clone_to_owned()?), HashMap::new()),
        };
        let mut stop = Stop::catch()?;
        let batch = match stop.or_signal(self.batch(invocation)).await {
            Ok(batch) => batch?,
            Err(code) => return Ok(Output::Exit(code)),
        };

        let bar = Bar::start(total);
        let mut skipped = 0;
        let limits = TimeLimits { wall: invocation.timeout_flag, cpu: self.cpu_time };
        let lines = lines::read(input, limits).try_filter(|line| {
            let earlier = verdicts.get_mut(&line.id).filter(|count| **count > 0);
            let is_done = earlier.map(|count| *count -= 1).is_some();
            skipped += u64::from(is_done);
            bar.advance(is_done.into());
            ready(!is_done)
        });
        let results = Arc::new(results);
        let mut counts = BTreeMap::<EndReason, u64>::new();
        let write = async |outcome: Outcome| {
            *counts.entry(outcome.result.reason).or_default() += 1;
            bar.advance(1);
            let (results, line) = (results.clone(), serde_json::to_string(&outcome)? + "\n");
            let writing = move || progress::beside_bars(|| stdio::Blocking(&*results).write_all(line.as_bytes()));
            tokio::task::spawn_blocking(writing).await?.context("cannot write a result")
        };
        let (outcome, signal) = cancelling(batch.run(lines, write), stop.received(), &batch.stop).await;
        drop(bar);
        if let Some(snapshot) = &batch.from {
            snapshot.delete().await;
        }
        say(summary(&counts, skipped));
        let code = outcome.inspect_err(|error| say(format!("error: {error:#}")));
        let has_all_verdicts = code.is_ok() && counts.keys().all(|reason| reason.is_verdict());
        Ok(Output::Exit(signal.unwrap_or((!has_all_verdicts).into())))
    }

    async fn batch(&self, invocation: &Invocation) -> Result<Batch> {
        let cluster = invocation.connect()?.within(WAIT_FOR_A_SANDBOX);
        let from = snapshot_of(&cluster, self.from.as_deref(), WAIT_FOR_A_SANDBOX).await?;
        let pool = from.as_ref().map(|snapshot| snapshot.pool.clone()).or(self.pool.clone());
        let cluster = cluster.afresh();
        let pool = Claim::new(&cluster, ClaimOptions { pool, ..ClaimOptions::default() }).choose_pool().await?.name;
        let at_once = match self.at_once {
            Some(count) => count.get().into(),
            None => description::capacity(&cluster, &pool).await?,
        };
        Ok(Batch { cluster, pool, from, at_once, stop: CancellationToken::new() })
    }
}

/// With the number of jobs, if it is a file.
fn open_jobs(path: &Path) -> Result<(Box<dyn AsyncBufRead + Unpin>, Option<u64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(StreamReader::new(Box::pin(stdio::input()?))), None));
    }
    let file = File::open(path)?;
    ensure!(!file.metadata()?.is_dir(), "it is a folder");
    let mut total = None;
    if file.metadata()?.is_file() && progress::is_animated() {
        let lines = BufReader::new(File::open(path)?).split(b'\n').map_while(Result::ok);
        total = Some(lines.filter(|line| lines::holds_job(line)).count() as u64);
    }
    Ok((Box::new(tokio::io::BufReader::with_capacity(64 << 10, tokio::fs::File::from(file))), total))
}

/// With the verdicts that it has.
fn open_results(path: &Path) -> Result<(File, HashMap<String, usize>)> {
    let mut file = File::options().append(true).create(true).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok((file, HashMap::new()));
    }
    ensure!(!matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)), "another batch is writing it");
    let earlier = File::open(path)?;
    let verdicts = lines::verdicts_in(BufReader::new(&earlier))?;
    let mut last = [b'\n'];
    earlier.read_at(&mut last, metadata.len().saturating_sub(1))?;
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok((file, verdicts))
}

fn summary(counts: &BTreeMap<EndReason, u64>, skipped: u64) -> String {
    let mut parts = Vec::from_iter(counts.iter().map(|(reason, count)| format!("{count} {}", text(&json!(reason)))));
    parts.extend((skipped > 0).then(|| format!("{skipped} had a verdict already")));
    match counts.values().sum::<u64>() + skipped {
        0 => "no jobs".into(),
        1 => format!("1 job: {}", parts.join(", ")),
        total => format!("{total} jobs: {}", parts.join(", ")),
    }
}
