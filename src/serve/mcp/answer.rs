//! What a tool answers, in a form and a size that clients take.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::serve::interpreter::Image;

/// Of each stream, at each end. The whole answer then fits what clients pass to a model.
pub(super) const KEPT: usize = 12 << 10;
/// Of an answer to default arguments. Some clients pass no more than 1 MB to a model.
pub(super) const USUAL_SIZE: usize = 950_000;
/// The official TypeScript client ends its session at a message of 10 MiB.
pub(super) const LARGEST_SIZE: usize = 9_500_000;
const LONGEST_LINE: usize = 200;

/// What passes between a call and its client until there is an answer.
pub(super) struct Control {
    pub(super) cancelled: CancellationToken,
    /// Of the output so far, for the notifications of progress.
    pub(super) last_line: watch::Sender<String>,
}

impl Control {
    /// Takes the newest piece of output.
    pub(super) fn note(&self, output: &[u8]) {
        let output = output.trim_ascii_end();
        let line = output[output.len().saturating_sub(LONGEST_LINE)..].rsplit(|byte| b"\r\n".contains(byte)).next();
        if let Some(line) = line.filter(|line| !line.is_empty()) {
            self.last_line.send_replace(String::from_utf8_lossy(line).into());
        }
    }
}

pub(super) struct Answer {
    pub(super) fields: Value,
    pub(super) images: Vec<Image>,
}

/// The bytes that a value takes in an answer, which has it twice: as JSON, and as a text that holds that JSON.
pub(super) fn size_of(value: &Value) -> usize {
    let text = value.to_string();
    text.len() + Value::String(text).to_string().len()
}

impl From<Value> for Answer {
    fn from(fields: Value) -> Self {
        Self { fields, images: Vec::new() }
    }
}

impl From<Answer> for CallToolResult {
    fn from(Answer { fields, images }: Answer) -> Self {
        let mut result = Self::structured(fields);
        // Codex shows a model nothing else of an answer that has structured content.
        result.structured_content.take_if(|_| !images.is_empty());
        result.content.extend(images.into_iter().map(|image| ContentBlock::image(image.data, image.mime_type)));
        result
    }
}
