//! What a command hands back to be printed.

use clap_complete::Shell;

use crate::{apply::report::Report, finding::Finding};

pub(crate) enum Output {
    Report(Report),
    /// A success that a few lines tell, and the command to run next.
    Brief(Report, Option<String>),
    /// A result that is one text. JSON has it under this key.
    Text(&'static str, String),
    /// A result with a text form of its own.
    Both(Report, String),
    /// It takes the whole command line, which no single command knows.
    Completions(Shell),
    /// The code of a user's command, whose output has been passed on.
    Exit(u8),
}

pub(crate) fn failed(problem: impl Into<Finding>) -> Report {
    let mut report = Report::default();
    report.fail(problem);
    report
}
