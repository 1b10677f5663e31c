//! Keeps an endpoint's credentials out of its answers. Some repeat a key when they reject it.

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, ext::ReasonPhrase};
use percent_encoding::percent_decode_str;

use super::{
    endpoint::ModelEndpoint,
    failure::{Body, Failure},
    spellings::Spellings,
    upstream::Encoded,
};

/// The values of these stand in ordinary answers.
const PUBLIC_PARAMETERS: [&str; 4] = ["api-version", "deployment", "model", "version"];
/// A shorter one would be found in any error's text.
const SHORTEST_IN_AN_ERROR: usize = 4;

/// A secret could not be found in an answer that is compressed, or that is fetched piece by piece.
pub(super) fn ask_for_plain_answer(headers: &mut HeaderMap) {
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
    let mut sent = Vec::from_iter(endpoint.key.iter().map(|key| (format!("Bearer {key}"), key.clone())));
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
    spellings: Spellings,
    /// The end of the last piece, where that may be a secret's start.
    held: Vec<u8>,
}

impl Redactor {
    /// Returns all that is known to be no secret. An event of a stream ends in a line break, so none is held up.
    fn pass(&mut self, piece: &[u8]) -> Bytes {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(piece);
        self.spellings.blot(&mut text);
        self.held = text.split_off(text.len() - self.spellings.unfinished(&text));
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
        return Err(Failure::unreachable(format!(
            "the model's answer ({}) is compressed or partial, and could hide its key; \
             the endpoint must honour Accept-Encoding: identity",
            status.as_u16()
        )));
    }
    response.extensions_mut().remove::<ReasonPhrase>();
    let spellings = Spellings::of(&secrets);
    *response.headers_mut() = blotted_headers(response.headers(), &secrets, &spellings);
    let mut redactor = Redactor { spellings, held: Vec::new() };
    Ok(response.map(|body| {
        let pieces = body.into_data_stream().map(Some).chain(stream::iter([None]));
        let frames = pieces.map(move |piece| match piece {
            Some(piece) => Ok(Frame::data(redactor.pass(&piece?))),
            None => Ok(Frame::data(std::mem::take(&mut redactor.held).into())),
        });
        StreamBody::new(frames).boxed_unsync()
    }))
}

fn blotted_headers(headers: &HeaderMap, secrets: &[String], spellings: &Spellings) -> HeaderMap {
    // A header's name arrives in lower case.
    let in_names = Vec::from_iter(secrets.iter().filter(|it| is_distinct(it)).map(|it| it.to_lowercase()));
    let mut blotted = HeaderMap::new();
    for (name, value) in headers.iter().filter(|(name, _)| !in_names.iter().any(|it| name.as_str().contains(it))) {
        let mut text = value.as_bytes().to_vec();
        if name != header::CONTENT_LENGTH {
            spellings.blot(&mut text);
        }
        blotted.append(name, HeaderValue::from_bytes(&text).unwrap_or(HeaderValue::from_static("")));
    }
    blotted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(url: &str, key: &str, status: StatusCode, answer: &str, size: usize) -> String {
        let secrets = secrets_of(&ModelEndpoint::at(url).unwrap().with_key(key).unwrap(), status);
        let mut redactor = Redactor { spellings: Spellings::of(&secrets), held: Vec::new() };
        String::from_utf8(answer.as_bytes().chunks(size).flat_map(|piece| redactor.pass(piece)).collect()).unwrap()
    }

    #[test]
    fn each_spelling_is_blotted_out_wherever_the_answer_is_cut_and_nothing_else_is_lost_or_held() {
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
