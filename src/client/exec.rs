//! The Kubernetes exec protocol. Both directions run at once, so a command that writes before it reads cannot stall.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{SinkExt, StreamExt, stream::BoxStream};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Message;

use super::SandboxPod;
use crate::{
    apply::Connection,
    object::{escape, items, text},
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

pub struct Streams<'a> {
    pub stdin: &'a mut (dyn AsyncRead + Unpin),
    pub stdout: &'a mut (dyn AsyncWrite + Unpin),
    pub stderr: &'a mut (dyn AsyncWrite + Unpin),
    /// With a terminal: its columns and rows, at first and on each change.
    pub sizes: Option<BoxStream<'static, (u16, u16)>>,
}

/// Returns the command's exit code. A failure to write its output comes back as the `io::Error` itself.
pub async fn exec(cluster: &Connection, pod: &SandboxPod, command: &[&str], streams: Streams<'_>) -> Result<u8> {
    let Streams { stdin, stdout, stderr, sizes } = streams;
    let (container, terminal) = (escape(pod.0.text("/spec/containers/0/name")), sizes.is_some());
    let mut path = format!(
        "{}/exec?container={container}&stdin=true&stdout=true&stderr={}&tty={terminal}",
        pod.0.id.path(),
        !terminal
    );
    path.extend(command.iter().map(|word| format!("&command={}", escape(word))));
    let request = http::Request::get(path)
        .body(Vec::new())
        .context("the command is over about 60 KB; pass long input on stdin")?;
    let client = cluster.upgradable()?;
    let connected = tokio::time::timeout(cluster.timeout(), client.connect(request)).await;
    let connection =
        connected.map_err(anyhow::Error::from).and_then(|it| Ok(it?)).map_err(|error| match error.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                anyhow::anyhow!("cannot run a command in {}: {}", pod.0.id, status.message)
            }
            _ => anyhow::anyhow!("cannot run a command in {}: {}", pod.0.id, error.root_cause()),
        })?;
    ensure!(
        connection.supports_stream_close(),
        "this cluster cannot pass on the end of stdin; Kubernetes 1.30 or newer is needed"
    );
    let (mut outgoing, mut incoming) = connection.into_stream().split();

    let send = async {
        let (mut sizes, mut open) = (sizes.unwrap_or_else(|| futures::stream::pending().boxed()), true);
        let mut buffer = vec![STDIN; 1 + CHUNK];
        loop {
            let message = tokio::select! {
                biased;
                Some((width, height)) = sizes.next() => Message::binary([&[RESIZE], json!({"Width": width, "Height": height}).to_string().as_bytes()].concat()),
                read = stdin.read(&mut buffer[1..]), if open => match read.unwrap_or(0) {
                    0 => {
                        open = false;
                        // A terminal has no end of file but its character for it.
                        Message::binary(if terminal { vec![STDIN, 4] } else { vec![CLOSE, STDIN] })
                    }
                    count => Message::binary(buffer[..=count].to_vec()),
                },
                () = tokio::time::sleep(KEEP_ALIVE) => Message::Ping(Default::default()),
            };
            if outgoing.send(message).await.is_err() {
                // The other direction tells how the command ended.
                return std::future::pending().await;
            }
        }
    };
    let receive = async {
        while let Some(Ok(message)) = incoming.next().await {
            let Message::Binary(bytes) = message else { continue };
            let (output, data): (&mut (dyn AsyncWrite + Unpin), _) = match bytes.split_first() {
                Some((&STDOUT, data)) => (stdout, data),
                Some((&STDERR, data)) => (stderr, data),
                Some((&STATUS, status)) if !status.is_empty() => {
                    return exit_code(&serde_json::from_slice(status).unwrap_or_default());
                }
                _ => continue,
            };
            output.write_all(data).await?;
            output.flush().await?;
        }
        bail!("the connection to the sandbox was lost")
    };
    futures::future::select(pin!(receive), pin!(send)).await.factor_first().0
}

/// The runtime could not start the command; the code is a shell's for the same fault.
#[derive(Debug)]
pub struct NotStarted(pub u8);

impl std::fmt::Display for NotStarted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(if self.0 == 127 {
            "the sandbox has no such command"
        } else {
            "the command is not executable"
        })
    }
}

impl std::error::Error for NotStarted {}

fn exit_code(status: &Value) -> Result<u8> {
    let code = items(&status["details"]["causes"]).iter().find(|cause| cause["reason"] == "ExitCode");
    let message = text(&status["message"]);
    let says = |signs: &[&str]| message.contains("exec: \"") && signs.iter().any(|sign| message.contains(sign));
    match code.and_then(|cause| text(&cause["message"]).parse().ok()) {
        Some(code) => Ok(code),
        None if status["status"] == "Success" => Ok(0),
        None if says(&["not found", "no such file"]) => bail!(NotStarted(127)),
        None if says(&["permission denied", "is a directory"]) => bail!(NotStarted(126)),
        None => bail!("the sandbox could not run the command: {message}"),
    }
}

/// Holds the start of what a sandbox prints, which may be endless.
pub(super) struct Bounded(std::io::Cursor<Box<[u8]>>);

impl Bounded {
    pub fn new() -> Self {
        Self(std::io::Cursor::new(vec![0; CHUNK].into()))
    }

    pub fn writer(&mut self) -> &mut (dyn AsyncWrite + Unpin) {
        &mut self.0
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.get_ref()[..self.0.position() as usize]).into_owned()
    }
}

/// Runs a short command, and returns its exit code and stdout.
pub async fn capture(
    cluster: &Connection,
    pod: &SandboxPod,
    command: &[&str],
    mut stdin: &[u8],
) -> Result<(u8, String)> {
    let (mut stdout, mut stderr) = (Bounded::new(), tokio::io::sink());
    let run = exec(
        cluster,
        pod,
        command,
        Streams { stdin: &mut stdin, stdout: stdout.writer(), stderr: &mut stderr, sizes: None },
    );
    let code = tokio::time::timeout(Duration::from_secs(15), run).await.context("the sandbox does not answer")??;
    Ok((code, stdout.text()))
}
