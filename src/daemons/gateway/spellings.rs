//! Finds secrets in a text, however it spells them: in any mix of JSON, percent and HTML escapes, also of base64 or hex.
//!
//! Only a whole secret is found. A sandbox can make a model repeat any text, so stars over a part would tell it that a
//! guess at that part was right.

use std::ops::Range;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// How often a text may have been escaped.
const ROUNDS: usize = 4;
/// A shorter piece of base64 could stand in an image or an embedding by chance.
const SHORTEST_ENCODED: usize = 8;
/// How many bytes one byte of a secret may take, on average, when it is escaped again and again.
const LONGEST_ESCAPE: usize = 64;
const ESCAPED_IN_A_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ENTITIES: &str = "amp& lt< gt> quot\" apos' sol/ bsol\\ plus+ equals= num# percnt% period. comma, colon: semi; \
                        excl! quest? commat@ dollar$ ast* lowbar_ lpar( rpar) lsqb[ rsqb] lcub{ rcub} verbar| grave` Hat^";

pub(super) struct Spellings(Vec<Vec<u8>>);

/// A text with some escapes undone, and where each of its bytes stands in the original.
struct Decoded {
    bytes: Vec<u8>,
    sources: Vec<Range<usize>>,
}

impl Spellings {
    pub(super) fn of(secrets: &[String]) -> Self {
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
        all.retain(|spelling| !spelling.is_empty());
        all.sort();
        all.dedup();
        Self(all)
    }

    /// Stars take a secret's place, so that a stated length still holds.
    pub(super) fn blot(&self, text: &mut [u8]) {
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
    pub(super) fn unfinished(&self, text: &[u8]) -> usize {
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
