//! Asks a local node for what only it can do, and runs jobs in the containers that it starts.

use std::{cell::Cell, pin::pin};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, future::ready};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream, duplex, empty, split},
    sync::Mutex,
};
use tokio_util::{
    codec::{Framed, LengthDelimitedCodec},
    task::AbortOnDropHandle,
};

use super::{
    capped::Capped,
    copy::transfer::PIPE,
    exec::{Ending, LOST, exchange, exec_bare},
    handle::Handle,
    runner::{Runner, Streams},
    wrapper::{Command, Exit, FILE_TOO_LARGE, KILLED},
};
use crate::{
    daemons::node::requests::{DONE, Ended, ExceededLimit, PROGRAM, Request, START, Start, frames},
    k8s::{channels::STATUS, text},
};

const LONGEST_MESSAGE: usize = 2048;

/// Returns why it ended, in case that was too soon.
async fn exec(
    sandbox: &Handle,
    request: &Request,
    stdin: impl AsyncRead + Unpin,
    stdout: impl AsyncWrite + Unpin,
) -> anyhow::Error {
    let mut stderr = Capped::keeping(LONGEST_MESSAGE);
    let request = json!(request).to_string();
    match exec_bare(sandbox, &[PROGRAM, &request], Streams::new(stdin, stdout, stderr.writer())).await {
        Err(error) => return error,
        Ok(Ending::Kubernetes(status)) if status["status"] != "Success" && status["reason"] != "NonZeroExitCode" => {
            return anyhow!("the node cannot do this: {}", text(&status["message"]));
        }
        Ok(_) => {}
    }
    let said = stderr.text();
    anyhow!("{}", said.trim().strip_prefix("error: ").unwrap_or(LOST))
}

pub(super) async fn ask(sandbox: &Handle, request: &Request) -> Result<()> {
    let mut answer = Vec::new();
    let why_not = exec(sandbox, request, empty(), &mut answer).await;
    ensure!(answer == DONE.as_bytes(), why_not);
    Ok(())
}

/// Runs each command in a new container beside the sandbox's own. The commands of one job share their files.
pub(super) struct JobContainers {
    sandbox: Handle,
    connection: Mutex<Framed<DuplexStream, LengthDelimitedCodec>>,
    carrier: AbortOnDropHandle<anyhow::Error>,
    is_new_job: Cell<bool>,
    /// A command was given up, so its messages may still come.
    is_out_of_step: Cell<bool>,
}

impl JobContainers {
    /// Each job starts with the files of the `snapshot`. It needs a `LocalSet`.
    pub(super) async fn start(sandbox: Handle, snapshot: Option<String>) -> Result<Self> {
        let (near, far) = duplex(PIPE);
        let (stdin, stdout) = split(far);
        let target = sandbox.clone();
        let carrying = async move { exec(&target, &Request::RunJobs { snapshot }, stdin, stdout).await };
        let carrier = AbortOnDropHandle::new(tokio::task::spawn_local(carrying));
        let mut connection = Framed::new(near, frames());
        if connection.next().await.is_none() {
            return Err(carrier.await?.context("the node cannot run jobs"));
        }
        Ok(Self {
            sandbox,
            connection: connection.into(),
            carrier,
            is_new_job: true.into(),
            is_out_of_step: false.into(),
        })
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.carrier.is_finished() && !self.is_out_of_step.get()
    }

    /// The next command finds nothing of those before it.
    pub(super) fn begin_job(&self) {
        self.is_new_job.set(true);
    }
}

impl Runner for JobContainers {
    const KEEPS_LIMITS: bool = true;

    fn sandbox(&self) -> &Handle {
        &self.sandbox
    }

    async fn exec(&self, command: &Command, mut streams: Streams<'_>) -> Result<Exit> {
        let mut connection = self.connection.lock().await;
        ensure!(!self.is_out_of_step.replace(true), LOST);
        let start = Start {
            is_new_job: self.is_new_job.take(),
            words: command.wrapped_as_init(),
            script: (!command.script.is_empty()).then(|| (command.script_file(), command.script.clone())),
            limits: command.limits,
        };
        connection.send(Bytes::from([&[START], &serde_json::to_vec(&start)?[..]].concat())).await.ok().context(LOST)?;
        let (outgoing, incoming) = (&mut *connection).split::<Bytes>();
        let mut incoming = incoming.scan((), |(), frame| ready(frame.ok().map(Bytes::from)));
        let (report, ended) = match exchange((outgoing, &mut incoming), &mut streams, command, false).await? {
            Ending::Kubernetes(status) => (None, serde_json::from_value(status)?),
            Ending::Wrapper { report, .. } => {
                let status = pin!(incoming.filter(|frame| ready(frame.first() == Some(&STATUS)))).next().await;
                (Some(report), serde_json::from_slice(&status.context(LOST)?[1..])?)
            }
        };
        self.is_out_of_step.set(false);
        let Ended { code, exceeded, usage } = ended;
        match (report, exceeded) {
            // It fails, as it would have if it had been stopped in time.
            (Some(Ok(exit)), Some(ExceededLimit::Disk)) => {
                Ok(Exit { code: if exit.code == 0 { FILE_TOO_LARGE } else { exit.code }, exceeded, ..exit })
            }
            (Some(report), _) => Ok(report?),
            // The limit on one file may end it in the same moment, and which was first must not show.
            (None, Some(ExceededLimit::Disk)) => Ok(Exit { code: FILE_TOO_LARGE, exceeded, usage }),
            (None, Some(_)) => Ok(Exit { code: KILLED, exceeded, usage }),
            // Nothing else kills a container's first process while its sandbox lives.
            (None, None) if code == Some(KILLED.into()) && self.sandbox.await_termination().await.is_none() => {
                Ok(Exit { code: KILLED, exceeded: Some(ExceededLimit::Memory), usage })
            }
            (None, None) => bail!("the job's container ended before its command did; its stderr may say why"),
        }
    }
}
