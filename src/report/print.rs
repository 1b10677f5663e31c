//! Prints a report as text or as JSON.

use std::io::Write;

use serde::Serialize;

use super::{
    page::Page,
    text::{self, Length},
};
use crate::{apply::report::Report, process::stdio::Blocking};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// What stdout gets in the text format.
#[derive(Clone, Copy)]
pub(crate) enum Shown<'a> {
    Report(Length<'a>),
    /// A command's whole result.
    Own(&'a str),
}

#[derive(Serialize)]
struct Document<'a> {
    schema: &'static str,
    cluster: &'a str,
    #[serde(flatten)]
    report: &'a Report,
}

pub(crate) fn print(format: Format, cluster: &str, report: &Report, shown: Shown) -> std::io::Result<()> {
    let length = match shown {
        Shown::Report(length) => length,
        Shown::Own(_) => Length::Usual,
    };
    let printed = match (format, shown) {
        (Format::Json, _) => print_json(&Document { schema: "k3d-gpu/v1", cluster, report }),
        (Format::Text, Shown::Own(text)) => write(anstream::stdout(), text),
        (Format::Text, Shown::Report(_)) => {
            let page = Page::of(std::io::stdout());
            write(anstream::stdout(), &text::result(report, length, page))
        }
    };
    // There is nowhere left to report a closed stderr.
    let _ = write(anstream::stderr(), &text::complaints(report, length, Page::of(std::io::stderr())));
    printed
}

/// Without its colours where the stream takes none.
fn write(stream: anstream::AutoStream<impl anstream::stream::RawStream>, text: &str) -> std::io::Result<()> {
    let is_plain = stream.current_choice() == anstream::ColorChoice::Never;
    let text = if is_plain { anstream::adapter::strip_str(text).to_string() } else { text.into() };
    let mut stream = Blocking(stream.into_inner());
    stream.write_all(text.as_bytes())?;
    stream.flush()
}

fn print_json(document: &Document) -> std::io::Result<()> {
    let mut out = std::io::BufWriter::new(Blocking(std::io::stdout()));
    serde_json::to_writer_pretty(&mut out, document)?;
    writeln!(out)?;
    out.flush()
}
