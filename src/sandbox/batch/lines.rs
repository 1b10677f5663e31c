//! A batch's JSON lines: jobs in, and results out.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    io::BufRead,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::Stream;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::{
    daemons::node::requests::TimeLimits,
    k8s::names::is_variable_name,
    sandbox::{
        copy::{download, upload},
        job::{Download, Job},
        result::{EndReason, JobResult},
    },
};

const LONGEST_LINE: usize = 16 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Fields {
    #[serde(default)]
    command: Value,
    stdin: Option<String>,
    env: Option<BTreeMap<String, Value>>,
    workdir: Option<String>,
    files: Option<BTreeMap<String, String>>,
    upload: Option<Vec<PathBuf>>,
    download: Option<Vec<String>>,
    timeout: Option<f64>,
    cpu_time: Option<f64>,
}

pub(crate) struct Line {
    pub(crate) id: String,
    /// With its stdin.
    pub(super) job: Result<(Job, String)>,
}

#[derive(Serialize)]
pub(crate) struct Outcome {
    pub(super) id: String,
    #[serde(flatten)]
    pub(crate) result: JobResult,
    pub(super) stdout: String,
    pub(super) stderr: String,
    pub(super) truncated: bool,
    /// Such as what a copy left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) warnings: Vec<String>,
}

impl Outcome {
    pub(super) fn without_output(id: String, result: JobResult) -> Self {
        Self { id, result, stdout: String::new(), stderr: String::new(), truncated: false, warnings: Vec::new() }
    }
}

/// Whether it is neither empty nor a comment.
pub(crate) fn holds_job(line: &[u8]) -> bool {
    without_bom(line).trim_ascii().first().is_some_and(|first| *first != b'#')
}

fn without_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

/// Nothing is read before it is asked for. `limits` are for a job that states none.
pub(crate) fn read(input: impl AsyncBufRead + Unpin, limits: TimeLimits) -> impl Stream<Item = io::Result<Line>> {
    futures::stream::try_unfold((input, 0), move |(mut input, mut number)| async move {
        while let Some(line) = next_line(&mut input).await? {
            number += 1;
            if holds_job(&line) {
                return Ok(Some((Line::parse(&line, number, limits), (input, number))));
            }
        }
        Ok(None)
    })
}

/// Of one that is too long, only enough to show that.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    input.take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line).await?;
    let mut rest = Vec::from_iter(line.last().copied());
    while rest.last().is_some_and(|last| *last != b'\n') && line.len() > LONGEST_LINE {
        rest.clear();
        input.take(1 << 20).read_until(b'\n', &mut rest).await?;
    }
    Ok((!line.is_empty()).then_some(line))
}

impl Line {
    fn parse(line: &[u8], number: u64, limits: TimeLimits) -> Self {
        let mut id = number.to_string();
        let mut read = || {
            ensure!(line.len() <= LONGEST_LINE, "it is over the limit of 16 MiB; name large files in `upload`");
            let mut fields = match serde_json::from_slice(without_bom(line)) {
                Ok(Value::Object(fields)) => fields,
                Ok(_) => bail!(r#"write an object, such as {{"command": "true"}}"#),
                Err(error) => bail!("it is not JSON, from column {} on", error.column()),
            };
            match fields.remove("id").unwrap_or_default() {
                Value::Null => {}
                stated => id = plain_text(&stated).context("id: write a string")?,
            }
            // serde's own message would quote a value, which may be a secret.
            serde_json::from_value::<Fields>(fields.into())
                .or_else(|error| match error.to_string().split_once(", expected") {
                    Some((found, expected)) if !found.starts_with("unknown field") => {
                        bail!("a field has the wrong type: expected{expected}")
                    }
                    _ => bail!("{:.300}", error.to_string()),
                })?
                .into_job(limits)
        };
        let job = read().with_context(|| format!("line {number}"));
        Self { id, job }
    }
}

fn plain_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn limit(name: &str, seconds: Option<f64>) -> Result<Option<Duration>> {
    let read = |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero() && it.as_secs() < 1 << 30);
    seconds.map(|it| read(it).with_context(|| format!("{name}: write a number of seconds above 0"))).transpose()
}

impl Fields {
    fn into_job(self, limits: TimeLimits) -> Result<(Job, String)> {
        let words = match &self.command {
            Value::String(line) => Some(vec!["sh".into(), "-c".into(), line.clone()]),
            Value::Array(words) if !words.is_empty() => words.iter().map(plain_text).collect(),
            _ => None,
        };
        let mut variables = Vec::new();
        for (name, value) in self.env.unwrap_or_default() {
            ensure!(
                is_variable_name(&name),
                "env: write names of letters, digits and underscores that start with no digit"
            );
            let value = plain_text(&value).with_context(|| format!("env: {name}: write a string"))?;
            variables.push((name, value));
        }
        let downloads = self.download.iter().flatten().map(|text| Download::parse(text).map_err(anyhow::Error::msg));
        let job = Job {
            words: words.context("command: write a list of words, or a string for `sh -c`")?,
            variables,
            workdir: self.workdir.filter(|folder| !folder.is_empty()),
            limits: TimeLimits {
                wall: limit("timeout", self.timeout)?.or(limits.wall),
                cpu: limit("cpuTime", self.cpu_time)?.or(limits.cpu),
            },
            files: self.files.unwrap_or_default(),
            uploads: self.upload.unwrap_or_default(),
            downloads: downloads.collect::<Result<_>>().context("download")?,
            reads_usage: true,
            ..Job::default()
        };
        let values = job.variables.iter().map(|(_, value)| value);
        let mut texts = job.words.iter().chain(values).chain(job.files.keys()).chain(&job.workdir);
        ensure!(texts.all(|text| !text.contains('\0')), "only stdin and a file's text can hold a NUL; remove it");
        upload::check_sources(&job.uploads)?;
        download::check_targets(job.downloads.iter().map(|it| (it.remote.as_str(), it.local.as_path())))?;
        Ok((job, self.stdin.unwrap_or_default()))
    }
}

/// How many verdicts each id has among earlier results. A line that a kill has cut short has none.
pub(crate) fn verdicts_in(results: impl BufRead) -> Result<HashMap<String, usize>> {
    #[derive(Deserialize)]
    struct Earlier {
        id: String,
        reason: EndReason,
    }
    let mut verdicts = HashMap::new();
    for line in results.split(b'\n') {
        let line = line?;
        match serde_json::from_slice(without_bom(&line)) {
            Ok(Earlier { id, reason }) if reason.is_verdict() => *verdicts.entry(id).or_default() += 1,
            Err(error) if holds_job(&line) && !error.is_eof() => {
                bail!("it holds other lines than results; name another")
            }
            _ => {}
        }
    }
    Ok(verdicts)
}

#[tokio::test]
async fn a_bad_line_is_named_by_its_number_and_costs_no_other() {
    use futures::TryStreamExt;
    let long = format!(r#"{{"stdin": "{}"}}"#, "x".repeat(LONGEST_LINE + (1 << 20)));
    let lines = [
        "\u{feff}{\"id\": 7, \"command\": [\"echo\", 1], \"cpuTime\": 2}\r",
        "",
        "# a comment",
        &long,
        r#"{"command": "true", "env": "s3cret"}"#,
        r#"{"id": "typo", "comand": "true"}"#,
        r#"{"command": "true", "timeout": -1}"#,
        r#"{"command": []}"#,
        "{s3cret",
        r#"{"command": "true"}"#,
    ];
    let limits = TimeLimits { wall: Some(Duration::from_secs(1)), cpu: Some(Duration::from_secs(1)) };
    let read: Vec<_> = read(lines.join("\n").as_bytes(), limits).try_collect().await.unwrap();
    let shown = |line: &Line| match &line.job {
        Ok((job, _)) => format!("{}: {:?} {:?}", line.id, job.words, job.limits.cpu.zip(job.limits.wall).unwrap()),
        Err(error) => format!("{}: {:.44}", line.id, format!("{error:#}")),
    };
    let expected = [
        r#"7: ["echo", "1"] (2s, 1s)"#,
        "4: line 4: it is over the limit of 16 MiB; name",
        "5: line 5: a field has the wrong type: expected",
        "typo: line 6: unknown field `comand`, expected one",
        "7: line 7: timeout: write a number of seconds a",
        "8: line 8: command: write a list of words, or a",
        "9: line 9: it is not JSON, from column 2 on",
        r#"10: ["sh", "-c", "true"] (1s, 1s)"#,
    ];
    assert_eq!(Vec::from_iter(read.iter().map(shown)), expected);
}
