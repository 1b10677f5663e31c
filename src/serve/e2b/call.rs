//! Reads a request's parts, and streams an answer. E2B's daemon speaks Connect RPC, in its JSON form.

use std::{future::ready, io, time::Duration};

use anyhow::Result;
use axum::{
    Json,
    body::Body,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::unfold};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader, sync::CancellationToken};

use super::refusal::{Refusal, invalid};

const LONGEST_MESSAGE: usize = 64 << 20;
/// With more unread than this, whoever sends must wait.
const MESSAGES_AHEAD: usize = 16;
/// Node.js gives up on a stream that is quiet for five minutes.
const KEEP_ALIVE: Duration = Duration::from_secs(50);
const LAST_MESSAGE: u8 = 2;
const KILLED: &str = "the sandbox was killed or reached its end of life";

pub(super) fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

pub(super) fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// The account that the program has named.
pub(super) fn user(request: &Request) -> Option<String> {
    let of_rpc = || {
        let decoded = BASE64_STANDARD.decode(header(request, "authorization")?.strip_prefix("Basic ")?).ok()?;
        Some(String::from_utf8_lossy(&decoded).trim_end_matches(':').to_owned())
    };
    parameter(request, "username").or_else(of_rpc).filter(|name| !name.is_empty())
}

pub(super) fn time_limit(request: &Request) -> Option<Duration> {
    let milliseconds: u32 = header(request, "connect-timeout-ms")?.parse().ok()?;
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds.into()))
}

pub(super) fn deadline_exceeded() -> Refusal {
    Refusal(StatusCode::GATEWAY_TIMEOUT, "the time is up".into())
}

/// serde's own words could repeat a secret.
fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    let text = if text.is_empty() { b"{}" } else { text };
    let malformed =
        |error: serde_json::Error| invalid(format!("the request is not of E2B's form, at byte {}", error.column()));
    Ok(serde_json::from_slice(text).map_err(malformed)?)
}

fn too_long() -> Refusal {
    invalid(format!("the request is cut off, or over the limit of {} MiB; send it in parts", LONGEST_MESSAGE >> 20))
}

pub(super) async fn json<T: DeserializeOwned>(request: Request) -> Result<T> {
    parse(&axum::body::to_bytes(request.into_body(), LONGEST_MESSAGE).await.map_err(|_| too_long())?)
}

pub(super) fn answer(fields: Value) -> Response {
    Json(fields).into_response()
}

/// Of a streaming call. Each has a byte of flags and its length before it.
pub(super) fn messages<T: DeserializeOwned>(request: Request) -> impl Stream<Item = Result<T>> + Unpin {
    let bytes = StreamReader::new(request.into_body().into_data_stream().map_err(io::Error::other));
    let mut frames = LengthDelimitedCodec::builder();
    frames.length_field_offset(1).max_frame_length(LONGEST_MESSAGE);
    frames.new_read(bytes).map(|frame| parse(&frame.map_err(|_| too_long())?))
}

/// All of the request is read, so that its connection can take the next.
pub(super) async fn only_message<T: DeserializeOwned>(request: Request) -> Result<T> {
    let mut messages = messages(request);
    match (messages.try_next().await?, messages.next().await) {
        (Some(message), None) => Ok(message),
        _ => Err(invalid("this call takes one message").into()),
    }
}

/// The sending side of a streamed answer. Its client may go when it likes.
#[derive(Clone)]
pub(super) struct Sender(mpsc::Sender<Bytes>);

fn frame(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    [&[flags][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat().into()
}

fn last_frame(outcome: Result<(), &Refusal>) -> Bytes {
    frame(LAST_MESSAGE, &outcome.map_or_else(|refusal| json!({"error": refusal.for_rpc()}), |()| json!({})))
}

impl Sender {
    /// An answer of lines. When the sandbox has `ended`, it breaks off, and the SDK then asks why.
    pub(super) fn of_lines(ended: &CancellationToken) -> (Self, Response) {
        let (sender, mut receiver) = mpsc::channel(MESSAGES_AHEAD);
        let lines = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        (Self(sender), body_of(lines, ended, Err(io::Error::other(KILLED))).into_response())
    }

    /// The messages of an RPC, which can say that themselves. `keep_alive` is one that says nothing.
    pub(super) fn of_rpc(
        ended: &CancellationToken,
        time_limit: Option<Duration>,
        keep_alive: &Value,
    ) -> (Self, Response) {
        let (sender, receiver) = mpsc::channel::<Bytes>(MESSAGES_AHEAD);
        let deadline = time_limit.map(|limit| Instant::now() + limit);
        let keep_alive = frame(0, keep_alive);
        let killed = last_frame(Err(&Refusal(StatusCode::BAD_GATEWAY, KILLED.into())));
        let frames = unfold(Some(receiver), move |receiver| {
            let keep_alive = keep_alive.clone();
            async move {
                let mut receiver = receiver?;
                let frame = tokio::select! {
                    biased;
                    frame = receiver.recv() => frame?,
                    () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => last_frame(Err(&deadline_exceeded())),
                    () = sleep(KEEP_ALIVE) => keep_alive,
                };
                let goes_on = frame.first() != Some(&LAST_MESSAGE);
                Some((frame, goes_on.then_some(receiver)))
            }
        });
        (
            Self(sender),
            ([(header::CONTENT_TYPE, "application/connect+json")], body_of(frames, ended, Ok(killed))).into_response(),
        )
    }

    pub(super) async fn line(&self, json: impl std::fmt::Display) {
        let _ = self.0.send(format!("{json}\n").into()).await;
    }

    pub(super) async fn message(&self, message: &Value) {
        let _ = self.0.send(frame(0, message)).await;
    }

    pub(super) async fn finish(&self, outcome: Result<(), &Refusal>) {
        let _ = self.0.send(last_frame(outcome)).await;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub(super) async fn closed(&self) {
        self.0.closed().await;
    }
}

fn body_of(
    pieces: impl Stream<Item = Bytes> + Send + 'static,
    ended: &CancellationToken,
    if_ended: io::Result<Bytes>,
) -> Body {
    let pieces = pieces.take_until(ended.clone().cancelled_owned()).map(Ok);
    let ended = ended.clone();
    Body::from_stream(pieces.chain(futures::stream::iter([if_ended]).filter(move |_| ready(ended.is_cancelled()))))
}
