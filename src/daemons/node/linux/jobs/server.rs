//! Reads each command from stdin, runs it, and passes its streams on. It ends with its caller or with its sandbox.

use std::{os::fd::AsFd, path::PathBuf, pin::pin, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    net::unix::pipe,
    process::ChildStdin,
};
use tokio_util::{
    codec::{FramedRead, FramedWrite, LengthDelimitedCodec},
    io::ReaderStream,
    sync::CancellationToken,
};

use super::{limits::Watcher, slot::Slot};
use crate::{
    daemons::node::{
        linux::bundle::Bundle,
        requests::{Ended, START, Start, Usage, frames},
    },
    k8s::channels::{CLOSE, STATUS, STDERR, STDIN, STDOUT},
};

type Requests = FramedRead<pipe::Receiver, LengthDelimitedCodec>;
type Answers = FramedWrite<pipe::Sender, LengthDelimitedCodec>;

/// `runtime` is the script of the sandbox's handler. It must run on the process's only thread.
pub(crate) async fn serve(sandbox: Bundle, runtime: PathBuf, snapshot: Option<&str>) -> Result<()> {
    let init = sandbox.init()?;
    let mut slot = Slot::new(sandbox, runtime, snapshot)?;
    let stdin = pipe::Receiver::from_owned_fd(std::io::stdin().as_fd().try_clone_to_owned()?)?;
    let stdout = pipe::Sender::from_owned_fd(std::io::stdout().as_fd().try_clone_to_owned()?)?;
    let (mut requests, mut answers) = (FramedRead::new(stdin, frames()), FramedWrite::new(stdout, frames()));
    let serving = async {
        // It says that it is ready.
        answers.send(Bytes::new()).await?;
        while let Some(frame) = requests.try_next().await? {
            // Anything else is input for a command that has ended.
            if let Some((&START, start)) = frame.split_first() {
                let ended = run(&mut slot, serde_json::from_slice(start)?, &mut requests, &mut answers).await?;
                answers.send(Bytes::from([&[STATUS], &serde_json::to_vec(&ended)?[..]].concat())).await?;
            }
        }
        Ok(())
    };
    // If containerd dies, the input never ends.
    let sandbox_ended = async {
        while init.exists() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        outcome = serving => outcome,
        () = sandbox_ended => bail!("the sandbox has ended"),
    }
}

async fn run(slot: &mut Slot, start: Start, requests: &mut Requests, answers: &mut Answers) -> Result<Ended> {
    let mut runtime = tokio::process::Command::from(slot.prepare(&start)?);
    let mut runtime = runtime.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (stdout, stderr) = runtime.stdout.take().zip(runtime.stderr.take()).context("the runtime has no pipes")?;
    let started = CancellationToken::new();
    let stdout = on_channel(STDOUT, stdout).inspect(|_| started.cancel());
    let mut output = stream::select(stdout, on_channel(STDERR, stderr));
    let mut sending = pin!(answers.send_all(&mut output));
    let mut feeding = pin!(feed(requests, runtime.stdin.take()));
    let watcher = Watcher::new(slot, start.limits);
    let mut watching = pin!(watcher.until_exceeded(&started));
    let (mut exceeded, mut usage) = (None, Usage::default());
    loop {
        tokio::select! {
            sent = &mut sending => break sent?,
            () = &mut feeding => bail!("the caller has gone"),
            (limit, so_far) = &mut watching, if exceeded.is_none() => {
                (exceeded, usage) = (Some(limit), so_far);
                slot.kill();
            }
        }
    }
    let code = runtime.wait().await?.code();
    Ok(Ended { code, exceeded: exceeded.or_else(|| watcher.exceeded_at_end(code != Some(0))), usage })
}

fn on_channel(channel: u8, pipe: impl AsyncRead) -> impl futures::Stream<Item = std::io::Result<Bytes>> {
    ReaderStream::with_capacity(pipe, 64 << 10).map_ok(move |data| [&[channel], &data[..]].concat().into())
}

/// Ends only if the caller has gone.
async fn feed(requests: &mut Requests, mut stdin: Option<ChildStdin>) {
    while let Some(Ok(frame)) = requests.next().await {
        match (frame.split_first(), &mut stdin) {
            // A command need not read all of its input.
            (Some((&STDIN, data)), Some(pipe)) => drop(pipe.write_all(data).await),
            (Some((&CLOSE, _)), _) => stdin = None,
            _ => {}
        }
    }
}
