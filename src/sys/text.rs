//! Reads text files as people save them.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

pub(crate) const MAX_BYTES: usize = 16 << 20;

/// A file's text, without its byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    text_of(File::open(path).with_context(|| format!("cannot read {}", path.display()))?, path)
}

/// The same, of a file that is open. `path` names it in errors.
pub(crate) fn text_of(file: File, path: &Path) -> Result<String> {
    let path = path.display();
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {path}"))?;
    ensure!(bytes.len() <= MAX_BYTES, "{path} is over the limit of 16 MiB; check that it is the right file");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{path} is not text; save it as UTF-8");
    Ok(text.into_owned())
}
