//! Reads the client's messages. rmcp's own reader leaves a line that it cannot parse unanswered, so that the client waits
//! for ever, and takes sixty times a line's length in memory for one with many values.

use std::io;

use rmcp::{
    ErrorData, RoleServer,
    model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage},
    transport::{Transport, async_rw::AsyncRwTransport},
};
use serde::{Deserialize, de::IgnoredAny};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, Empty, empty},
    sync::mpsc,
};

/// It has room for the largest file in base64, and to tell a larger one its limit.
const LONGEST_MESSAGE: usize = 48 << 20;
const MOST_VALUES: usize = 10_000;
const LONGEST_OUTLINE: usize = 4096;

enum Incoming {
    Message(ClientJsonRpcMessage),
    /// The answer to a line that is none.
    Refusal(ServerJsonRpcMessage),
}

pub(super) struct Stdio<W: AsyncWrite> {
    incoming: mpsc::Receiver<Incoming>,
    outgoing: AsyncRwTransport<RoleServer, Empty, W>,
}

/// Also returns the work of reading, which ends with the input. rmcp would then wait for every call, so it does not get to
/// see that end.
pub(super) fn over<W: AsyncWrite + Send + Unpin + 'static>(
    input: impl AsyncRead + Unpin,
    output: W,
) -> (Stdio<W>, impl Future<Output = ()>) {
    let (sender, incoming) = mpsc::channel(1);
    let reading = async move {
        let mut input = BufReader::with_capacity(256 << 10, input);
        // An input that breaks has ended too.
        while let Ok(Some(line)) = Line::read(&mut input).await {
            if let Some(message) = line.parse() {
                let _ = sender.send(message).await;
            }
        }
    };
    (Stdio { incoming, outgoing: AsyncRwTransport::new_server(empty(), output) }, reading)
}

impl<W: AsyncWrite + Send + Unpin + 'static> Transport<RoleServer> for Stdio<W> {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.outgoing.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            match self.incoming.recv().await {
                Some(Incoming::Message(message)) => return Some(message),
                Some(Incoming::Refusal(answer)) => drop(tokio::spawn(self.outgoing.send(answer))),
                None => std::future::pending().await,
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.outgoing.close().await
    }
}

#[derive(Default)]
struct Line {
    /// It is not added to once it is over the limit.
    text: Vec<u8>,
    values: usize,
    /// The line without what is nested in it. It gives the id, which may stand last, of a line that cannot be parsed.
    outline: Vec<u8>,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

#[derive(Deserialize)]
struct Outline {
    id: Option<RequestId>,
    method: Option<IgnoredAny>,
}

impl Line {
    /// `None` at the end of the input.
    async fn read(input: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Option<Self>> {
        let mut line = Self::default();
        loop {
            let piece = input.fill_buf().await?;
            if piece.is_empty() {
                return Ok(Some(line).filter(|line| !line.text.is_empty()));
            }
            let end = memchr::memchr(b'\n', piece);
            let length = end.map_or(piece.len(), |end| end + 1);
            line.add(&piece[..length]);
            input.consume(length);
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }

    fn add(&mut self, piece: &[u8]) {
        if self.text.len() <= LONGEST_MESSAGE {
            self.text.extend_from_slice(piece);
        }
        for &byte in piece {
            let depth_before = self.depth;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => self.is_escaped = byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                b',' => self.values += 1,
                _ => {}
            }
            self.values += self.depth.saturating_sub(depth_before);
            if self.depth.min(depth_before) <= 1 && self.outline.len() < LONGEST_OUTLINE {
                self.outline.push(byte);
            }
        }
    }

    /// `None` for an empty line, and for a faulty one that asks for no answer.
    fn parse(self) -> Option<Incoming> {
        let text = self.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.text).trim_ascii();
        let error = if text.is_empty() {
            return None;
        } else if text.len() > LONGEST_MESSAGE || self.values > MOST_VALUES {
            let limit = format!("{} MiB or {MOST_VALUES} values", LONGEST_MESSAGE >> 20);
            ErrorData::invalid_request(format!("the message is over the limit of {limit}; send it in parts"), None)
        } else {
            match serde_json::from_slice(text) {
                Ok(message) => return Some(Incoming::Message(message)),
                Err(error) if error.is_data() => ErrorData::invalid_request("the message is no request of MCP's", None),
                Err(error) => {
                    let advice = "send one line of JSON, with both halves of each surrogate pair";
                    ErrorData::parse_error(format!("the message cannot be parsed: {error}; {advice}"), None)
                }
            }
        };
        let id = match serde_json::from_slice(&self.outline) {
            Ok(Outline { id: Some(id), method: Some(_) }) => Some(id),
            // A notification, or an answer.
            Ok(_) if self.outline.trim_ascii().starts_with(b"{") => return None,
            _ => None,
        };
        Some(Incoming::Refusal(ServerJsonRpcMessage::error(error, id)))
    }
}

#[tokio::test]
async fn a_line_that_is_no_message_is_answered_with_its_id_and_the_next_is_read() {
    let call = |argument: &str, id: u8| {
        format!(
            r#"{{"method":"tools/call","params":{{"name":"a","arguments":{{"a":{argument}}}}},"jsonrpc":"2.0","id":{id}}}"#
        )
    };
    let lines = [
        call(r#""\ud83d}\"""#, 1),
        call(&format!("[{}0]", "0,".repeat(MOST_VALUES)), 2),
        call(&format!("\"{}\"", "x".repeat(LONGEST_MESSAGE)), 3),
        "not JSON\r\n\n{\"method\": \"notifications/a\", \"params\": {\"a\": \"\\ud83d\"}}".into(),
        call(&format!("\"{}\"", "[,".repeat(MOST_VALUES)), 4),
    ];
    let text = lines.join("\n");
    let mut input = BufReader::new(text.as_bytes());
    let mut seen = Vec::new();
    while let Some(line) = Line::read(&mut input).await.unwrap() {
        seen.extend(line.parse().map(|incoming| match incoming {
            Incoming::Message(message) => format!("{} taken", serde_json::json!(message)["id"]),
            Incoming::Refusal(answer) => {
                format!("{} {}", serde_json::json!(answer)["id"], serde_json::json!(answer)["error"]["code"])
            }
        }));
    }
    assert_eq!(seen, ["1 -32700", "2 -32600", "3 -32600", "null -32700", "4 taken"]);
}
