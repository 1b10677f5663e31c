//! Progress on stderr: a spinner in a terminal, plain lines anywhere else.

use std::{
    io::{IsTerminal, Write},
    sync::{LazyLock, Mutex, OnceLock},
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

/// A step that ends sooner than this is not worth a line.
const WORTH_A_LINE: Duration = Duration::from_millis(300);

const BETWEEN_LINES: Duration = Duration::from_secs(3);

static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static REWRITE: OnceLock<fn(&str) -> String> = OnceLock::new();

/// Text from a cluster or a sandbox must not be able to steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// From now on each line passes through `rewrite`.
pub(crate) fn rewrite_lines_with(rewrite: fn(&str) -> String) {
    REWRITE.get_or_init(|| rewrite);
}

fn shown(line: &str) -> String {
    REWRITE.get().map_or_else(|| printable(line), |rewrite| printable(&rewrite(line)))
}

pub(crate) fn say(line: impl AsRef<str>) {
    let line = shown(line.as_ref());
    // A closed stderr is no reason to abandon a change half-way.
    let _ = SPINNERS.suspend(|| writeln!(super::stdio::Blocking(std::io::stderr()), "{line}"));
}

pub(crate) fn is_animated() -> bool {
    std::io::stderr().is_terminal() && !SPINNERS.is_hidden()
}

/// For a write that may go to the same terminal.
pub(crate) fn beside_bars<T>(write: impl FnOnce() -> T) -> T {
    if is_animated() && std::io::stdout().is_terminal() { SPINNERS.suspend(write) } else { write() }
}

/// Counts jobs, in a terminal alone.
pub(crate) struct Bar(ProgressBar);

impl Bar {
    pub(crate) fn start(total: Option<u64>) -> Self {
        let template =
            if total.is_some() { "{wide_bar} {pos}/{len} ({eta} left)" } else { "{spinner} {pos} jobs ({elapsed})" };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = SPINNERS.add(total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style));
        bar.tick();
        Self(bar)
    }

    pub(crate) fn advance(&self, count: u64) {
        self.0.inc(count);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// A long step. Dropped without `done`, it leaves the last word to the error.
pub(crate) struct Activity {
    label: String,
    began: Instant,
    silent_for: Duration,
    spinner: Option<ProgressBar>,
    /// The last plain line's detail, and how far into the step it was printed.
    last_line: Mutex<(String, Duration)>,
}

impl Activity {
    pub(crate) fn start(label: impl Into<String>) -> Self {
        let label = label.into();
        let spinner = is_animated().then(|| {
            let style = ProgressStyle::with_template("{spinner} {prefix} ({elapsed}) {wide_msg}");
            let spinner = ProgressBar::new_spinner().with_prefix(label.clone());
            let spinner = SPINNERS.add(spinner.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner())));
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        Self { label, began: Instant::now(), silent_for: WORTH_A_LINE, spinner, last_line: Mutex::default() }
    }

    /// For a step whose stderr is a user's command's too: it leaves lines there only if it takes unusually long.
    pub(crate) fn discreet(mut self) -> Self {
        self.silent_for = Duration::from_secs(15);
        self
    }

    /// What the step is waiting for. Without a terminal it is printed when it changes.
    pub(crate) fn detail(&self, detail: &str) {
        if let Some(spinner) = &self.spinner {
            // In the first moments every wait looks like a fault.
            spinner.set_message(if self.began.elapsed() < WORTH_A_LINE { String::new() } else { shown(detail) });
        } else if let Ok(mut last) = self.last_line.lock()
            && last.0 != detail
            && self.began.elapsed() >= self.silent_for.max(last.1 + BETWEEN_LINES)
        {
            say(format!("{}: {detail} ({:.0?})", self.label, self.began.elapsed()));
            *last = (detail.into(), self.began.elapsed());
        }
    }

    pub(crate) fn done(self) {
        if self.began.elapsed() >= self.silent_for {
            say(format!("{}: done in {:.1}s", self.label, self.began.elapsed().as_secs_f64()));
        }
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        if let Some(spinner) = &self.spinner {
            spinner.finish_and_clear();
            SPINNERS.remove(spinner);
        }
    }
}
