//! Reports for people. Long lists are cut to counts; JSON has them whole.

use owo_colors::OwoColorize;

use crate::{
    apply::{Action, Outcome, Report},
    finding::{Finding, State},
    object::Id,
    progress::printable,
};

const MOST_OF_A_KIND: usize = 8;

/// Aligned columns; the last is left ragged.
pub fn table<const N: usize>(indent: &str, rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count().min(72)).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = Vec::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{:width$}", printable(cell))));
        format!("{indent}{}\n", cells.join("   ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// The first few rows of each kind of object, and a count of the rest.
fn abridged<'a, T>(
    items: &'a [T],
    object: impl Fn(&'a T) -> Option<&'a Id>,
    detail: impl Fn(&T) -> String,
) -> Vec<[String; 2]> {
    let (mut rows, mut counts) = (Vec::new(), std::collections::BTreeMap::<_, usize>::new());
    for item in items {
        let count = counts.entry(object(item).map(|id| &id.kind)).or_default();
        *count += 1;
        if *count <= MOST_OF_A_KIND {
            rows.push(object(item).map_or_else(|| [detail(item), String::new()], |id| [id.to_string(), detail(item)]));
        }
    }
    for (kind, count) in counts.into_iter().filter(|(_, count)| *count > MOST_OF_A_KIND) {
        let kind = kind.map_or("other", |kind| &kind.name);
        rows.push([
            format!("and {} more of kind {kind}", count - MOST_OF_A_KIND),
            format!("{count} in all; -o json lists each"),
        ]);
    }
    rows
}

fn findings(findings: &[Finding], known: &str) -> String {
    let detail = |finding: &Finding| match finding
        .owner
        .as_deref()
        .filter(|owner| *owner != crate::ownership::US && !known.contains(owner))
    {
        Some(owner) => format!("{} ({owner})", finding.evidence),
        None => finding.evidence.clone(),
    };
    table("  ", &abridged(findings, |finding| finding.object.as_ref(), detail))
}

pub fn result(report: &Report) -> String {
    let (mut out, planned) = (String::new(), report.outcome == Outcome::Planned);
    for (action, done, to_do) in [
        (Action::Labelled, "labelled", "would label"),
        (Action::Created, "created", "would create"),
        (Action::Configured, "configured", "would configure"),
        (Action::Widened, "widened", "would widen"),
        (Action::Deleted, "deleted", "would delete"),
    ] {
        let mut changes = Vec::from_iter(report.changes.iter().filter(|change| change.action == action));
        changes.sort_by_key(|change| &change.object);
        if !changes.is_empty() {
            out += &format!("{} {}:\n", if planned { to_do } else { done }.bold(), changes.len());
            out += &table("  ", &abridged(&changes, |change| Some(&change.object), |_| String::new()));
        }
    }
    if !report.kept.is_empty() {
        out += &format!(
            "{} {}:\n{}",
            if planned { "would keep" } else { "kept" }.bold(),
            report.kept.len(),
            findings(&report.kept, "")
        );
    }
    let rows = Vec::from_iter(
        report.checks.iter().map(|check| [&check.name, &check.detail].map(|cell| cell.replace('\n', " "))),
    );
    for (check, row) in report.checks.iter().zip(table("", &rows).lines()) {
        out += &match check.state {
            State::Ok => format!("{}    {row}\n", "ok".green()),
            State::Warn => format!("{}  {row}\n", "warn".yellow()),
            State::Fail => format!("{}  {row}\n", "FAIL".red().bold()),
        };
        out.extend(check.fix.as_ref().map(|fix| format!("      fix: {}\n", printable(fix))));
    }
    match (&report.summary, report.outcome) {
        (_, Outcome::Planned) => out + "Dry run: nothing was changed.\n",
        (Some(summary), Outcome::Done) => out + &printable(summary) + "\n",
        _ => out,
    }
}

pub fn complaints(report: &Report) -> String {
    let mut out: String = report
        .warnings
        .iter()
        .map(|warning| format!("{} {}\n", "warning:".yellow().bold(), printable(warning)))
        .collect();
    if report.succeeded() {
        return out;
    }
    let (headline, rest) = match (&report.summary, report.problems.as_slice()) {
        (Some(summary), all) => (summary.clone(), all),
        (None, [only]) => (only.to_string(), &[][..]),
        (None, all) => (format!("{} problems", all.len()), all),
    };
    out += &format!("{} {}\n{}", "error:".red().bold(), printable(&headline), findings(rest, &headline));
    let unchanged = (report.outcome == Outcome::Refused).then_some("Nothing was changed.");
    let lead = [None, Some("Next:")].get(report.ways_out.len()).copied().unwrap_or(Some("Either:"));
    let line = Vec::from_iter(unchanged.into_iter().chain(lead)).join(" ");
    out.extend((!line.is_empty()).then(|| line + "\n"));
    out + &table(
        "  ",
        &Vec::from_iter(report.ways_out.iter().map(|(command, effect)| [command.clone(), effect.clone()])),
    )
}
