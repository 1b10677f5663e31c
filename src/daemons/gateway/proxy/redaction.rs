//! Keeps an endpoint's credentials out of its answers. Some repeat a key when they reject it.

use std::ops::Range;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, ext::ReasonPhrase};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{
    failure::{Body, Failure},
    upstream::Encoded,
};
use crate::daemons::gateway::endpoint::{Api, ModelEndpoint};

/// The values of these stand in ordinary answers.
const PUBLIC_PARAMETERS: [&str; 4] = ["api-version", "deployment", "model", "version"];
/// A shorter one would be found in any error's text.
const SHORTEST_IN_AN_ERROR: usize = 4;
/// How often a text may have been escaped.
const ROUNDS: usize = 4;
/// A shorter piece of base64 could stand in an image or an embedding by chance.
const SHORTEST_ENCODED: usize = 8;
/// How many bytes one byte of a secret may take, on average, when it is escaped again and again.
const LONGEST_ESCAPE: usize = 64;
const ESCAPED_IN_A_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ENTITIES: &str = "amp& lt< gt> quot\" apos' sol/ bsol\\ plus+ equals= num# percnt% period. comma, colon: semi; \
                        excl! quest? commat@ dollar$ ast* lowbar_ lpar( rpar) lsqb[ rsqb] lcub{ rcub} verbar| grave` Hat^";

/// A secret could not be found in an answer that is compressed, or that is fetched piece by piece.
pub(super) fn ask_for_plain_response(headers: &mut HeaderMap) {
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for name in ["accept-charset", "if-range", "range", "request-range"] {
        headers.remove(name);
    }
}

/// Whether a model's own text would hold it only by repeating it. Local servers take keys such as `ollama` and `1234`.
fn is_distinct(value: &str) -> bool {
    let is_mixed = value.contains(|c: char| c.is_ascii_digit()) && value.contains(|c: char| c.is_ascii_alphabetic());
    value.len() >= 12 || (value.len() >= 6 && is_mixed)
}

/// A part of a URL's path that is no word, version or name of a model.
fn is_token(segment: &str) -> bool {
    segment.len() >= 32 || segment.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= 16)
}

/// What must not reach the sandbox. A value that is not distinct counts in an error, and where it stands as it was sent.
fn secrets_of(endpoint: &ModelEndpoint, status: StatusCode) -> Vec<String> {
    let as_sent = |key: &str| match endpoint.api {
        Api::OpenAi => format!("Bearer {key}"),
        api => format!("{}: {key}", api.key_header()),
    };
    let mut sent = Vec::from_iter(endpoint.key.iter().map(|key| (as_sent(key), key.clone())));
    for pair in endpoint.url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        if !PUBLIC_PARAMETERS.contains(&name) {
            let as_in_a_form = percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned();
            let decoded = percent_decode_str(value).decode_utf8_lossy().into_owned();
            sent.extend([value.into(), decoded, as_in_a_form].map(|value| (format!("{name}={value}"), value)));
        }
    }
    let counts = |value: &str| is_distinct(value) || (!status.is_success() && value.len() >= SHORTEST_IN_AN_ERROR);
    let secrets = sent.into_iter().map(|(as_sent, value)| if counts(&value) { value } else { as_sent });
    let of_path = endpoint.url.path().split('/').filter(|segment| is_token(segment)).map(String::from);
    secrets.filter(|secret| secret.len() >= SHORTEST_IN_AN_ERROR).chain(of_path).collect()
}

struct Redactor {
    patterns: SecretPatterns,
    /// The end of the last piece, where that may be a secret's start.
    held: Vec<u8>,
}

impl Redactor {
    /// Returns all that is known to be no secret. An event of a stream ends in a line break, so none is held up.
    fn pass(&mut self, piece: &[u8]) -> Bytes {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(piece);
        self.patterns.redact(&mut text);
        self.held = text.split_off(text.len() - self.patterns.unfinished(&text));
        text.into()
    }
}

pub(super) fn without_secrets(
    mut response: Response<Body>,
    endpoint: &ModelEndpoint,
) -> Result<Response<Body>, Failure> {
    let status = response.status();
    let secrets = secrets_of(endpoint, status);
    if secrets.is_empty() {
        return Ok(response);
    }
    if response.extensions().get::<Encoded>().is_some() || status == StatusCode::PARTIAL_CONTENT {
        return Err(Failure::bad_gateway(format!(
            "the model's answer ({}) is compressed or partial, and could hide its key; \
             the endpoint must honour Accept-Encoding: identity",
            status.as_u16()
        )));
    }
    response.extensions_mut().remove::<ReasonPhrase>();
    let patterns = SecretPatterns::of(&secrets);
    *response.headers_mut() = redacted_headers(response.headers(), &secrets, &patterns);
    let mut redactor = Redactor { patterns, held: Vec::new() };
    Ok(response.map(|body| {
        let pieces = body.into_data_stream().map(Some).chain(stream::iter([None]));
        let frames = pieces.map(move |piece| match piece {
            Some(piece) => Ok(Frame::data(redactor.pass(&piece?))),
            None => Ok(Frame::data(std::mem::take(&mut redactor.held).into())),
        });
        StreamBody::new(frames).boxed_unsync()
    }))
}

fn redacted_headers(headers: &HeaderMap, secrets: &[String], patterns: &SecretPatterns) -> HeaderMap {
    // A header's name arrives in lower case.
    let in_names = Vec::from_iter(secrets.iter().filter(|it| is_distinct(it)).map(|it| it.to_lowercase()));
    let mut redacted = HeaderMap::new();
    for (name, value) in headers.iter().filter(|(name, _)| !in_names.iter().any(|it| name.as_str().contains(it))) {
        let mut text = value.as_bytes().to_vec();
        if name != header::CONTENT_LENGTH {
            patterns.redact(&mut text);
        }
        redacted.append(name, HeaderValue::from_bytes(&text).unwrap_or(HeaderValue::from_static("")));
    }
    redacted
}

/// Finds secrets in a text, in any mix of JSON, percent and HTML escapes, also of base64 or hex.
///
/// Only a whole secret is found. A sandbox can make a model repeat any text, so stars over a part would tell it that a
/// guess at that part was right.
struct SecretPatterns(Vec<Vec<u8>>);

/// A text with some escapes undone, and where each of its bytes stands in the original.
struct Decoded {
    bytes: Vec<u8>,
    sources: Vec<Range<usize>>,
}

impl SecretPatterns {
    fn of(secrets: &[String]) -> Self {
        let mut all = Vec::new();
        for secret in secrets {
            all.extend([secret.clone(), secret.replace(' ', "+")].map(String::into_bytes));
            // What looks like an escape in the secret itself is undone with the others.
            all.extend(decodings(secret.as_bytes()).map(|decoded| decoded.bytes));
            // base64 is not undone, so what JSON or a URL within it would hold is encoded too.
            let in_url = utf8_percent_encode(secret, ESCAPED_IN_A_URL).to_string();
            for inner in [secret.clone(), secret.replace('/', r"\/"), in_url] {
                let encoded = encodings(inner.as_bytes()).filter(|it| it.len() >= SHORTEST_ENCODED);
                all.extend(encoded.map(String::into_bytes));
            }
        }
        all.retain(|pattern| !pattern.is_empty());
        all.sort();
        all.dedup();
        Self(all)
    }

    /// Stars take a secret's place, so that a stated length still holds.
    fn redact(&self, text: &mut [u8]) {
        let mut places = Vec::from_iter(self.find(text));
        for Decoded { bytes, sources } in decodings(text) {
            places.extend(self.find(&bytes).map(|place| sources[place.start].start..sources[place.end - 1].end));
        }
        places.into_iter().for_each(|place| text[place].fill(b'*'));
    }

    fn find(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().flat_map(move |it| memmem::find_iter(text, it).map(|start| start..start + it.len()))
    }

    /// How many of the text's last bytes could be the start of a secret: its last word, which a line break or a quote
    /// ends. It does not depend on how like a secret that word is.
    fn unfinished(&self, text: &[u8]) -> usize {
        let longest = self.0.iter().map(Vec::len).max().unwrap_or(0) * LONGEST_ESCAPE;
        let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || b"\\%&#;+/=-_.~\0".contains(byte);
        let is_of_word = |byte: &&u8| is_usual(byte) || self.0.iter().any(|it| it.contains(byte));
        text.iter().rev().take(longest).take_while(is_of_word).count()
    }
}

/// In base64 a secret has three forms, by how many bytes stand before it. The letters that it shares with those are left out.
fn encodings(secret: &[u8]) -> impl Iterator<Item = String> {
    let in_base64 = (0..3).flat_map(move |shift| {
        let shifted = [&[0; 2][..shift], secret].concat();
        let own = (shift * 8).div_ceil(6)..shifted.len() * 8 / 6;
        [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
            .map(|alphabet| alphabet.encode(&shifted).get(own.clone()).unwrap_or_default().to_owned())
    });
    let in_hex = String::from_iter(secret.iter().map(|byte| format!("{byte:02x}")));
    in_base64.chain([in_hex.to_uppercase(), in_hex])
}

/// The text after each round of undoing escapes that changes it.
fn decodings(text: &[u8]) -> impl Iterator<Item = Decoded> + use<> {
    let first = decode(text, |index| index..index + 1);
    std::iter::successors(first, |last| decode(&last.bytes, |index| last.sources[index].clone())).take(ROUNDS)
}

/// `None` if there is nothing to undo. The line breaks of base64 and the NULs of UTF-16 are dropped.
fn decode(text: &[u8], source_of: impl Fn(usize) -> Range<usize>) -> Option<Decoded> {
    memchr::memchr3(b'\\', b'%', b'&', text).or_else(|| memchr::memchr2(b'\n', 0, text))?;
    let mut decoded = Decoded { bytes: Vec::with_capacity(text.len()), sources: Vec::with_capacity(text.len()) };
    let mut at = 0;
    while at < text.len() {
        let (byte, length) = escape_at(&text[at..]).unwrap_or((text[at], 1));
        if !matches!(byte, b'\r' | b'\n' | 0) {
            decoded.bytes.push(byte);
            decoded.sources.push(source_of(at).start..source_of(at + length - 1).end);
        }
        at += length;
    }
    (decoded.bytes.len() < text.len()).then_some(decoded)
}

/// The byte that the text's start stands for, and the length of that escape.
fn escape_at(text: &[u8]) -> Option<(u8, usize)> {
    let number = |digits: &[u8], base| u8::from_str_radix(str::from_utf8(digits).ok()?, base).ok();
    match text {
        [b'%', ..] => Some((number(text.get(1..3)?, 16)?, 3)),
        [b'\\', b'u', ..] => Some((number(text.get(2..6)?, 16)?, 6)),
        [b'\\', b'x', ..] => Some((number(text.get(2..4)?, 16)?, 4)),
        [b'\\', b'n' | b'r', ..] => Some((b'\n', 2)),
        [b'\\', byte, ..] if byte.is_ascii_punctuation() => Some((*byte, 2)),
        [b'&', rest @ ..] => {
            let name = &rest[..rest.iter().take(10).position(|byte| *byte == b';')?];
            let byte = match name {
                [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
                [b'#', digits @ ..] => number(digits, 10)?,
                _ => ENTITIES
                    .split(' ')
                    .find_map(|it| it.as_bytes().split_last().filter(|it| it.1 == name))?
                    .0
                    .to_owned(),
            };
            Some((byte, name.len() + 2))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(url: &str, key: &str, status: StatusCode, answer: &str, size: usize) -> String {
        let secrets = secrets_of(&ModelEndpoint::at(url).unwrap().with_key(key).unwrap(), status);
        let mut redactor = Redactor { patterns: SecretPatterns::of(&secrets), held: Vec::new() };
        String::from_utf8(answer.as_bytes().chunks(size).flat_map(|piece| redactor.pass(piece)).collect()).unwrap()
    }

    #[test]
    fn each_encoding_is_redacted_wherever_the_answer_is_cut_and_nothing_else_is_lost_or_held() {
        for (key, spelled) in [
            ("sk-a/b+c=0123", "sk-a/b+c=0123"),
            ("sk-a/b+c=0123", r"sk-a\/b\u002Bc\u003d0123"),
            ("sk-a/b+c=0123", r"\u0073k-a\\\/b\\u002bc=012\x33"),
            ("sk-a/b+c=0123", "sk-a%2Fb%2bc%253D0123"),
            ("sk-a/b+c=0123", r"sk-a%5C%2Fb&#43;c\u0026amp;#x3D;0123"),
            ("sk-a/b+c=0123", "sk-a&sol;b&plus;c&#061;0123"),
            ("sk-a/b+c=0123", "736b2d612f622b633d30313233"),
            ("sk-a/b+c=0123", "s\0k\0-\0a\0/\0b\0+\0c\0=\x000\x001\x002\x003"),
            (r#"a "b"\n%41/0123"#, r#"a \"b\"\\n%41\/0123"#),
            ("sk-a/b+c=01", "c2stYVwvYitjPTAx"),
            ("sk-a/b+c=012", "c2stYSUyRmIlMkJjJTNEMDEy"),
            ("pass word 0123", "pass+word+0123"),
            ("sk-???>>>012", "c2stPz8/Pj4+MDEy"),
            ("sk-???>>>012", "c2stPz8_Pj4-MDEy"),
            ("sk-???>>>012", r"c2stPz8\/Pj4%2B\nMDEy"),
        ] {
            let answer = |middle: &str| format!("data: \"sk-{middle}\", 100% \\n {middle}, sk-012\n\n");
            let expected = answer(&"*".repeat(spelled.len()));
            for size in 1..=expected.len() {
                assert_eq!(passed("http://example.com", key, StatusCode::OK, &answer(spelled), size), expected);
            }
        }
    }

    #[test]
    fn a_key_is_found_at_each_place_within_base64() {
        use base64::{Engine, prelude::BASE64_STANDARD};
        for before in ["", "{", "{\"", "Bearer "] {
            let answer = BASE64_STANDARD.encode(format!("{before}sk-0123456789abcdef\"}}")) + "\n";
            let seen = passed("http://example.com", "sk-0123456789abcdef", StatusCode::OK, &answer, 7);
            assert!(seen.contains(&"*".repeat(24)), "{seen}");
        }
    }

    #[test]
    fn short_keys_and_the_urls_own_secrets_go_and_ordinary_words_stay() {
        let (ok, refused) = (StatusCode::OK, StatusCode::UNAUTHORIZED);
        let url = "http://example.com/0123456789abcdef/v1?api-version=2024-02-15-preview&code=a%2Fb+0123&n=1&pin=4321";
        for (key, status, answer, expected) in [
            ("sk-1234", ok, "sk-1234\n", "*******\n"),
            ("ollama", ok, "run ollama, Bearer ollama\n", "run ollama, *************\n"),
            ("ollama", refused, "bad key ollama\n", "bad key ******\n"),
            ("x", refused, "expected n=1\n", "expected n=1\n"),
            ("x", ok, "a%2Fb+0123 a/b+0123 a/b 0123\n", "********** ******** ********\n"),
            ("x", ok, "2024-02-15-preview 0.54321 pin=4321\n", "2024-02-15-preview 0.54321 ********\n"),
            ("x", refused, "no /0123456789abcdef/v1/a\n", "no /****************/v1/a\n"),
        ] {
            assert_eq!(passed(url, key, status, answer, 3), expected);
        }
    }
}
