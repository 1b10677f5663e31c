//! Carries a large answer to a plain request past hyper, as a tunnel's bytes are. It is the last on its connection.

use std::{io, time::Duration};

use http::{HeaderValue, Response, header, response::Parts};
use http_body_util::BodyExt;
use hyper::{body::Body as _, ext::ReasonPhrase};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{
    failure::{Body, Failure},
    limits::Pulse,
    tunnel,
    upstream::Upstream,
};

/// Below this, the copies cost less than the caller's next connection.
const SMALLEST: u64 = 4 << 20;

pub(super) struct Bulk {
    head: Parts,
    /// What hyper had read of the body.
    start: Vec<u8>,
    far: TcpStream,
    bytes_left: u64,
}

/// Only a stated length tells where a body ends with nobody reading it.
pub(super) fn is_large(response: &Response<Body>) -> bool {
    response.body().size_hint().exact().is_some_and(|length| length >= SMALLEST)
}

impl Bulk {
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
        Ok(Self { head, start, far: socket.io.into_inner(), bytes_left })
    }

    /// Then waits up to `linger` for the caller to close: a close with its next request unread would reset the connection,
    /// and the end of the body could be lost.
    pub(super) async fn carry(self, mut near: TcpStream, pulse: &Pulse, linger: Duration) -> io::Result<()> {
        let Self { head, start, mut far, bytes_left } = self;
        near.write_all(&written(head)).await?;
        near.write_all(&{ start }).await?;
        tunnel::pump(far.split().0, near.split().1, Some(bytes_left), pulse).await?;
        drop(far);
        tokio::time::timeout(linger, tokio::io::copy(&mut near, &mut tokio::io::sink())).await?.map(drop)
    }
}

fn written(head: Parts) -> Vec<u8> {
    let usual_reason = head.status.canonical_reason().unwrap_or_default().as_bytes();
    let reason = head.extensions.get().map_or(usual_reason, ReasonPhrase::as_bytes);
    let mut text = [b"HTTP/1.1 ", head.status.as_str().as_bytes(), b" ", reason, b"\r\n"].concat();
    for (name, value) in &head.headers {
        text.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    text.extend(b"\r\n");
    text
}
