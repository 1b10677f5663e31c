//! The contents of files, on their way into and out of a sandbox.

use std::{collections::BTreeMap, io, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use axum::{
    body::Body,
    extract::{DefaultBodyLimit, FromRequest, Multipart, Request},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader, duplex, empty},
    task::spawn_local,
};
use tokio_util::{io::ReaderStream, task::AbortOnDropHandle};

use super::{
    call,
    call::{answer, header, parameter},
    entries::WRITE_METADATA,
    refusal::{Refusal, invalid},
    sandbox::Sandbox,
};
use crate::{
    image::cache,
    sandbox::{
        files::{Encoding, NewFile},
        runner::run_script,
    },
};

const PIPE: usize = 256 << 10;
/// A text up to this length goes through a shell that is open already.
const SHORT_TEXT: u64 = 64 << 10;
/// A line end comes first, once the file is known to be readable.
const READ: &str = r#"export LC_ALL=C
[ ! -e "$1" ] || [ -f "$1" ] || { echo "it is a folder or a device" >&2; exit 1; }
[ -r "$1" ] || exec cat "$1"
echo; exec cat "$1""#;

pub(super) async fn download(sandbox: &Rc<Sandbox>, request: &Request) -> Result<Response> {
    let path =
        sandbox.account(call::user(request).as_deref())?.path(&parameter(request, "path").unwrap_or_default())?;
    let (writer, mut content) = duplex(PIPE);
    let sandbox = sandbox.clone();
    let reading = async move {
        sandbox.in_shell(async |shell| run_script(shell, READ, &[&path], empty(), writer).await).await.context(path)
    };
    let reading = AbortOnDropHandle::new(spawn_local(reading));
    if content.read_u8().await.is_err() {
        reading.await??;
        bail!("the sandbox gave no file");
    }
    // A failure after this breaks the answer off, so that no part passes for the whole.
    let ending = stream::once(async { reading.await?.map(|()| Bytes::new()).map_err(io::Error::other) });
    let body = Body::from_stream(ReaderStream::with_capacity(content, PIPE).chain(ending));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

/// What the files of one request have in common.
struct Upload<'a> {
    sandbox: &'a Sandbox,
    is_gzip: bool,
    metadata: BTreeMap<String, String>,
}

pub(super) async fn upload(sandbox: &Sandbox, mut request: Request) -> Result<Response> {
    let account = sandbox.account(call::user(&request).as_deref())?;
    let stated = parameter(&request, "path").filter(|path| !path.is_empty());
    let headers = request.headers().iter();
    let metadata = headers.filter_map(|(name, value)| {
        Some((name.as_str().strip_prefix("x-metadata-")?.into(), value.to_str().ok()?.into()))
    });
    let upload =
        Upload { sandbox, is_gzip: header(&request, "content-encoding") == Some("gzip"), metadata: metadata.collect() };
    let mut written = Vec::new();
    if header(&request, "content-type").is_some_and(|kind| kind.starts_with("multipart/")) {
        DefaultBodyLimit::disable().apply(&mut request);
        let mut form = Multipart::from_request(request, &()).await.map_err(|error| invalid(error.body_text()))?;
        while let Some(part) = form.next_field().await.map_err(|error| invalid(error.body_text()))? {
            // Clients write a quote in a file name this way.
            let named = part.file_name().map(|name| name.replace("%22", "\""));
            if let Some(path) = stated.clone().or(named).filter(|_| part.name() == Some("file")) {
                written.push(upload.store(&account.path(&path)?, part.map_err(Into::into)).await?);
            }
        }
    } else if let Some(path) = stated {
        written.push(
            upload.store(&account.path(&path)?, request.into_body().into_data_stream().map_err(Into::into)).await?,
        );
    }
    ensure!(!written.is_empty(), invalid("give a path, or a multipart part named file whose filename is the path"));
    Ok(answer(written.into()))
}

impl Upload<'_> {
    /// It is received whole first, since the sandbox can tell a whole file only by its length.
    async fn store(&self, path: &str, content: impl Stream<Item = Result<Bytes>>) -> Result<Value> {
        let (mut received, length) = self.receive(content).await.with_context(|| format!("cannot write {path}"))?;
        let metadata = json!(self.metadata).to_string();
        let set_metadata = ["python3", "-I", "-S", "-c", WRITE_METADATA, &metadata];
        let file = NewFile {
            path,
            encoding: if self.is_gzip { Encoding::Gzip } else { Encoding::Plain { length } },
            last_step: if self.metadata.is_empty() { &[] } else { &set_metadata },
        };
        let mut start = Vec::new();
        (&mut received).take(SHORT_TEXT).read_to_end(&mut start).await?;
        let written = if length <= SHORT_TEXT && str::from_utf8(&start).is_ok() && !start.contains(&0) {
            self.sandbox.in_shell(async |shell| file.write(shell, &start[..]).await).await
        } else {
            let content = AsyncReadExt::chain(&start[..], BufReader::with_capacity(PIPE, received));
            file.write(&self.sandbox.find().await?, content).await
        };
        written.with_context(|| format!("cannot write {path}"))?;
        let metadata = Some(&self.metadata).filter(|metadata| !metadata.is_empty());
        Ok(json!({"name": path.rsplit('/').next(), "type": "file", "path": path, "metadata": metadata}))
    }

    /// Into a file with no name on this machine. Returns it with its length.
    async fn receive(&self, content: impl Stream<Item = Result<Bytes>>) -> Result<(File, u64)> {
        let limit = self.sandbox.setting.disk_limit.unwrap_or(u64::MAX);
        let mut file = File::from_std(tempfile::tempfile_in(cache::scratch()?.path())?);
        let mut content = std::pin::pin!(content);
        let mut length = 0;
        // A client reads no answer until it has sent all.
        while let Some(piece) = content.try_next().await? {
            length += piece.len() as u64;
            if length <= limit {
                file.write_all(&piece).await?;
            }
        }
        let too_large =
            format!("it is larger than the sandbox's disk limit of {limit} bytes; raise `disk` in the pool file");
        ensure!(length <= limit, Refusal(StatusCode::INSUFFICIENT_STORAGE, too_large));
        file.flush().await?;
        file.rewind().await?;
        Ok((file, length))
    }
}
