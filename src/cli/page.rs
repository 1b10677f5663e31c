//! Lays text out for a terminal, breaking lines between words. Anywhere else a line stays whole, for `grep`.

use std::os::fd::AsFd;

use crate::sys::{progress::printable, variables};

const GAP: &str = "   ";
/// A longer cell pushes its own row's next one to the right, and no other row's.
const WIDEST_COLUMN: usize = 72;

#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub(crate) width: Option<usize>,
}

fn width_of(text: &str) -> usize {
    anstream::adapter::strip_str(text).map(|part| part.chars().count()).sum()
}

impl Page {
    pub(crate) fn of(stream: impl AsFd) -> Self {
        let of_terminal = terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0));
        Self { width: of_terminal.or_else(|| variables::COLUMNS.get()?.parse().ok()).filter(|width| *width > 0) }
    }

    /// The text of each row, with its line ends.
    pub(crate) fn rows<const N: usize>(self, indent: &str, rows: &[[String; N]]) -> Vec<String> {
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count().min(WIDEST_COLUMN)).max().unwrap_or(0)
        });
        let lay_out = |row: &[String; N]| {
            let Some(last) = row.iter().rposition(|cell| !cell.is_empty()) else { return format!("{indent}\n") };
            let mut lead = indent.to_owned();
            for (cell, width) in row[..last].iter().zip(widths) {
                lead += &format!("{:width$}{GAP}", printable(cell));
            }
            let rest = printable(row[last].trim_end());
            if last > 0 && self.is_cramped(&lead, &rest) {
                return format!("{}\n{}", lead.trim_end(), self.paragraph(&format!("{indent}    "), &rest));
            }
            self.paragraph(&lead, &rest)
        };
        rows.iter().map(lay_out).collect()
    }

    /// Whether `text` does not fit after `lead`, and would break badly there.
    fn is_cramped(self, lead: &str, text: &str) -> bool {
        let Some(width) = self.width else { return false };
        let room = width.saturating_sub(width_of(lead));
        width_of(text) > room && (room < width / 2 || text.split(' ').any(|word| width_of(word) > room))
    }

    /// `text` after `lead`, with any further lines below its own start. A command in backquotes stays whole if it can.
    pub(super) fn paragraph(self, lead: &str, text: &str) -> String {
        let Some(width) = self.width else { return format!("{lead}{text}\n") };
        let room = width.saturating_sub(width_of(lead));
        let lines = text.split('\n').flat_map(|line| fill(pieces(line, room), room));
        let below = format!("\n{}", " ".repeat(width_of(lead)));
        format!("{lead}{}\n", Vec::from_iter(lines).join(&below))
    }

    /// A shell line after `lead`, broken so that it can still be pasted.
    pub(crate) fn command(self, lead: &str, line: &str) -> String {
        // Within quotes, a backslash would become part of the word.
        let Some(width) = self.width.filter(|_| !line.contains(['\'', '"'])) else { return format!("{lead}{line}\n") };
        let below = format!(" \\\n{}", " ".repeat(width_of(lead)));
        let room = width.saturating_sub(width_of(lead) + 2);
        format!("{lead}{}\n", fill(line.split(' ').map(String::from).collect(), room).join(&below))
    }
}

/// The words of a line, with those of a command in backquotes as one where that fits `room`.
fn pieces(line: &str, room: usize) -> Vec<String> {
    let mut pieces = Vec::<String>::new();
    let mut is_in_command = false;
    for word in line.split(' ') {
        match pieces.last_mut() {
            Some(command) if is_in_command && width_of(command) + 1 + width_of(word) <= room => {
                *command += &format!(" {word}")
            }
            _ => pieces.push(word.into()),
        }
        is_in_command ^= word.matches('`').count() % 2 == 1;
    }
    pieces
}

fn fill(pieces: Vec<String>, room: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for piece in pieces {
        match lines.last_mut() {
            Some(line) if width_of(line) + 1 + width_of(&piece) <= room => *line += &format!(" {piece}"),
            _ => lines.push(piece),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: Page = Page { width: Some(40) };

    #[test]
    fn a_row_breaks_between_words_and_under_its_own_column() {
        let row = |name: &str, detail: &str| PAGE.rows("  ", &[[name.into(), detail.into()]]).concat();
        assert_eq!(
            row("a", "one two three four five six seven eight"),
            "  a   one two three four five six seven\n      eight\n"
        );
        assert_eq!(
            row("a", "it is not there, and `k3d-gpu sandbox up` makes it"),
            "  a   it is not there, and\n      `k3d-gpu sandbox up` makes it\n"
        );
        assert_eq!(
            row("a name that leaves little room", "is not there"),
            "  a name that leaves little room\n      is not there\n"
        );
        assert_eq!(row("a name that leaves little room", "ok"), "  a name that leaves little room   ok\n");
    }

    #[test]
    fn a_broken_command_has_the_same_words_to_a_shell() {
        let words = |line: &str| {
            std::process::Command::new("sh").args(["-c", &format!("printf '<%s>' {line}")]).output().unwrap()
        };
        for line in [
            "k3d-gpu sandbox up --cpu 100m --replicas 2 --context a-long-name",
            "k3d-gpu sandbox up --kubeconfig 'a file with a long name'",
        ] {
            assert_eq!(words(&PAGE.command("  ", line)), words(line));
        }
        assert_eq!(PAGE.command("  ", &"word ".repeat(10)).lines().count(), 2);
    }
}
