//! E2B's commands and terminals. Each is a job that outlives the streams of those who listen to it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use axum::{extract::Request, response::Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex, empty},
    sync::Mutex,
    task::spawn_local,
};
use tokio_util::{io::ReaderStream, sync::CancellationToken};

use super::{
    call,
    call::{Sender, answer, deadline_exceeded},
    refusal::{Refusal, invalid, missing_cwd, not_found, unknown_call},
    sandbox::{AFTER_LOGIN, Sandbox, check_variables},
};
use crate::{
    daemons::node::requests::TimeLimits,
    sandbox::{
        job::{Caller, Job},
        result::{EndReason, JobResult},
        runner::Streams,
    },
};

const PIPE: usize = 64 << 10;
/// Linux takes no longer argument or variable.
const LONGEST_WORD: usize = 128 << 10;
const LONGEST_ID: u64 = 16;
const KILLED: u8 = 137;

pub(super) struct Processes {
    sandbox: Rc<Sandbox>,
    running: RefCell<Vec<Rc<Process>>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Deserialize)]
struct Start {
    process: Config,
    tag: Option<String>,
    stdin: Option<bool>,
    pty: Option<Terminal>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

/// The fields of all calls on a running process.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Call {
    process: Selector,
    input: Input,
    signal: String,
    pty: Option<Terminal>,
}

#[derive(Default, Deserialize)]
struct Selector {
    pid: Option<u32>,
    tag: Option<String>,
}

/// In base64.
#[derive(Default, Deserialize)]
struct Input {
    stdin: Option<String>,
    pty: Option<String>,
}

#[derive(Deserialize)]
struct InputEvent {
    start: Option<Call>,
    data: Option<Call>,
}

struct Process {
    start: Start,
    /// The sandbox's own, once the process has started.
    pid: Cell<Option<u32>>,
    input: Mutex<Option<DuplexStream>>,
    listeners: RefCell<Vec<Sender>>,
    killed: CancellationToken,
    ended: CancellationToken,
}

impl Terminal {
    /// Kubernetes would pass a size on by a way of its own, so it could come after the next input.
    fn resize(&self) -> String {
        format!("stty cols {} rows {}", self.size.cols, self.size.rows)
    }
}

impl Start {
    fn has_input(&self) -> bool {
        self.pty.is_some() || self.stdin != Some(false)
    }

    /// A shell prints its process id on a line, and becomes the program.
    fn words(&self) -> Vec<String> {
        let before = match &self.pty {
            Some(terminal) => format!("{} 2>/dev/null", terminal.resize()),
            None => format!(r#"[ -n "$BASH_ENV" ] || export K3D_GPU_PATH="$PATH" BASH_ENV={AFTER_LOGIN}"#),
        };
        let script = format!(r#"{before}; echo $$; exec "$@"{}"#, if self.has_input() { "" } else { " </dev/null" });
        let own = ["/bin/sh", "-c", &script, "sh", &self.process.cmd].map(String::from);
        own.into_iter().chain(self.process.args.clone()).collect()
    }
}

impl Processes {
    pub(super) fn new(sandbox: Rc<Sandbox>) -> Self {
        Self { sandbox, running: RefCell::default() }
    }

    pub(super) async fn route(self: &Rc<Self>, name: &str, request: Request) -> Result<Response> {
        if ["Start", "Connect", "StreamInput"].contains(&name) {
            let keep_alive = json!({"event": {"keepalive": {}}});
            let (sender, response) = Sender::of_rpc(&self.sandbox.ended, call::time_limit(&request), &keep_alive);
            let outcome = match name {
                "Start" => self.start(request, &sender).await,
                "Connect" => self.connect(request, &sender).await,
                _ => self.stream_input(request, &sender).await,
            };
            if let Err(error) = outcome {
                sender.finish(Err(&Refusal::of(&error))).await;
            }
            return Ok(response);
        }
        let call: Call = call::json(request).await?;
        match name {
            "List" => return Ok(answer(json!({"processes": self.list()}))),
            "SendSignal" => self.signal(&*self.get(&call.process)?, &call.signal).await?,
            "SendInput" => self.get(&call.process)?.write(&call.input).await?,
            "CloseStdin" => self.get(&call.process)?.close_input().await?,
            "Update" => self.resize(&*self.get(&call.process)?, call.pty).await?,
            _ => bail!(unknown_call(name)),
        }
        Ok(answer(json!({})))
    }

    fn list(&self) -> Vec<Value> {
        let describe =
            |it: &Rc<Process>| Some(json!({"pid": it.pid.get()?, "tag": it.start.tag, "config": it.start.process}));
        self.running.borrow().iter().filter_map(describe).collect()
    }

    fn get(&self, Selector { pid, tag }: &Selector) -> Result<Rc<Process>> {
        let is_meant = |it: &&Rc<Process>| {
            it.pid.get().is_some() && (it.pid.get() == *pid || (tag.is_some() && it.start.tag == *tag))
        };
        let found = self.running.borrow().iter().find(is_meant).cloned();
        Ok(found
            .ok_or_else(|| not_found("the process was not found: it has ended, or no call of the SDK started it"))?)
    }

    async fn start(self: &Rc<Self>, request: Request, sender: &Sender) -> Result<()> {
        let time_limit = call::time_limit(&request);
        let user = call::user(&request);
        let start: Start = call::only_message(request).await?;
        let job = self.job(&start, user.as_deref(), time_limit)?;
        let (input, stdin) = duplex(PIPE);
        let process = Rc::new(Process {
            input: start.has_input().then_some(input).into(),
            start,
            pid: Cell::default(),
            listeners: vec![sender.clone()].into(),
            killed: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        self.running.borrow_mut().push(process.clone());
        let processes = self.clone();
        let running = async move { processes.run(&process, &job, stdin).await };
        spawn_local(self.sandbox.ended.clone().run_until_cancelled_owned(running));
        Ok(())
    }

    fn job(&self, start: &Start, user: Option<&str>, time_limit: Option<Duration>) -> Result<Job> {
        let Config { envs, cwd, .. } = &start.process;
        let account = self.sandbox.account(user)?;
        let words = start.words();
        let fits = |word: &String| !word.contains('\0') && word.len() < LONGEST_WORD;
        ensure!(
            words.iter().all(fits),
            invalid("a command has no NUL, and less than 128 KiB; write a longer one to a file")
        );
        check_variables(envs)?;
        let home = (!account.has_usual_home()).then(|| ("HOME".to_owned(), account.home.to_owned()));
        Ok(Job {
            words,
            variables: self.sandbox.setting.variables.iter().cloned().chain(home).chain(envs.clone()).collect(),
            workdir: Some(account.path(cwd.as_deref().unwrap_or_default())?),
            limits: TimeLimits { wall: time_limit, cpu: None },
            keeps_sandbox: true,
            ..Job::default()
        })
    }

    async fn run(&self, process: &Rc<Process>, job: &Job, stdin: DuplexStream) {
        let (stdout, from_stdout) = duplex(PIPE);
        let (stderr, from_stderr) = duplex(PIPE);
        let running = async {
            let outcome = self.execute(process, job, Streams::new(stdin, stdout, stderr)).await;
            self.running.borrow_mut().retain(|other| !Rc::ptr_eq(other, process));
            process.ended.cancel();
            outcome
        };
        let (outcome, ()) = tokio::join!(running, process.pass_on(from_stdout, from_stderr));
        let end = outcome.and_then(|result| end_of(result, job));
        if let Ok(end) = &end {
            process.tell(json!({"end": end})).await;
        } else if self.sandbox.is_gone().await {
            return;
        }
        let refusal = end.err().map(|error| Refusal::of(&error));
        for listener in process.listeners.take() {
            listener.finish(refusal.as_ref().map_or(Ok(()), Err)).await;
        }
    }

    /// One that takes no input needs no connection of its own.
    async fn execute(&self, process: &Process, job: &Job, mut streams: Streams<'_>) -> Result<JobResult> {
        if process.start.pty.is_some() {
            streams.sizes = Some(stream::empty().boxed());
        } else if !process.start.has_input() {
            streams.stdin = Box::new(empty());
        }
        let interrupts = stream::once(process.killed.cancelled()).map(|()| Ok(KILLED)).boxed_local();
        let caller = Caller { streams, interrupts, tell: &|_| {} };
        if process.start.has_input() {
            Ok(job.run(&self.sandbox.find().await?, caller).await)
        } else {
            self.sandbox.in_shell(async |shell| Ok(job.run(shell, caller).await)).await
        }
    }

    async fn connect(&self, request: Request, sender: &Sender) -> Result<()> {
        let process = self.get(&call::only_message::<Call>(request).await?.process)?;
        process.listeners.borrow_mut().push(sender.clone());
        sender.message(&json!({"event": {"start": {"pid": process.pid.get()}}})).await;
        Ok(())
    }

    async fn stream_input(&self, request: Request, sender: &Sender) -> Result<()> {
        let mut events = call::messages::<InputEvent>(request);
        let start = events.try_next().await?.and_then(|event| event.start);
        let process = self.get(&start.ok_or_else(|| invalid("the first message must name the process"))?.process)?;
        while let Some(event) = events.try_next().await? {
            if let Some(data) = event.data {
                process.write(&data.input).await?;
            }
        }
        sender.message(&json!({})).await;
        sender.finish(Ok(())).await;
        Ok(())
    }

    /// SIGKILL also ends all that the process has started, and returns once it has.
    async fn signal(&self, process: &Process, signal: &str) -> Result<()> {
        match signal {
            "SIGNAL_SIGKILL" => {
                process.killed.cancel();
                process.ended.cancelled().await;
            }
            // It may have ended meanwhile.
            "SIGNAL_SIGTERM" => drop(self.sandbox.script(&format!("kill {} || true", process.id()?), &[]).await?),
            _ => bail!(invalid("the signal must be SIGKILL or SIGTERM; send another with the command `kill`")),
        }
        Ok(())
    }

    async fn resize(&self, process: &Process, terminal: Option<Terminal>) -> Result<()> {
        let terminal =
            terminal.filter(|_| process.start.pty.is_some()).ok_or_else(|| invalid("only a terminal has a size"))?;
        self.sandbox.script(&format!("{} </proc/{}/fd/0", terminal.resize(), process.id()?), &[]).await.map(drop)
    }
}

impl Process {
    fn id(&self) -> Result<u32> {
        self.pid.get().context("the process has not started")
    }

    /// Output that nobody listens to is dropped. One who listens and does not read holds the process up, as with E2B.
    async fn tell(&self, event: Value) {
        self.listeners.borrow_mut().retain(|listener| !listener.is_closed());
        let listeners = self.listeners.borrow().clone();
        let message = json!({"event": event});
        for listener in listeners {
            listener.message(&message).await;
        }
    }

    async fn pass_on(&self, stdout: DuplexStream, stderr: DuplexStream) {
        let mut stdout = BufReader::new(stdout);
        let mut line = String::new();
        let read = (&mut stdout).take(LONGEST_ID).read_line(&mut line).await;
        // With no id, it has not started, and its job says why.
        let Some(pid) = read.ok().and_then(|_| line.trim().parse().ok()) else { return };
        self.pid.set(Some(pid));
        self.tell(json!({"start": {"pid": pid}})).await;
        let name = if self.start.pty.is_some() { "pty" } else { "stdout" };
        tokio::join!(self.pass_on_stream(name, stdout), self.pass_on_stream("stderr", stderr));
    }

    async fn pass_on_stream(&self, name: &str, output: impl AsyncRead + Unpin) {
        let mut pieces = ReaderStream::with_capacity(output, PIPE);
        while let Some(Ok(piece)) = pieces.next().await {
            self.tell(json!({"data": {name: BASE64_STANDARD.encode(piece)}})).await;
        }
    }

    async fn write(&self, input: &Input) -> Result<()> {
        let text = input.stdin.as_ref().or(input.pty.as_ref()).map_or("", String::as_str);
        let bytes = BASE64_STANDARD.decode(text).map_err(|_| invalid("the input is not base64"))?;
        let mut input = self.input.lock().await;
        let input = input.as_mut().ok_or_else(|| invalid("its stdin is closed; start the command with stdin=True"))?;
        Ok(input.write_all(&bytes).await.map_err(|_| not_found("the process has ended"))?)
    }

    async fn close_input(&self) -> Result<()> {
        ensure!(self.start.pty.is_none(), invalid("a terminal has no stdin to close; send it Ctrl-D"));
        self.input.lock().await.take();
        Ok(())
    }
}

fn end_of(result: JobResult, job: &Job) -> Result<Value> {
    if let Some(error) = result.may_still_run {
        return Err(error.context("the command could not be killed, and may still run"));
    }
    match (result.reason, result.error) {
        (EndReason::Timeout, _) => bail!(deadline_exceeded()),
        (EndReason::NotStarted, _) => bail!(missing_cwd(job.workdir.as_deref().unwrap_or_default())),
        (_, Some(error)) => Err(error),
        (EndReason::Interrupted, None) => {
            Ok(json!({"exitCode": -1, "exited": false, "status": "signal: killed", "error": "signal: killed"}))
        }
        (_, None) => {
            let status = format!("exit status {}", result.exit_code);
            let error = (result.exit_code != 0).then(|| result.note.unwrap_or(status.clone()));
            Ok(json!({"exitCode": result.exit_code, "exited": true, "status": status, "error": error}))
        }
    }
}
