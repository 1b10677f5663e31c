//! Keeps a key out of an endpoint's answer. Some repeat it when they reject it.

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderValue, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, ext::ReasonPhrase};

use super::failure::Body;

/// A shorter one is a word such as `ollama`, which an answer may well hold.
const SHORTEST_SECRET: usize = 12;

struct Redactor {
    key: Vec<u8>,
    /// The end of the last piece, where that may be the key's start.
    held: Vec<u8>,
}

/// Stars take its place, so that a stated length still holds.
fn blot(text: &mut [u8], key: &[u8]) {
    for start in Vec::from_iter(memchr::memmem::find_iter(text, key)) {
        text[start..start + key.len()].fill(b'*');
    }
}

impl Redactor {
    /// Returns all that is known not to be the key. An event of a stream ends in a line break, so none is held up.
    fn pass(&mut self, piece: &[u8]) -> Bytes {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(piece);
        blot(&mut text, &self.key);
        let doubtful = (1..self.key.len()).rev().find(|length| text.ends_with(&self.key[..*length])).unwrap_or(0);
        self.held = text.split_off(text.len() - doubtful);
        text.into()
    }
}

pub(super) fn without_key(mut response: Response<Body>, key: Option<&str>) -> Response<Body> {
    let Some(key) = key.filter(|key| key.len() >= SHORTEST_SECRET) else { return response };
    response.extensions_mut().remove::<ReasonPhrase>();
    for value in response.headers_mut().values_mut() {
        let mut text = value.as_bytes().to_vec();
        blot(&mut text, key.as_bytes());
        *value = HeaderValue::from_bytes(&text).unwrap_or(HeaderValue::from_static(""));
    }
    let mut redactor = Redactor { key: key.into(), held: Vec::new() };
    response.map(|body| {
        let pieces = body.into_data_stream().map(Some).chain(stream::iter([None]));
        let frames = pieces.map(move |piece| match piece {
            Some(piece) => Ok(Frame::data(redactor.pass(&piece?))),
            None => Ok(Frame::data(std::mem::take(&mut redactor.held).into())),
        });
        StreamBody::new(frames).boxed_unsync()
    })
}

#[test]
fn a_key_is_blotted_out_wherever_the_answer_is_cut_and_nothing_else_is_lost_or_held() {
    let answer = b"sk-sk-0123456789 and sk-0123456789, sk-012\n\n";
    for size in 1..=answer.len() {
        let mut redactor = Redactor { key: b"sk-0123456789".into(), held: Vec::new() };
        let passed = Vec::from_iter(answer.chunks(size).flat_map(|piece| redactor.pass(piece)));
        assert_eq!(String::from_utf8(passed).unwrap(), "sk-************* and *************, sk-012\n\n");
    }
}
