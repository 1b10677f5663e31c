//! Runs a program in a sandbox, over Kubernetes' WebSocket protocol. kube's `AttachedProcess` copies all through small pipes,
//! and ends with no error when the connection closes before the status has come.

use std::{num::NonZeroU32, pin::pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{
    SinkExt, StreamExt,
    stream::{BoxStream, SplitSink, SplitStream},
};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use kube::api::{AttachParams, LogParams};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, empty, sink},
    sync::Notify,
};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};
use tokio_util::task::AbortOnDropHandle;

use super::{
    handle::Handle,
    runner::{Runner, Streams},
    wrapper::{Command, Exit, ExitReport, KILLED, MarkerFilter, NotStarted, new_mark},
};
use crate::k8s::{Typed, items, requests_about, text};

/// The first byte of each message names its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;
const CHUNK: usize = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(20);
const QUIET: Duration = Duration::from_millis(250);
const DISMISS_WITHIN: Duration = Duration::from_secs(5);
/// A short `--timeout` is the command's alone, and must not keep a copy or a kill from starting.
const LEAST_TIME_TO_CONNECT: Duration = Duration::from_secs(30);
const LOST: &str = "the connection to the sandbox was lost before the command ended, so its output may be cut short";

pub(super) type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// Who has said that the command ended.
pub(super) enum Ending {
    Wrapper {
        report: ExitReport,
        waits_as: Option<NonZeroU32>,
    },
    /// Its status, where no wrapper has spoken.
    Kubernetes(Value),
}

impl Ending {
    /// Of a wrapped command.
    pub(super) fn exit(self) -> Result<Exit> {
        match self {
            Self::Wrapper { report, .. } => Ok(report?),
            Self::Kubernetes(status) => match exit_code(&status)? {
                // What kills the wrapper outright, such as `kill -9 0`, kills the command with it.
                KILLED => Ok(Exit { code: KILLED, exceeded: None }),
                0 => bail!(LOST),
                code => {
                    bail!("the shell beside the command ended with code {code}; the sandbox may be out of processes")
                }
            },
        }
    }

    /// Whether the runtime could not start the program at all.
    fn is_not_started(&self) -> bool {
        matches!(self, Self::Kubernetes(status) if exit_code(status).is_err_and(|error| error.is::<NotStarted>()))
    }
}

impl Runner for Handle {
    fn sandbox(&self) -> &Handle {
        self
    }

    async fn exec(&self, command: &Command, mut streams: Streams<'_>) -> Result<Exit> {
        let mut socket = connect(self, &command.wrapped(), streams.sizes.is_some()).await?;
        let ending = exchange(&mut socket, &mut streams, &command.mark, true).await?;
        drop(socket);
        if ending.is_not_started() {
            return exec_without_shell(self, command, streams).await;
        }
        if let Ending::Wrapper { waits_as: Some(process), .. } = ending {
            // If this fails, the wrapper ends by itself after an hour.
            let kill = ["sh", "-c", &format!("kill -9 {process}")];
            let _ = tokio::time::timeout(DISMISS_WITHIN, exec_quietly(self, &kill)).await;
        }
        ending.exit()
    }
}

/// Kubernetes also reports success when it loses kubelet. So success counts only if kubelet still answers, and has served
/// the container's log all along, where we may read that.
async fn exec_without_shell(sandbox: &Handle, command: &Command, mut streams: Streams<'_>) -> Result<Exit> {
    ensure!(command.workdir.is_none(), "-w needs sh in the image; leave it out");
    let log = follow_log(sandbox).await.ok();
    let mut socket = connect(sandbox, &command.words, streams.sizes.is_some()).await?;
    let code = match exchange(&mut socket, &mut streams, &command.mark, false).await? {
        Ending::Kubernetes(status) => exit_code(&status)?,
        wrapped => return wrapped.exit(),
    };
    if code == 0 {
        let probe = tokio::time::timeout(time_to_connect(sandbox), exec_quietly(sandbox, &["sh"])).await;
        let answers = matches!(probe, Ok(Ok(ending)) if ending.is_not_started());
        ensure!(answers && log.is_none_or(|log| !log.is_finished()), LOST);
    }
    Ok(Exit { code, exceeded: None })
}

fn time_to_connect(sandbox: &Handle) -> Duration {
    sandbox.cluster.timeout().max(LEAST_TIME_TO_CONNECT)
}

/// The task ends when the log's stream does.
async fn follow_log(sandbox: &Handle) -> Result<AbortOnDropHandle<std::io::Result<u64>>> {
    let pod = sandbox.pod.id();
    let container = Some(sandbox.container.clone());
    let params = LogParams { container, follow: true, tail_lines: Some(0), ..LogParams::default() };
    let request = requests_about(&pod).logs(&pod.name, &params)?;
    let log = tokio::time::timeout(time_to_connect(sandbox), sandbox.cluster.client.request_stream(request)).await??;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move { futures::io::copy(log, &mut futures::io::sink()).await })))
}

/// With no wrapper and no streams.
async fn exec_quietly(sandbox: &Handle, words: &[&str]) -> Result<Ending> {
    exchange(&mut connect(sandbox, words, false).await?, &mut Streams::new(empty(), sink(), sink()), &new_mark(), false)
        .await
}

pub(super) async fn connect(sandbox: &Handle, words: &[impl AsRef<str>], terminal: bool) -> Result<Socket> {
    let pod = sandbox.pod.id();
    let params = AttachParams::default().container(&sandbox.container).stdin(true).stderr(!terminal).tty(terminal);
    let request = requests_about(&pod).exec(&pod.name, words.iter().map(AsRef::as_ref), &params);
    let request = request.ok().context("a path is too long; shorten it")?;
    let client = sandbox.cluster.upgradable()?;
    let connected = tokio::time::timeout(time_to_connect(sandbox), client.connect(request)).await;
    let connection = match connected.map_err(anyhow::Error::from).and_then(|it| Ok(it?)) {
        Ok(connection) => connection,
        Err(error) => match error.downcast_ref() {
            Some(kube::Error::Api(status)) => bail!("cannot run a command in {pod}: {}", status.message),
            _ => bail!("cannot run a command in {pod}: {}", error.root_cause()),
        },
    };
    ensure!(
        connection.supports_stream_close(),
        "this cluster cannot pass on the end of stdin; Kubernetes 1.30 or newer is needed"
    );
    Ok(connection.into_stream())
}

/// With `awaits_start`, stdin is not read until a wrapper has started: without one, the command gets a second try and needs
/// all of it.
pub(super) async fn exchange(
    socket: &mut Socket,
    streams: &mut Streams<'_>,
    mark: &str,
    awaits_start: bool,
) -> Result<Ending> {
    let Streams { stdin, stdout, stderr, sizes } = streams;
    let (outgoing, incoming) = socket.split();
    let started = Notify::new();
    if !awaits_start {
        started.notify_one();
    }
    let stderr = sizes.is_none().then(|| Output { to: stderr, filter: MarkerFilter::new(mark) });
    let receiving = receive(incoming, Output { to: stdout, filter: MarkerFilter::new(mark) }, stderr, &started);
    let sending = async {
        send(outgoing, stdin, sizes, &started).await.context("cannot read the command's input")?;
        // The other direction tells how the command ended.
        std::future::pending().await
    };
    futures::future::select(pin!(receiving), pin!(sending)).await.factor_first().0
}

/// Ends when the other side no longer listens.
async fn send(
    mut outgoing: SplitSink<&mut Socket, Message>,
    stdin: &mut (dyn AsyncRead + Unpin),
    sizes: &mut Option<BoxStream<'static, (u16, u16)>>,
    started: &Notify,
) -> std::io::Result<()> {
    // A terminal has no end of file but its character for it.
    let end_of_input = if sizes.is_some() { [STDIN, 4] } else { [CLOSE, STDIN] };
    let mut sizes = futures::stream::iter(sizes).flatten();
    let mut is_reading = false;
    let mut buffer = vec![STDIN; 1 + CHUNK];
    loop {
        let message = tokio::select! {
            biased;
            Some((width, height)) = sizes.next() => {
                Message::binary([&[RESIZE], json!({"Width": width, "Height": height}).to_string().as_bytes()].concat())
            }
            () = started.notified() => {
                is_reading = true;
                continue;
            }
            read = stdin.read(&mut buffer[1..]), if is_reading => match read? {
                0 => {
                    is_reading = false;
                    Message::binary(end_of_input.to_vec())
                }
                count => Message::binary(buffer[..=count].to_vec()),
            },
            () = tokio::time::sleep(KEEP_ALIVE) => Message::Ping(Default::default()),
        };
        if outgoing.send(message).await.is_err() {
            return Ok(());
        }
    }
}

struct Output<'a> {
    to: &'a mut (dyn AsyncWrite + Unpin),
    filter: MarkerFilter,
}

impl Output<'_> {
    async fn pass(&mut self, data: &[u8]) -> std::io::Result<()> {
        self.to.write_all(&self.filter.pass(data)).await?;
        self.to.flush().await
    }
}

/// A terminal has no stderr.
async fn receive<'a>(
    mut incoming: SplitStream<&mut Socket>,
    mut stdout: Output<'a>,
    mut stderr: Option<Output<'a>>,
    started: &Notify,
) -> Result<Ending> {
    loop {
        let holds_back = stdout.filter.holds_back() || stderr.as_ref().is_some_and(|it| it.filter.holds_back());
        let next = tokio::select! {
            biased;
            next = incoming.next() => next,
            () = tokio::time::sleep(QUIET), if holds_back => {
                release(&mut stdout, &mut stderr).await?;
                continue;
            }
        };
        let Some(Ok(message)) = next else { bail!(LOST) };
        let Message::Binary(bytes) = message else { continue };
        let had_started = stdout.filter.has_started;
        match (bytes.split_first(), &mut stderr) {
            (Some((&STDOUT, data)), _) => stdout.pass(data).await?,
            (Some((&STDERR, data)), Some(stderr)) => stderr.pass(data).await?,
            (Some((&STATUS, status)), _) if !status.is_empty() => {
                release(&mut stdout, &mut stderr).await?;
                return Ok(Ending::Kubernetes(serde_json::from_slice(status).unwrap_or_default()));
            }
            _ => {}
        }
        if stdout.filter.has_started && !had_started {
            started.notify_one();
        }
        let has_all_of_stderr = stderr.as_ref().is_none_or(|stderr| stderr.filter.ending.is_some());
        if has_all_of_stderr && let Some(report) = stdout.filter.ending {
            return Ok(Ending::Wrapper { report, waits_as: stdout.filter.waits_as });
        }
    }
}

async fn release<'a>(stdout: &mut Output<'a>, stderr: &mut Option<Output<'a>>) -> std::io::Result<()> {
    for output in std::iter::once(stdout).chain(stderr) {
        output.to.write_all(&output.filter.release()).await?;
        output.to.flush().await?;
    }
    Ok(())
}

/// A runtime has no codes for a program that it could not start, so this is the one place that reads its words.
fn exit_code(status: &Value) -> Result<u8> {
    let code = items(&status["details"]["causes"]).iter().find(|cause| cause["reason"] == "ExitCode");
    let message = text(&status["message"]);
    // runc's first, then crun's.
    let is_about_the_program = ["exec: \"", "executable file `", "the path `"].iter().any(|it| message.contains(it));
    let says = |signs: &[&str]| is_about_the_program && signs.iter().any(|sign| message.contains(sign));
    match code.and_then(|cause| text(&cause["message"]).parse().ok()) {
        Some(code) => Ok(code),
        None if status["status"] == "Success" => Ok(0),
        None if says(&["not found", "no such file"]) => bail!(NotStarted::Missing),
        None if says(&["permission denied", "is a directory", "not executable", "not a regular file"]) => {
            bail!(NotStarted::NotExecutable)
        }
        None => bail!("the sandbox could not run the command: {message}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_runtime_is_understood_when_it_cannot_start_a_program() {
        use NotStarted::{Missing, NotExecutable};
        for (message, expected) in [
            (r#"exec: "nope": executable file not found in $PATH"#, Some(Missing)),
            (r#"exec: "/etc/passwd": permission denied"#, Some(NotExecutable)),
            ("executable file `nope` not found in $PATH: No such file or directory", Some(Missing)),
            ("the path `/etc/passwd` exists but it is not executable: Operation not permitted", Some(NotExecutable)),
            ("the path `/etc` is not a regular file", Some(NotExecutable)),
            ("container not found", None),
        ] {
            let status = json!({"status": "Failure", "message": format!("OCI runtime exec failed: {message}")});
            assert_eq!(exit_code(&status).unwrap_err().downcast::<NotStarted>().ok(), expected, "{message}");
        }
    }
}
