//! Runs a program in a sandbox, over Kubernetes' WebSocket protocol. kube's `AttachedProcess` copies all through small pipes,
//! and ends with no error when the connection closes before the status has come.

use std::{num::NonZeroU32, pin::pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt, future::ready, stream::BoxStream};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use kube::api::{AttachParams, LogParams};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, empty, sink};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    handle::Handle,
    runner::{Runner, Streams, save_script},
    wrapper::{Command, Exit, ExitReport, KILLED, MarkerFilter, NotStarted},
};
use crate::k8s::{
    Typed,
    channels::{CLOSE, RESIZE, STATUS, STDERR, STDIN, STDOUT},
    items, requests_about, text,
};

const CHUNK: usize = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(20);
const QUIET: Duration = Duration::from_millis(250);
const DISMISS_WITHIN: Duration = Duration::from_secs(5);
/// A short `--timeout` is the command's alone, and must not keep a copy or a kill from starting.
const LEAST_TIME_TO_CONNECT: Duration = Duration::from_secs(30);
pub(super) const LOST: &str =
    "the connection to the sandbox was lost before the command ended, so its output may be cut short";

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
                KILLED => Ok(Exit { code: KILLED, ..Exit::default() }),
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
        save_script(self, &command.script, &command.script_file()).await?;
        let mut socket = connect(self, &command.wrapped(), streams.sizes.is_some()).await?;
        let ending = exchange(messages(&mut socket), &mut streams, command, true).await?;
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
    command.started.cancel();
    let code = match exchange(messages(&mut socket), &mut streams, command, false).await? {
        Ending::Kubernetes(status) => exit_code(&status)?,
        wrapped => return wrapped.exit(),
    };
    if code == 0 {
        let probe = tokio::time::timeout(time_to_connect(sandbox), exec_quietly(sandbox, &["sh"])).await;
        let answers = matches!(probe, Ok(Ok(ending)) if ending.is_not_started());
        ensure!(answers && log.is_none_or(|log| !log.is_finished()), LOST);
    }
    Ok(Exit { code, ..Exit::default() })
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

/// With no wrapper.
pub(super) async fn exec_bare(sandbox: &Handle, words: &[&str], mut streams: Streams<'_>) -> Result<Ending> {
    exchange(messages(&mut connect(sandbox, words, false).await?), &mut streams, &Command::own(words), false).await
}

async fn exec_quietly(sandbox: &Handle, words: &[&str]) -> Result<Ending> {
    exec_bare(sandbox, words, Streams::new(empty(), sink(), sink())).await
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

/// Both directions of a connection. An empty message only keeps it alive.
pub(super) fn messages(socket: &mut Socket) -> (impl Sink<Bytes> + Unpin, impl Stream<Item = Bytes> + Unpin) {
    let (outgoing, incoming) = socket.split();
    let message = |bytes: Bytes| if bytes.is_empty() { Message::Ping(bytes) } else { Message::Binary(bytes) };
    let outgoing = outgoing.with(move |bytes| ready(Ok::<_, tokio_tungstenite::tungstenite::Error>(message(bytes))));
    let bytes = |message| if let Message::Binary(bytes) = message { bytes } else { Bytes::new() };
    (outgoing, incoming.scan((), move |(), message| ready(message.ok().map(bytes))))
}

/// With `awaits_start`, stdin is not read until a wrapper has started the program: without one, the command gets a second
/// try and needs all of it.
pub(super) async fn exchange(
    (outgoing, incoming): (impl Sink<Bytes> + Unpin, impl Stream<Item = Bytes> + Unpin),
    streams: &mut Streams<'_>,
    command: &Command,
    awaits_start: bool,
) -> Result<Ending> {
    let Streams { stdin, stdout, stderr, sizes } = streams;
    let stderr = sizes.is_none().then(|| Output { to: stderr, filter: MarkerFilter::new(&command.mark) });
    let stdout = Output { to: stdout, filter: MarkerFilter::new(&command.mark) };
    let receiving = receive(incoming, stdout, stderr, &command.started);
    let may_read = async {
        if awaits_start {
            command.started.cancelled().await;
        }
    };
    let sending = async {
        send(outgoing, stdin, sizes, may_read).await.context("cannot read the command's input")?;
        // The other direction tells how the command ended.
        std::future::pending().await
    };
    futures::future::select(pin!(receiving), pin!(sending)).await.factor_first().0
}

/// Ends when the other side no longer listens.
async fn send(
    mut outgoing: impl Sink<Bytes> + Unpin,
    stdin: &mut (dyn AsyncRead + Unpin),
    sizes: &mut Option<BoxStream<'static, (u16, u16)>>,
    may_read: impl Future<Output = ()>,
) -> std::io::Result<()> {
    // A terminal has no end of file but its character for it.
    let end_of_input = if sizes.is_some() { [STDIN, 4] } else { [CLOSE, STDIN] };
    let mut sizes = futures::stream::iter(sizes).flatten();
    let mut may_read = pin!(futures::FutureExt::fuse(may_read));
    let mut is_reading = false;
    let mut buffer = vec![STDIN; 1 + CHUNK];
    loop {
        let message = tokio::select! {
            biased;
            Some((width, height)) = sizes.next() => {
                Bytes::from([&[RESIZE], json!({"Width": width, "Height": height}).to_string().as_bytes()].concat())
            }
            () = &mut may_read => {
                is_reading = true;
                continue;
            }
            read = stdin.read(&mut buffer[1..]), if is_reading => match read? {
                0 => {
                    is_reading = false;
                    Bytes::from(end_of_input.to_vec())
                }
                count => Bytes::from(buffer[..=count].to_vec()),
            },
            () = tokio::time::sleep(KEEP_ALIVE) => Bytes::new(),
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
    mut incoming: impl Stream<Item = Bytes> + Unpin,
    mut stdout: Output<'a>,
    mut stderr: Option<Output<'a>>,
    started: &CancellationToken,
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
        let Some(bytes) = next else { bail!(LOST) };
        match (bytes.split_first(), &mut stderr) {
            (Some((&STDOUT, data)), _) => stdout.pass(data).await?,
            (Some((&STDERR, data)), Some(stderr)) => stderr.pass(data).await?,
            (Some((&STATUS, status)), _) if !status.is_empty() => {
                release(&mut stdout, &mut stderr).await?;
                return Ok(Ending::Kubernetes(serde_json::from_slice(status).unwrap_or_default()));
            }
            _ => {}
        }
        if stdout.filter.has_started {
            started.cancel();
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
