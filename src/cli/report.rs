//! Prints a report, as text for people or as JSON.

use std::{collections::BTreeMap, io, io::Write};

use owo_colors::OwoColorize;
use serde::{Deserialize, Serialize};

use super::page::Page;
use crate::{
    api,
    apply::{Action, Outcome, Report},
    finding::{Check, Finding, State},
    id::Id,
    ownership::US,
    pool::description::{FIELD_CHANGES, FieldChange},
    sys::{progress::printable, stdio::Blocking},
};

const MAX_PER_KIND: usize = 8;
/// Each with its heading in a real run and in a dry one.
const ACTIONS: [(Action, &str, &str); 5] = [
    (Action::Labelled, "labelled", "would label"),
    (Action::Created, "created", "would create"),
    (Action::Configured, "configured", "would configure"),
    (Action::Widened, "widened", "would widen"),
    (Action::Deleted, "deleted", "would delete"),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
struct Document<'a> {
    schema: &'static str,
    cluster: &'a str,
    #[serde(flatten)]
    report: &'a Report,
}

/// In the text format, stdout gets `own_text` in place of the report.
pub(super) fn print(
    format: Format,
    cluster: &str,
    report: &Report,
    length: Length,
    own_text: Option<&str>,
) -> io::Result<()> {
    let printed = match (format, own_text) {
        (Format::Json, _) => print_json(&Document { schema: "k3d-gpu/v1", cluster, report }),
        (Format::Text, Some(text)) => write(anstream::stdout(), text),
        (Format::Text, None) => write(anstream::stdout(), &result(report, length, Page::of(io::stdout()))),
    };
    // There is nowhere left to report a closed stderr.
    let _ = write(anstream::stderr(), &errors(report, length, Page::of(io::stderr())));
    printed
}

/// Without its colours where the stream takes none.
fn write(stream: anstream::AutoStream<impl anstream::stream::RawStream>, text: &str) -> io::Result<()> {
    let is_plain = stream.current_choice() == anstream::ColorChoice::Never;
    let text = if is_plain { anstream::adapter::strip_str(text).to_string() } else { text.into() };
    let mut stream = Blocking(stream.into_inner());
    stream.write_all(text.as_bytes())?;
    stream.flush()
}

fn print_json(document: &Document) -> io::Result<()> {
    let mut out = io::BufWriter::new(Blocking(io::stdout()));
    serde_json::to_writer_pretty(&mut out, document)?;
    writeln!(out)?;
    out.flush()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Length<'a> {
    /// For a success: what is ready, what needs a look, and this command to run next.
    Brief {
        next: Option<&'a str>,
    },
    /// Of many objects of one kind, the first few and a count.
    Usual,
    Whole,
}

/// What goes to stdout.
pub(super) fn result(report: &Report, length: Length, page: Page) -> String {
    let is_planned = report.outcome == Outcome::Planned;
    let mut out = changes(report, length, page) + &field_changes(report, page);
    if !report.kept.is_empty() {
        out += &format!("{} {}:\n", if is_planned { "would keep" } else { "kept" }.bold(), report.kept.len());
        out += &findings(&report.kept, "", length, page);
    }
    let is_brief = matches!(length, Length::Brief { .. });
    let is_news =
        |check: &&Check| check.state != State::Ok || check.object.as_ref().is_some_and(|id| id.kind == api::POOL);
    out += &checks(&Vec::from_iter(report.checks.iter().filter(|check| !is_brief || is_news(check))), page);
    if is_planned {
        out += "Dry run: nothing was changed.\n";
    } else if let (Some(summary), Outcome::Done) = (&report.summary, report.outcome) {
        out += &page.paragraph("", &printable(summary));
    }
    if let Length::Brief { next: Some(command) } = length {
        out += &page.command("Next: ", &printable(command));
    }
    out
}

/// What goes to stderr.
pub(super) fn errors(report: &Report, length: Length, page: Page) -> String {
    let mut out = String::new();
    for warning in &report.warnings {
        out += &page.paragraph(&format!("{} ", "warning:".yellow().bold()), &printable(warning));
    }
    if report.succeeded() {
        return out;
    }
    let (headline, rest) = match (&report.summary, report.problems.as_slice()) {
        (Some(summary), all) => (summary.clone(), all),
        (None, [only]) => (only.to_string(), &[][..]),
        (None, all) => (format!("{} problems", all.len()), all),
    };
    out += &page.paragraph(&format!("{} ", "error:".red().bold()), &printable(&headline));
    out += &findings(rest, &headline, length, page);

    let mut closing = Vec::new();
    if report.outcome == Outcome::Refused {
        closing.push("Nothing was changed.");
    }
    match report.ways_out.len() {
        0 => {}
        1 => closing.push("Next:"),
        _ => closing.push("Either:"),
    }
    if !closing.is_empty() {
        out += &(closing.join(" ") + "\n");
    }
    let ways_out = Vec::from_iter(report.ways_out.iter().map(|(command, effect)| [command.clone(), effect.clone()]));
    out + &page.rows("  ", &ways_out).concat()
}

/// Even a brief report names what was deleted, and what of another's was widened.
fn changes(report: &Report, length: Length, page: Page) -> String {
    let mut counts = Vec::new();
    let mut lists = String::new();
    for (action, done, to_do) in ACTIONS {
        let mut objects = Vec::from_iter(report.changes.iter().filter(|it| it.action == action).map(|it| &it.object));
        objects.sort();
        if objects.is_empty() {
            continue;
        }
        if matches!(length, Length::Brief { .. }) && ![Action::Widened, Action::Deleted].contains(&action) {
            counts.push(format!("{} {}", done.bold(), objects.len()));
            continue;
        }
        let heading = if report.outcome == Outcome::Planned { to_do } else { done };
        lists += &format!("{} {}:\n", heading.bold(), objects.len());
        lists += &listed(objects.into_iter().map(|id| (Some(id), String::new())), length, page);
    }
    if counts.is_empty() {
        return lists;
    }
    format!("{}; --verbose names each object\n{lists}", counts.join(", "))
}

fn field_changes(report: &Report, page: Page) -> String {
    let changes = report.details.get(FIELD_CHANGES).and_then(|list| Vec::<FieldChange>::deserialize(list).ok());
    let verb = if report.outcome == Outcome::Planned { "would change" } else { "changed" };
    let shown = |value: &Option<String>| match value.as_deref() {
        None => "(none)".into(),
        Some(text) if text.is_empty() || text.contains('\n') => format!("{text:?}"),
        Some(text) => text.to_owned(),
    };
    let row =
        |change: &FieldChange| [change.field.clone(), format!("{} -> {}", shown(&change.old), shown(&change.new))];
    let mut out = String::new();
    for of_pool in changes.unwrap_or_default().chunk_by(|one, other| one.pool == other.pool) {
        out += &format!("{} pool {}:\n", verb.bold(), printable(&of_pool[0].pool));
        out += &page.rows("  ", &Vec::from_iter(of_pool.iter().map(row))).concat();
    }
    out
}

/// An owner that the `headline` names is not repeated.
fn findings(findings: &[Finding], headline: &str, length: Length, page: Page) -> String {
    let detail = |finding: &Finding| match finding.owner.as_deref() {
        Some(owner) if owner != US && !headline.contains(owner) => format!("{} ({owner})", finding.evidence),
        _ => finding.evidence.clone(),
    };
    listed(findings.iter().map(|finding| (finding.object.as_ref(), detail(finding))), length, page)
}

/// A row for each object with its detail.
fn listed<'a>(entries: impl Iterator<Item = (Option<&'a Id>, String)>, length: Length, page: Page) -> String {
    let most = if length == Length::Whole { usize::MAX } else { MAX_PER_KIND };
    let mut rows = Vec::new();
    let mut counts = BTreeMap::<_, usize>::new();
    for (object, detail) in entries {
        let count = counts.entry(object.map(|id| &id.kind)).or_default();
        *count += 1;
        match object {
            _ if *count > most => {}
            Some(id) => rows.push([id.to_string(), detail]),
            None => rows.push([detail, String::new()]),
        }
    }
    for (kind, count) in counts.into_iter().filter(|(_, count)| *count > most) {
        let kind = kind.map_or("other", |kind| &kind.name);
        rows.push([format!("and {} more of kind {kind}", count - most), format!("{count} in all; -o json lists each")]);
    }
    page.rows("  ", &rows).concat()
}

fn checks(checks: &[&Check], page: Page) -> String {
    const MARGIN: &str = "      ";
    let rows =
        Vec::from_iter(checks.iter().map(|check| [&check.name, &check.detail].map(|cell| cell.replace('\n', " "))));
    let mut out = String::new();
    for (check, row) in checks.iter().zip(page.rows(MARGIN, &rows)) {
        let state = match check.state {
            State::Ok => format!("{}    ", "ok".green()),
            State::Warn => format!("{}  ", "warn".yellow()),
            State::Fail => format!("{}  ", "FAIL".red().bold()),
        };
        out += &row.replacen(MARGIN, &state, 1);
        if let Some(fix) = &check.fix {
            out += &page.command(&format!("{MARGIN}fix: "), &printable(fix));
        }
    }
    out
}
