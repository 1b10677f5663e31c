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
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Notify,
};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};
use tokio_util::task::AbortOnDropHandle;

use super::{
    handle::Handle,
    wrapper,
    wrapper::{Exit, MarkerFilter, NotStarted, Sender},
};
use crate::{
    api::LENT_TOOLS,
    k8s::{Connection, Typed, items, requests_about, text},
};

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
pub(super) const KILLED: u8 = 137;
const LOST: &str = "the connection to the sandbox was lost before the command ended, so its output may be cut short";

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub(crate) struct Streams<'a> {
    pub(crate) stdin: &'a mut (dyn AsyncRead + Unpin),
    pub(crate) stdout: &'a mut (dyn AsyncWrite + Unpin),
    pub(crate) stderr: &'a mut (dyn AsyncWrite + Unpin),
    /// With a terminal: its columns and rows, at first and on each change.
    pub(crate) sizes: Option<BoxStream<'static, (u16, u16)>>,
}

enum Word {
    Witnessed {
        report: wrapper::ExitReport,
        stays_as: Option<NonZeroU32>,
    },
    /// What Kubernetes says, where no witness has spoken.
    Reported(Value),
}

/// A script of ours that also finds the programs which the built-in image lends to an image that lacks them.
pub(crate) fn with_lent_tools(script: &str) -> String {
    format!("PATH=$PATH:{LENT_TOOLS}/bin\n{script}")
}

/// The witness also makes it a limit in KiB, which must be far above any memory.
pub(super) fn new_mark() -> String {
    fastrand::u64(10_u64.pow(11)..10_u64.pow(12)).to_string()
}

/// A failure to write the command's output comes back as the `io::Error` itself, and one to start it as `NotStarted`.
pub(super) async fn exec(
    cluster: &Connection,
    sandbox: &Handle,
    words: &[&str],
    sender: Sender<'_>,
    mark: &str,
    mut streams: Streams<'_>,
) -> Result<Exit> {
    let socket = connect(cluster, sandbox, &wrapper::around(words, sender, mark), streams.sizes.is_some()).await?;
    let status = match exchange(socket, &mut streams, mark, true).await? {
        Word::Witnessed { report, stays_as } => {
            if let Some(process) = stays_as {
                // If this fails, the witness ends by itself after an hour.
                let dismissal = ["sh", "-c", &format!("kill -9 {process}")];
                let _ = tokio::time::timeout(DISMISS_WITHIN, quietly(cluster, sandbox, &dismissal)).await;
            }
            return Ok(report?);
        }
        Word::Reported(status) => status,
    };
    match exit_code(&status) {
        // The image has no shell.
        Err(error) if error.is::<NotStarted>() => {
            ensure!(!matches!(sender, Sender::User { folder: Some(_) }), "-w needs sh in the image; leave it out");
            unwitnessed(cluster, sandbox, words, streams).await
        }
        Err(error) => Err(error),
        // What kills the witness outright, such as `kill -9 0`, kills the command with it.
        Ok(KILLED) => Ok(Exit { code: KILLED, exceeded: None }),
        Ok(0) => bail!(LOST),
        Ok(code) => bail!("the shell beside the command ended with code {code}; the sandbox may be out of processes"),
    }
}

/// Kubernetes also reports success when it loses kubelet. So success counts only if kubelet still answers, and has served
/// the container's log all along, where we may read that.
async fn unwitnessed(cluster: &Connection, sandbox: &Handle, words: &[&str], mut streams: Streams<'_>) -> Result<Exit> {
    let log = follow_log(cluster, sandbox).await.ok();
    let socket = connect(cluster, sandbox, words, streams.sizes.is_some()).await?;
    let code = match exchange(socket, &mut streams, &new_mark(), false).await? {
        Word::Witnessed { report, .. } => return Ok(report?),
        Word::Reported(status) => exit_code(&status)?,
    };
    if code == 0 {
        let probe = tokio::time::timeout(cluster.timeout(), quietly(cluster, sandbox, &["sh"])).await;
        let answers = matches!(probe, Ok(Ok(Word::Reported(status))) if exit_code(&status).is_err_and(|it| it.is::<NotStarted>()));
        ensure!(answers && log.is_none_or(|log| !log.is_finished()), LOST);
    }
    Ok(Exit { code, exceeded: None })
}

/// The task ends when the log's stream does.
async fn follow_log(cluster: &Connection, sandbox: &Handle) -> Result<AbortOnDropHandle<std::io::Result<u64>>> {
    let pod = sandbox.pod.id();
    let container = Some(sandbox.container.clone());
    let params = LogParams { container, follow: true, tail_lines: Some(0), ..LogParams::default() };
    let request = requests_about(&pod).logs(&pod.name, &params)?;
    let log = tokio::time::timeout(cluster.timeout(), cluster.client.request_stream(request)).await??;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move { futures::io::copy(log, &mut futures::io::sink()).await })))
}

/// With no witness and no streams.
async fn quietly(cluster: &Connection, sandbox: &Handle, words: &[&str]) -> Result<Word> {
    let socket = connect(cluster, sandbox, words, false).await?;
    let mut streams = Streams {
        stdin: &mut tokio::io::empty(),
        stdout: &mut tokio::io::sink(),
        stderr: &mut tokio::io::sink(),
        sizes: None,
    };
    exchange(socket, &mut streams, &new_mark(), false).await
}

async fn connect(cluster: &Connection, sandbox: &Handle, words: &[impl AsRef<str>], terminal: bool) -> Result<Socket> {
    let pod = sandbox.pod.id();
    let params = AttachParams::default().container(&sandbox.container).stdin(true).stderr(!terminal).tty(terminal);
    let request = requests_about(&pod).exec(&pod.name, words.iter().map(AsRef::as_ref), &params);
    let request = request.ok().context("the command is over about 60 KB; pass long input on stdin")?;
    let client = cluster.upgradable()?;
    let connected = tokio::time::timeout(cluster.timeout(), client.connect(request)).await;
    let connection =
        connected.map_err(anyhow::Error::from).and_then(|it| Ok(it?)).map_err(|error| match error.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                anyhow::anyhow!("cannot run a command in {}: {}", sandbox.pod.id(), status.message)
            }
            _ => anyhow::anyhow!("cannot run a command in {}: {}", sandbox.pod.id(), error.root_cause()),
        })?;
    ensure!(
        connection.supports_stream_close(),
        "this cluster cannot pass on the end of stdin; Kubernetes 1.30 or newer is needed"
    );
    Ok(connection.into_stream())
}

/// Stdin is not read until a witness has started: without one, the command gets a second try and needs all of it.
async fn exchange(socket: Socket, streams: &mut Streams<'_>, mark: &str, has_witness: bool) -> Result<Word> {
    let Streams { stdin, stdout, stderr, sizes } = streams;
    let (outgoing, incoming) = socket.split();
    let started = Notify::new();
    if !has_witness {
        started.notify_one();
    }
    let stderr = sizes.is_none().then(|| Outlet { to: stderr, filter: MarkerFilter::new(mark) });
    let receiving = receive(incoming, Outlet { to: stdout, filter: MarkerFilter::new(mark) }, stderr, &started);
    let sending = async {
        send(outgoing, stdin, sizes, &started).await.context("cannot read the command's input")?;
        // The other direction tells how the command ended.
        std::future::pending().await
    };
    futures::future::select(pin!(receiving), pin!(sending)).await.factor_first().0
}

/// Ends when the other side no longer listens.
async fn send(
    mut outgoing: SplitSink<Socket, Message>,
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

struct Outlet<'a> {
    to: &'a mut (dyn AsyncWrite + Unpin),
    filter: MarkerFilter,
}

impl Outlet<'_> {
    async fn pass(&mut self, data: &[u8]) -> std::io::Result<()> {
        self.to.write_all(&self.filter.pass(data)).await?;
        self.to.flush().await
    }

    async fn release(&mut self) -> std::io::Result<()> {
        self.to.write_all(&self.filter.release()).await?;
        self.to.flush().await
    }
}

/// A terminal has no stderr.
async fn receive<'a>(
    mut incoming: SplitStream<Socket>,
    mut stdout: Outlet<'a>,
    mut stderr: Option<Outlet<'a>>,
    started: &Notify,
) -> Result<Word> {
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
                return Ok(Word::Reported(serde_json::from_slice(status).unwrap_or_default()));
            }
            _ => {}
        }
        if stdout.filter.has_started && !had_started {
            started.notify_one();
        }
        let has_all_of_stderr = stderr.as_ref().is_none_or(|stderr| stderr.filter.ending.is_some());
        if has_all_of_stderr && let Some(report) = stdout.filter.ending {
            return Ok(Word::Witnessed { report, stays_as: stdout.filter.stays_as });
        }
    }
}

async fn release<'a>(stdout: &mut Outlet<'a>, stderr: &mut Option<Outlet<'a>>) -> std::io::Result<()> {
    for output in std::iter::once(stdout).chain(stderr) {
        output.release().await?;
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

/// Holds the start of what a sandbox prints, which may be endless.
struct Bounded(std::io::Cursor<Box<[u8]>>);

impl Bounded {
    fn new() -> Self {
        Self(std::io::Cursor::new(vec![0; CHUNK].into()))
    }

    fn writer(&mut self) -> &mut (dyn AsyncWrite + Unpin) {
        &mut self.0
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.get_ref()[..self.0.position() as usize]).into_owned()
    }
}

/// Runs a short command, and returns its exit code and stdout.
pub(crate) async fn capture(
    cluster: &Connection,
    sandbox: &Handle,
    command: &[&str],
    mut stdin: &[u8],
) -> Result<(u8, String)> {
    let mut stdout = Bounded::new();
    let mut stderr = tokio::io::sink();
    let streams = Streams { stdin: &mut stdin, stdout: stdout.writer(), stderr: &mut stderr, sizes: None };
    let mark = new_mark();
    let running = tokio::time::timeout(
        Duration::from_secs(15),
        exec(cluster, sandbox, command, Sender::Ourselves, &mark, streams),
    );
    let exit = running.await.context("the sandbox does not answer")??;
    Ok((exit.code, stdout.text()))
}

/// Runs a command between two streams. If it fails, its stderr is the error.
pub(crate) async fn feed(
    cluster: &Connection,
    sandbox: &Handle,
    command: &[&str],
    mut stdin: impl AsyncRead + Unpin,
    mut stdout: impl AsyncWrite + Unpin,
) -> Result<()> {
    let mut complaint = Bounded::new();
    let streams = Streams { stdin: &mut stdin, stdout: &mut stdout, stderr: complaint.writer(), sizes: None };
    let exit = exec(cluster, sandbox, command, Sender::Ourselves, &new_mark(), streams).await?;
    let said = complaint.text().trim().to_owned();
    match exit {
        Exit { code: 0, .. } => Ok(()),
        _ if said.is_empty() => bail!("it ended with exit code {}", exit.code),
        _ => bail!(said),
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
