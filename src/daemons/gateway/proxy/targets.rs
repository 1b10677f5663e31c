//! Escapes what hyper would refuse in a request's target, such as the quotes of `?q=up{job="a"}`, which curl sends as
//! they are. hyper offers no way to go on after it has refused one, so this comes between it and the socket.

use std::io;

use bytes::{Bytes, BytesMut};
use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tokio::{
    io::Join,
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_util::{
    codec::{Decoder, FramedRead},
    io::StreamReader,
};

use super::upstream::BUFFER;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub(super) type Escaping = Join<StreamReader<FramedRead<OwnedReadHalf, Position>, Bytes>, OwnedWriteHalf>;

pub(super) fn escaping(stream: TcpStream) -> Escaping {
    let (reader, writer) = stream.into_split();
    tokio::io::join(StreamReader::new(FramedRead::new(reader, Position::RequestLine)), writer)
}

/// The socket again, and what has been read from it and not passed on.
pub(super) fn into_socket(stream: Escaping) -> io::Result<(TcpStream, Vec<u8>)> {
    let (reader, writer) = stream.into_inner();
    let (framed, decoded) = reader.into_inner_with_chunk();
    let unread = [&decoded.unwrap_or_default()[..], framed.read_buffer()].concat();
    Ok((framed.into_inner().reunite(writer).map_err(io::Error::other)?, unread))
}

/// What a caller's next bytes are. Only a request line is ever changed, and hyper judges all the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Position {
    RequestLine,
    Header(Framing),
    /// With the bytes that are left of it.
    Body(u64),
    ChunkSize,
    Chunk(u64),
    /// A tunnel's bytes, or something that is not understood.
    Opaque,
}

/// What follows a request's headers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    Length(u64),
    Chunks,
}

impl Position {
    fn after_line(self, line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line.trim_ascii()).to_ascii_lowercase();
        Some(match self {
            Self::RequestLine if line.is_empty() => self,
            Self::RequestLine if line.starts_with("connect ") => Self::Opaque,
            Self::RequestLine => Self::Header(Framing::Length(0)),
            Self::Header(Framing::Length(0)) if line.is_empty() => Self::RequestLine,
            Self::Header(Framing::Length(length)) if line.is_empty() => Self::Body(length),
            Self::Header(Framing::Chunks) if line.is_empty() => Self::ChunkSize,
            Self::Header(framing) => match line.split_once(':')? {
                ("upgrade", _) => Self::Opaque,
                ("transfer-encoding", _) => Self::Header(Framing::Chunks),
                ("content-length", length) if framing != Framing::Chunks => {
                    Self::Header(Framing::Length(length.trim().parse().ok()?))
                }
                _ => self,
            },
            Self::ChunkSize => match u64::from_str_radix(line.split(';').next()?.trim(), 16).ok()? {
                // Any trailers follow.
                0 => Self::Header(Framing::Length(0)),
                size => Self::Chunk(size.checked_add("\r\n".len() as u64)?),
            },
            Self::Body(_) | Self::Chunk(_) | Self::Opaque => self,
        })
    }

    /// Takes the next part of `input`, if enough of that is there.
    fn take(&mut self, input: &mut BytesMut) -> Option<BytesMut> {
        let at_most = |left: u64| left.min(input.len() as u64);
        let (count, next) = match *self {
            _ if input.is_empty() => return None,
            Self::Opaque => (at_most(u64::MAX), Self::Opaque),
            Self::Body(left) if left == at_most(left) => (left, Self::RequestLine),
            Self::Body(left) => (at_most(left), Self::Body(left - at_most(left))),
            Self::Chunk(left) if left == at_most(left) => (left, Self::ChunkSize),
            Self::Chunk(left) => (at_most(left), Self::Chunk(left - at_most(left))),
            Self::RequestLine | Self::Header(_) | Self::ChunkSize => return self.take_line(input),
        };
        *self = next;
        Some(input.split_to(count as usize))
    }

    fn take_line(&mut self, input: &mut BytesMut) -> Option<BytesMut> {
        // hyper refuses TLS, or a line with no end, without waiting for more.
        let is_binary = input.first().is_some_and(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
        let Some(end) = memchr::memchr(b'\n', input) else {
            if !is_binary && input.len() <= BUFFER {
                return None;
            }
            *self = Self::Opaque;
            return Some(input.split());
        };
        let line = input.split_to(end + 1);
        let escaped = if *self == Self::RequestLine { with_escaped_target(&line) } else { None };
        *self = self.after_line(&line).unwrap_or(Self::Opaque);
        Some(escaped.unwrap_or(line))
    }
}

/// `None` for a line that needs no change.
fn with_escaped_target(line: &[u8]) -> Option<BytesMut> {
    let start = memchr::memchr(b' ', line)? + 1;
    let end = memchr::memrchr(b' ', line)?;
    let target = line.get(start..end).filter(|target| Uri::try_from(*target).is_err())?;
    let escaped = percent_encode(target, ESCAPED).to_string();
    Some([&line[..start], escaped.as_bytes(), &line[end..]].concat()[..].into())
}

impl Decoder for Position {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let Some(mut output) = self.take(input) else { return Ok(None) };
        while let Some(more) = self.take(input) {
            output.unsplit(more);
        }
        if matches!(self, Self::Body(_) | Self::Chunk(_)) {
            input.reserve(BUFFER);
        }
        Ok(Some(output.freeze()))
    }
}

#[test]
fn only_targets_are_escaped_wherever_the_stream_is_cut() {
    const LOOKALIKE: &str = "GET /\"a\" HTTP/1.1\r\n";
    let requests = |target: &str| {
        let length = LOOKALIKE.len();
        [
            format!("POST {target} HTTP/1.1\r\nX: \"a b\" c\r\nContent-Length: {length}\r\n\r\n{LOOKALIKE}\r\n"),
            format!(
                "PUT {target} HTTP/1.1\nTransfer-Encoding: chunked\n\n{length:x};a\r\n{LOOKALIKE}\r\n0\r\nX: 1\r\n\r\n"
            ),
            format!(
                "GET /\"fine\"?a={{b}} HTTP/1.1\r\n\r\nGET {target} HTTP/1.1\r\nUpgrade: a\r\n\r\n{LOOKALIKE}no end"
            ),
        ]
        .concat()
    };
    let sent = requests("http://example.com/<?q=up{job=\"a b\"}%20");
    for size in 1..=sent.len() {
        let (mut position, mut input, mut output) = (Position::RequestLine, BytesMut::new(), Vec::new());
        for piece in sent.as_bytes().chunks(size) {
            input.extend_from_slice(piece);
            output.extend(position.decode(&mut input).unwrap().unwrap_or_default());
        }
        assert_eq!(String::from_utf8(output).unwrap(), requests("http://example.com/%3C?q=up{job=%22a%20b%22}%20"));
    }
}
