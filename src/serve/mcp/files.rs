//! The tools for files. They need only a shell in the sandbox, and touch nothing on this machine.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::answer::{LARGEST_SIZE, USUAL_SIZE, size_of};
use crate::sandbox::{
    copy::transfer::anchored,
    file_type::{FOLDER, LINK, type_of},
    files::{Encoding, NewFile},
    handle::Handle,
    runner::{expand_home, read_script},
};

const MAX_BYTES: usize = 16 << 20;
const USUAL_READ: usize = 256 << 10;
/// The shortest holds any letter, and the longest fits an answer as base64.
const READS: RangeInclusive<usize> = 4..=3 << 20;
const USUAL_ENTRIES: usize = 1000;
const MAX_ENTRIES: usize = 10_000;
const ANSWERS_WITHIN: Duration = Duration::from_secs(120);

/// Each gets the path as `$1`. This prints the size on a line, and then `$3` bytes after the first `$2`.
const READ: &str = r#"[ ! -d "$1" ] || { echo "it is a folder" >&2; exit 1; }
[ -f "$1" ] || { echo "there is no such file" >&2; exit 1; }
[ -r "$1" ] || { echo "it may not be read" >&2; exit 1; }
stat -L -c %s "$1" && tail -c "+$(($2 + 1))" "$1" | head -c "$3""#;
/// Prints the count, and then the first `$2` entries. No name has a slash, so two of them end each part.
const LIST: &str = r#"[ -d "$1" ] || { echo "there is no such folder" >&2; exit 1; }
[ -r "$1" ] || { echo "it may not be read" >&2; exit 1; }
cd "$1" || exit; most=$2; count=0
names() { for name in ./.[!.]* ./..?* ./*; do
  [ -e "$name" ] || [ -L "$name" ] || continue
  [ $((count += 1)) -gt "$1" ] || printf '%s\0' "$name"
done; }
names 0; echo "$count//"; count=0
names "$most" | xargs -0 -r stat -c '%s %Y %f %n//' || true"#;
const EXISTS: &str = r#"[ ! -e "$1" ] || echo yes"#;

/// One path in one sandbox.
pub(super) struct SandboxPath<'a> {
    pub(super) sandbox: &'a Handle,
    pub(super) path: &'a str,
}

impl SandboxPath<'_> {
    /// The `work` gets the path as the sandbox's programs take it.
    async fn with_path<T>(&self, work: impl AsyncFnOnce(&str) -> Result<T>) -> Result<T> {
        ensure!(!self.path.contains('\0') && self.path.len() < 4096, "that is no path");
        let path = anchored(&expand_home(self.sandbox, self.path).await?);
        tokio::time::timeout(ANSWERS_WITHIN, work(&path)).await.context("the sandbox does not answer")?
    }

    /// Returns what the script printed, which fails past `room`.
    async fn run(&self, script: &str, numbers: &[u64], room: usize) -> Result<Vec<u8>> {
        let numbers = Vec::from_iter(numbers.iter().map(u64::to_string));
        self.with_path(async |path| {
            let arguments = Vec::from_iter([path].into_iter().chain(numbers.iter().map(String::as_str)));
            read_script(self.sandbox, script, &arguments, &[], room).await
        })
        .await
    }

    fn failure(&self, verb: &str, error: &anyhow::Error, next_step: &str) -> anyhow::Error {
        anyhow::anyhow!("cannot {verb} {:.200}: {:.500}; {next_step}", self.path, format!("{error:#}"))
    }

    pub(super) async fn write(&self, content: &str, binary: bool) -> Result<Value> {
        let bytes = if binary {
            let decoded = BASE64_STANDARD.decode(content.replace(char::is_whitespace, ""));
            decoded.ok().context("content is not base64; correct it, or leave binary out for text")?
        } else {
            content.into()
        };
        ensure!(bytes.len() <= MAX_BYTES, "content is over the limit of 16 MiB; write it in parts, and join them");
        ensure!(!self.path.is_empty() && !self.path.ends_with('/'), "path must name a file, such as main.py");
        let encoding = Encoding::Plain { length: bytes.len() as u64 };
        let written = self
            .with_path(async |path| NewFile { path, encoding, last_step: &[] }.write(self.sandbox, &bytes[..]).await)
            .await;
        written.map_err(|error| {
            self.failure("write", &error, "name a file below /app or /tmp, and check that the disk has room")
        })?;
        Ok(json!({"bytes_written": bytes.len()}))
    }

    pub(super) async fn read(&self, binary: bool, offset: u64, most: Option<usize>) -> Result<Value> {
        let most = most.unwrap_or(USUAL_READ);
        ensure!(READS.contains(&most), "max_bytes must be from {} to {}; call again", READS.start(), READS.end());
        ensure!(offset < 1 << 62, "offset is past the end of any file; call again");
        let read = self.run(READ, &[offset, most as u64 + 1], most + 32).await;
        let printed = read.map_err(|error| self.failure("read", &error, "list_files shows what is there"))?;
        let (size, rest) = printed.split_at(memchr::memchr(b'\n', &printed).map_or(0, |end| end + 1));
        let size: u64 = String::from_utf8_lossy(size).trim().parse().context("the sandbox gave no size")?;
        let bytes = &rest[..rest.len().min(most)];
        let (content, bytes_read) = if binary {
            (BASE64_STANDARD.encode(bytes), bytes.len())
        } else {
            let text = text_in(bytes, rest.len() > most, if most > USUAL_READ { LARGEST_SIZE } else { USUAL_SIZE });
            let text = text
                .with_context(|| format!("{:.200} is not UTF-8 text there; call again with binary: true", self.path))?;
            (text.into(), text.len())
        };
        let truncated = rest.len() > bytes_read;
        let mut fields = json!({"content": content, "bytes_read": bytes_read, "size": size, "truncated": truncated});
        if truncated {
            fields["next_offset"] = (offset + bytes_read as u64).into();
        }
        Ok(fields)
    }

    pub(super) async fn list(&self, most: Option<usize>) -> Result<Value> {
        let most = most.unwrap_or(USUAL_ENTRIES);
        ensure!((1..=MAX_ENTRIES).contains(&most), "max_entries must be from 1 to {MAX_ENTRIES}; call again");
        let listed = self.run(LIST, &[most as u64], 320 * (most + 1)).await;
        let printed = listed.map_err(|error| self.failure("list", &error, "list the folder above it"))?;
        let printed = String::from_utf8_lossy(&printed);
        let mut parts = printed.split("//\n");
        let total: usize = parts.next().and_then(|count| count.parse().ok()).context("the sandbox gave no list")?;
        let room = if most > USUAL_ENTRIES { LARGEST_SIZE } else { USUAL_SIZE };
        let fitting = parts.filter_map(entry).take(most).scan(0, |taken, entry| {
            *taken += size_of(&entry);
            (*taken <= room).then_some(entry)
        });
        let entries = Vec::from_iter(fitting);
        Ok(json!({"truncated": total > entries.len(), "entries": entries, "total_entries": total}))
    }

    pub(super) async fn exists(&self) -> Result<Value> {
        let answer = self.run(EXISTS, &[], 16).await;
        Ok(json!({"exists": !answer.map_err(|error| self.failure("look for", &error, "try again"))?.is_empty()}))
    }
}

/// As much of its start as fits the `room` of an answer, where a control character takes 13 bytes. `None` if it is no text.
fn text_in(bytes: &[u8], is_cut: bool, room: usize) -> Option<&str> {
    let mut text = match str::from_utf8(bytes) {
        Ok(text) => text,
        // The cut fell within a letter.
        Err(error) if is_cut && error.error_len().is_none() => str::from_utf8(&bytes[..error.valid_up_to()]).ok()?,
        Err(_) => return None,
    };
    while size_of(&text.into()) > room {
        text = &text[..text.floor_char_boundary(text.len() / 2)];
    }
    Some(text)
}

fn entry(printed: &str) -> Option<Value> {
    let [size, time, mode, name] = Vec::from_iter(printed.splitn(4, ' '))[..] else { return None };
    let kind = match type_of(u32::from_str_radix(mode, 16).ok()?) {
        FOLDER => "directory",
        LINK => "symlink",
        _ => "file",
    };
    let size: u64 = size.parse().ok()?;
    Some(json!({"name": name.strip_prefix("./")?, "size": size, "type": kind, "mod_time": time.parse::<i64>().ok()?}))
}
