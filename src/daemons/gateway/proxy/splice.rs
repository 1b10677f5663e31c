//! Carries bytes between two sockets. The kernel moves them through a pipe, as copying them would halve the rate.

use std::{io, time::Duration};

use http::{HeaderValue, Response, header, response::Parts};
use http_body_util::BodyExt;
use hyper::{body::Body as _, ext::ReasonPhrase};
use nix::{
    fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice},
    unistd::pipe2,
};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
};

use super::{
    failure::{Body, Failure},
    limits::Activity,
    upstream::Upstream,
};

const USUAL_PIPE: usize = 64 << 10;
/// A user's pipes have a limit in all, so only a busy one gets this.
const BUSY_PIPE: usize = 256 << 10;
/// Below this, the copies cost less than the caller's next connection.
const LARGE_RESPONSE: u64 = 4 << 20;

/// Until both have finished sending, or one fails.
pub(super) async fn join(mut one: TcpStream, mut other: TcpStream, activity: &Activity) -> io::Result<()> {
    let (from_one, to_one) = one.split();
    let (from_other, to_other) = other.split();
    tokio::try_join!(pump(from_one, to_other, None, activity), pump(from_other, to_one, None, activity)).map(drop)
}

/// Until `from` has finished, or has sent `most` bytes.
async fn pump(from: ReadHalf<'_>, mut to: WriteHalf<'_>, most: Option<u64>, activity: &Activity) -> io::Result<()> {
    const FLAGS: SpliceFFlags = SpliceFFlags::SPLICE_F_NONBLOCK;
    let (outlet, inlet) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
    let source: &TcpStream = from.as_ref();
    let mut is_busy = false;
    let mut left = most.unwrap_or(u64::MAX);
    while left > 0 {
        let wanted = left.min(BUSY_PIPE as u64) as usize;
        let fill = || Ok(splice(source, None, &inlet, None, wanted, FLAGS)?);
        let mut held = source.async_io(Interest::READABLE, fill).await?;
        if held == 0 {
            break;
        }
        left -= held as u64;
        if held >= USUAL_PIPE && !is_busy {
            is_busy = true;
            // Past the limit it stays as it is.
            let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(BUSY_PIPE as i32));
        }
        let sink: &TcpStream = to.as_ref();
        while held > 0 {
            held -= sink.async_io(Interest::WRITABLE, || Ok(splice(&outlet, None, sink, None, held, FLAGS)?)).await?;
            activity.touch();
        }
    }
    to.shutdown().await
}

/// A large response to a plain request, which is carried past hyper as a tunnel's bytes are. It is the last on its
/// connection.
pub(super) struct LargeResponse {
    head: Parts,
    /// What hyper had read of the body.
    start: Vec<u8>,
    remote: TcpStream,
    bytes_left: u64,
}

/// Only a stated length tells where a body ends with nobody reading it.
pub(super) fn is_large(response: &Response<Body>) -> bool {
    response.body().size_hint().exact().is_some_and(|length| length >= LARGE_RESPONSE)
}

impl LargeResponse {
    pub(super) async fn take_over(response: Response<Body>, upstream: Upstream) -> Result<Self, Failure> {
        let (mut head, mut body) = response.into_parts();
        head.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        let length = body.size_hint().lower();
        let socket = upstream.into_socket().await?;
        let mut start = Vec::new();
        while let Some(Ok(frame)) = body.frame().await {
            start.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        start.extend_from_slice(&socket.read_buf);
        let bytes_left = length.saturating_sub(start.len() as u64);
        Ok(Self { head, start, remote: socket.io.into_inner(), bytes_left })
    }

    /// Then waits up to `linger` for the caller to close: a close with its next request unread would reset the connection,
    /// and the end of the body could be lost.
    pub(super) async fn carry(self, mut client: TcpStream, activity: &Activity, linger: Duration) -> io::Result<()> {
        let Self { head, start, mut remote, bytes_left } = self;
        client.write_all(&serialize(head)).await?;
        client.write_all(&{ start }).await?;
        pump(remote.split().0, client.split().1, Some(bytes_left), activity).await?;
        drop(remote);
        tokio::time::timeout(linger, tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
    }
}

fn serialize(head: Parts) -> Vec<u8> {
    let usual_reason = head.status.canonical_reason().unwrap_or_default().as_bytes();
    let reason = head.extensions.get().map_or(usual_reason, ReasonPhrase::as_bytes);
    let mut text = [b"HTTP/1.1 ", head.status.as_str().as_bytes(), b" ", reason, b"\r\n"].concat();
    for (name, value) in &head.headers {
        text.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    text.extend(b"\r\n");
    text
}
