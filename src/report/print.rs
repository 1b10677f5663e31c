//! Prints a report as text or as JSON.

use std::io::Write;

use serde::Serialize;

use super::{
    page::Page,
    text::{self, Length},
};
use crate::apply::report::Report;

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
        (Format::Text, Shown::Own(text)) => anstream::stdout().write_all(text.as_bytes()),
        (Format::Text, Shown::Report(_)) => {
            let page = Page::of(std::io::stdout());
            anstream::stdout().write_all(text::result(report, length, page).as_bytes())
        }
    };
    // There is nowhere left to report a closed stderr.
    let _ = anstream::stderr().write_all(text::complaints(report, length, Page::of(std::io::stderr())).as_bytes());
    printed
}

fn print_json(document: &Document) -> std::io::Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout());
    serde_json::to_writer_pretty(&mut out, document)?;
    writeln!(out)?;
    out.flush()
}
