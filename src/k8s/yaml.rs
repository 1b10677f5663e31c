//! Reads YAML and JSON as people save them, and as kubectl reads them. The only module that knows a YAML library.

use anyhow::{Result, anyhow};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, Options, Spanned};

use crate::sys::state::MAX_BYTES;

/// Far above any real manifest, and low enough that an alias bomb ends in a moment and in little memory.
const MAX_VALUES: usize = 500_000;
const MAX_DEPTH: usize = 64;

/// Every document that is not empty. `source` names the text in errors.
pub fn documents(text: &str, source: &str) -> Result<Vec<Value>> {
    values(text, source, as_kubectl())
}

/// The same for a text whose scalars `documents_as` then reads as they were written. So one that is too large for a number,
/// such as the hash `123e456`, is no error, and a tag is, since it would swallow the text `!word`.
pub(crate) fn documents_of_text(text: &str, source: &str) -> Result<Vec<Value>> {
    let mut options = as_kubectl();
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options.reject_unsupported_tags = true;
    values(text, source, options)
}

fn values(text: &str, source: &str, options: Options) -> Result<Vec<Value>> {
    let too_large = || {
        let limits = format!("16 MiB, {MAX_VALUES} values or lines, or {MAX_DEPTH} levels");
        anyhow!("with any aliases expanded, {source} is over the limit of {limits}; check that it is the right file")
    };
    // Each value follows one of these. Counting them is quick, and JSON's parser has no limit of its own.
    if text.bytes().filter(|byte| b",[{\n".contains(byte)).nth(MAX_VALUES).is_some() {
        return Err(too_large());
    }
    if text.trim_start().starts_with('{')
        && let Ok(values) = serde_json::Deserializer::from_str(text).into_iter().collect()
    {
        return Ok(values);
    }
    let mut found: Vec<Value> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| if is_over_a_limit(&error) { too_large() } else { syntax_error(&error, source) })?;
    found.retain(|document| !document.is_null());
    Ok(found)
}

/// For a text that `documents` has read. A scalar that is read into a `String` stays as it was written, `3.10` and `no`
/// too, and a key that stands twice is an error.
pub(crate) fn documents_as<T: DeserializeOwned>(text: &str, source: &str) -> Result<Vec<T>> {
    let mut options = as_kubectl();
    options.duplicate_keys = DuplicateKeyPolicy::Error;
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| syntax_error(&error, source))
}

fn syntax_error(error: &Error, source: &str) -> anyhow::Error {
    let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
    match error {
        Error::DuplicateMappingKey { key, .. } => {
            anyhow!("{source}{line}: {} appears twice; remove one", key.as_deref().unwrap_or("a key"))
        }
        Error::UnknownAnchor { .. } => anyhow!(
            "{source}{line}: a word that starts with * is an alias, and no anchor has its name; if it is text, put it in \
             quotes, as in \"*.example.org\""
        ),
        Error::UnsupportedTag { .. } => anyhow!("{source}{line}: a word that starts with ! is a tag; put it in quotes"),
        Error::NonFiniteFloat { .. } => {
            anyhow!("{source}{line}: a value reads as a number out of range; put it in quotes")
        }
        error => anyhow!(
            "{source}{line}: {error}; correct the YAML, and put quotes around text that starts with a symbol or holds `: `"
        ),
    }
}

/// A scalar of `documents_as` that is text however it looks.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Scalar(Spanned<Option<String>>);

impl Scalar {
    /// `source` is the text that it was read from, where a `null` still has its spelling.
    pub(crate) fn as_written(&self, source: &str) -> String {
        let span = self.0.defined.span();
        let spelling = || {
            let start = usize::try_from(span.byte_offset()?).ok()?;
            let written = source.get(start..)?.get(..usize::try_from(span.byte_len()?).ok()?)?;
            ["null", "Null", "NULL", "~"].contains(&written).then(|| written.to_owned())
        };
        self.0.value.clone().or_else(spelling).unwrap_or_default()
    }
}

/// kubectl reads YAML 1.1, where `no` is false and `0644` is octal.
fn as_kubectl() -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_VALUES,
            max_documents: MAX_VALUES,
            max_total_scalar_bytes: MAX_BYTES,
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_VALUES / 5 },
        legacy_octal_numbers: true,
        strict_booleans: false,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        strict_indentation: false,
        // A snippet could show a credential.
        with_snippet: false,
    }
}

fn is_over_a_limit(error: &Error) -> bool {
    match error {
        Error::AliasError { error, .. } => is_over_a_limit(error),
        _ => matches!(error, Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. }),
    }
}

/// In YAML 1.2, which does not quote the text `no`.
pub fn to_string(value: &Value) -> Result<String> {
    Ok(serde_yaml::to_string(value)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::sys::state::{MAX_BYTES, read_text};

    fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        documents(&read_text(file.path())?, "f.yml")
    }

    #[test]
    fn files_as_people_save_them_read_like_the_clean_one() {
        let clean = "a: {x: 1, y: two}\nb: {x: 1, y: three}\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants = [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
            format!("# note\n---\n---\n{clean}---\n# nothing\n").into_bytes(),
            b"a: &a {x: 1, y: two}\nb: {y: three, <<: *a}".to_vec(),
            b"{\n\t\"a\": {\"x\": 1, \"y\": \"two\"},\n\t\"b\": {\"x\": 1, \"y\": \"three\"}\n}".to_vec(),
            utf16,
        ];
        for variant in variants {
            assert_eq!(read(variant).unwrap(), [json!({"a": {"x": 1, "y": "two"}, "b": {"x": 1, "y": "three"}})]);
        }
    }

    #[test]
    fn broken_yaml_names_file_and_line() {
        let error = read("a: 1\n---\nb: 2\n  c: 3\n").unwrap_err().to_string();
        assert!(error.starts_with("f.yml:4:"), "{error}");
    }

    #[test]
    fn bombs_and_large_files_are_refused() {
        let levels = (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9)));
        assert!(read(format!("l0: &l0 [x]\n{}", levels.collect::<String>())).is_err());
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(5_000));
        assert!(read(wide).unwrap_err().to_string().contains("aliases"));
        assert!(read("[".repeat(1 << 20)).unwrap_err().to_string().contains("levels"));
        assert!(read(format!("a: {}{}", "[".repeat(100), "]".repeat(100))).unwrap_err().to_string().contains("levels"));
        assert!(read(vec![b' '; MAX_BYTES + 1]).unwrap_err().to_string().contains("16 MiB"));
    }
}
