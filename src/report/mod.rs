//! Prints a report as text or as JSON.

pub(crate) mod text;

use std::io::Write;

use serde::Serialize;

pub use text::table;

use crate::apply::Report;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// `text`, where a command has one, is its whole result in that format.
pub fn print(format: Format, cluster: &str, report: &Report, text: Option<&str>) -> std::io::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        schema: &'static str,
        cluster: &'a str,
        #[serde(flatten)]
        report: &'a Report,
    }
    let mut stdout = anstream::stdout().lock();
    let printed = match (format, text) {
        (Format::Json, _) => {
            let mut out = std::io::BufWriter::new(std::io::stdout());
            serde_json::to_writer_pretty(&mut out, &Document { schema: "k3d-gpu/v1", cluster, report })
                .map_err(Into::into)
                .and_then(|()| writeln!(out))
                .and_then(|()| out.flush())
        }
        (Format::Text, Some(text)) => stdout.write_all(text.as_bytes()),
        (Format::Text, None) => stdout.write_all(text::result(report).as_bytes()),
    };
    // There is nowhere left to report a closed stderr.
    let _ = anstream::stderr().write_all(text::complaints(report).as_bytes());
    printed
}
