//! A shell wraps each command, and writes a marker into its output at its start and at its end. Kubernetes cannot be
//! relied on for either: it reports success when it loses the node, and waits for whatever the command left running.

use std::{num::NonZeroU32, time::Duration};

use anyhow::Result;
use memchr::memmem;
use tokio_util::sync::CancellationToken;
use url::form_urlencoded::byte_serialize;

use crate::{
    daemons::node::requests::{ExceededLimit, TimeLimits, Usage},
    sys::invocation::quoted,
};

/// Prints a line for each process that the command with the mark `$0` has started, which all inherit it as a limit.
pub(super) const FIND_PROCESSES: &str = r#"grep -ls "^Max resident set .* $(($0 * 1024)) " /proc/[0-9]*/limits"#;
/// Kills those, and any that has the mark as a variable. The wrapper, which may be stuck on a full pipe, has it in its
/// name. A process may start another while it is looked for.
pub(super) const KILL: &str = r#"rm -f "/dev/shm/.k3d-gpu-$0"; for round in 1 2 3 4 5 6 7 8; do
  found=$(grep -ls "^Max resident set .* $(($0 * 1024)) " /proc/[0-9]*/limits
    grep -ls "K3D_GPU_EXEC=$0" /proc/[0-9]*/environ; grep -ls "k3d-gpu-wrapper-$0" /proc/[0-9]*/cmdline)
  for f in $found; do f=${f#/proc/}; [ "${f%/*}" = $$ ] || kill -9 "${f%/*}" 2>/dev/null; done
  [ -n "$found" ] || break
done; true"#;
/// Prints the container's peak memory, or an empty line, and then `/proc/PID/stat` for each of the command's processes.
pub(super) const READ_USAGE: &str = r#"cat /sys/fs/cgroup/memory.peak || cat /sys/fs/cgroup/memory/memory.max_usage_in_bytes || echo
for f in $(grep -ls "^Max resident set .* $(($0 * 1024)) " /proc/[0-9]*/limits); do read -r f <"${f%/*}/stat" && printf '%s\n' "$f"; done"#;
/// Linux counts CPU time in these.
pub(super) const TICK: Duration = Duration::from_millis(10);
/// For every command of the user's in a kept sandbox. They stay as long as its files do.
pub(super) const KEPT_VARIABLES: &str = "/tmp/.k3d-gpu-variables";
pub(super) const KILLED: u8 = 137;
/// The exit code of a process that SIGXFSZ ended.
pub(super) const FILE_TOO_LARGE: u8 = 153;
/// A URL has at most 64 KiB, and the wrapper takes a part.
const LONGEST_IN_A_URL: usize = 48_000;
/// It starts every marker, and text has no such byte.
const LEAD: u8 = 0xff;
/// After a marker's letter: an exit code, a process id, ticks of CPU time and bytes of memory. The last three may be zero.
const DIGITS: [usize; 4] = [3, 7, 10, 15];
const PAYLOAD: usize = 1 + DIGITS[0] + DIGITS[1] + DIGITS[2] + DIGITS[3];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Exit {
    pub(super) code: u8,
    /// The kernel killed one of the sandbox's processes meanwhile, or the command failed in a full sandbox.
    pub(super) exceeded: Option<ExceededLimit>,
    pub(super) usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum NotStarted {
    #[error("the sandbox has no such command")]
    Missing,
    #[error("the command is not executable")]
    NotExecutable,
    #[error("the sandbox lacks the interpreter in its first line, or that line ends in CRLF")]
    NoInterpreter,
    #[error("the sandbox has no such folder, or it cannot be entered")]
    NoFolder,
    #[error("a file of the job cannot be written, as its stderr shows")]
    NoFile,
}

pub(super) type ExitReport = Result<Exit, NotStarted>;

pub(crate) struct Command {
    pub(super) words: Vec<String>,
    pub(super) workdir: Option<String>,
    /// Only a command of the user's has them. No other gets the variables of a kept sandbox, such as a PATH.
    pub(super) limits: Option<TimeLimits>,
    /// The wrapper runs it first. It goes by a file or by stdin, since a command's words end up in the API server's logs.
    pub(super) script: String,
    /// Cancelled when the program starts.
    pub(super) started: CancellationToken,
    /// Tells its markers and its processes from all others.
    pub(super) mark: String,
}

impl Command {
    pub(super) fn own(words: &[impl AsRef<str>]) -> Self {
        Self {
            words: words.iter().map(|word| word.as_ref().into()).collect(),
            workdir: None,
            limits: None,
            script: String::new(),
            started: CancellationToken::new(),
            mark: new_mark(),
        }
    }

    pub(super) fn of_user(words: &[String], limits: TimeLimits) -> Self {
        Self { limits: Some(limits), ..Self::own(words) }
    }

    /// Takes out words that are too many for a URL, and returns the line by which its `script` gives them.
    pub(super) fn take_long_words(&mut self) -> String {
        let in_url = |word: &String| "&command=".len() + byte_serialize(word.as_bytes()).map(str::len).sum::<usize>();
        if self.words.iter().map(in_url).sum::<usize>() <= LONGEST_IN_A_URL {
            return String::new();
        }
        let words = Vec::from_iter(std::mem::take(&mut self.words).iter().map(|word| quoted(word)));
        format!("set -- {}\n", words.join(" "))
    }

    /// The wrapper reads this file and removes it.
    pub(super) fn script_file(&self) -> String {
        format!("/dev/shm/.k3d-gpu-{}", self.mark)
    }

    fn arguments(&self) -> impl Iterator<Item = &str> {
        let whose = if self.limits.is_some() { "user" } else { "own" };
        let own = [&self.mark, self.workdir.as_deref().unwrap_or_default(), whose];
        own.into_iter().chain(self.words.iter().map(String::as_str))
    }

    /// The command line that runs it in a wrapper of its own.
    pub(super) fn wrapped(&self) -> Vec<String> {
        self.by_function("k3d_run_once")
    }

    /// The same for a container of its own.
    pub(super) fn wrapped_as_init(&self) -> Vec<String> {
        self.by_function("k3d_run_as_init")
    }

    fn by_function(&self, name: &str) -> Vec<String> {
        let shell = ["sh".into(), "-c".into(), format!(r#"{}{name} "$@""#, functions()), process_name(&self.mark)];
        shell.into_iter().chain(self.arguments().map(String::from)).collect()
    }

    /// The line that runs it in a shell that has read the `functions`.
    pub(super) fn as_call(&self, input: &str) -> String {
        let words = Vec::from_iter([input, &self.script].into_iter().chain(self.arguments()).map(quoted));
        format!("k3d_run_and_stay {}\n", words.join(" "))
    }

    /// The same for a quick check of our own, with no input, limits or measurements.
    pub(super) fn as_bare_call(&self) -> String {
        let words = Vec::from_iter(self.words.iter().map(|word| quoted(word)));
        format!("k3d_mark={}; {} </dev/null; k3d_write_both E $?\n", self.mark, words.join(" "))
    }
}

/// The wrapper also makes it a limit in KiB, which must be far above any memory.
pub(super) fn new_mark() -> String {
    fastrand::u64(10_u64.pow(11)..10_u64.pow(12)).to_string()
}

pub(super) fn process_name(mark: &str) -> String {
    format!("k3d-gpu-wrapper-{mark}")
}

pub(super) fn functions() -> String {
    let lines = include_str!("wrapper.sh").lines().map(str::trim).filter(|line| !line.starts_with('#'));
    lines.map(|line| format!("{line}\n")).collect()
}

/// Takes the markers out of one stream.
pub(super) struct MarkerFilter {
    opening: Vec<u8>,
    /// The end of the stream so far, if it may be the start of a marker.
    held: Vec<u8>,
    /// How many of those bytes have been passed on all the same.
    released: usize,
    pub(super) has_started: bool,
    pub(super) ending: Option<ExitReport>,
    /// The process id of a wrapper that waits until it is told that all has been read.
    pub(super) waits_as: Option<NonZeroU32>,
}

impl MarkerFilter {
    pub(super) fn new(mark: &str) -> Self {
        let opening = [&[LEAD], mark.as_bytes()].concat();
        Self { opening, held: Vec::new(), released: 0, has_started: false, ending: None, waits_as: None }
    }

    /// Returns the command's own output. What comes after its end is that of a process which it left running.
    pub(super) fn pass(&mut self, data: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        self.held.extend_from_slice(data);
        while self.ending.is_none() {
            let Some(start) = memmem::find(&self.held, &self.opening) else {
                self.move_out(self.start_of_possible_marker(), &mut output);
                return output;
            };
            self.move_out(start, &mut output);
            let length = self.opening.len() + PAYLOAD;
            if self.held.len() < length {
                return output;
            }
            let marker = Vec::from_iter(self.held.drain(..length));
            self.released = 0;
            self.read(&marker[self.opening.len()..]);
        }
        self.held.clear();
        output
    }

    pub(super) fn holds_back(&self) -> bool {
        self.held.len() > self.released
    }

    /// For a stream that has gone quiet: a marker comes in one piece, so these bytes are the command's, which may be
    /// waiting for the answer to them.
    pub(super) fn release(&mut self) -> Vec<u8> {
        let output = self.held[self.released..].to_vec();
        self.released = self.held.len();
        output
    }

    fn start_of_possible_marker(&self) -> usize {
        let earliest = self.held.len().saturating_sub(self.opening.len());
        (earliest..self.held.len()).find(|&at| self.opening.starts_with(&self.held[at..])).unwrap_or(self.held.len())
    }

    fn move_out(&mut self, count: usize, output: &mut Vec<u8>) {
        output.extend_from_slice(&self.held[self.released.min(count)..count]);
        self.held.drain(..count);
        self.released = self.released.saturating_sub(count);
    }

    fn read(&mut self, payload: &[u8]) {
        let Some((letter, mut digits)) = payload.split_first() else { return };
        let numbers = DIGITS.map(|count| str::from_utf8(digits.split_off(..count)?).ok()?.parse::<u64>().ok());
        let [Some(code), Some(process), Some(ticks), Some(peak)] = numbers else { return };
        let Ok(code) = u8::try_from(code) else { return };
        self.waits_as = u32::try_from(process).ok().and_then(NonZeroU32::new);
        let cpu = u32::try_from(ticks).ok().map(|ticks| TICK * ticks);
        let usage = Usage { cpu, peak_memory: Some(peak).filter(|peak| *peak > 0) };
        match (letter, code) {
            (b'S', _) => self.has_started = true,
            (b'N', 126) => self.ending = Some(Err(NotStarted::NotExecutable)),
            (b'N', _) => self.ending = Some(Err(NotStarted::Missing)),
            (b'D', _) => self.ending = Some(Err(NotStarted::NoFolder)),
            (b'W', _) => self.ending = Some(Err(NotStarted::NoFile)),
            (b'I', _) => self.ending = Some(Err(NotStarted::NoInterpreter)),
            (b'M', _) => self.ending = Some(Ok(Exit { code, exceeded: Some(ExceededLimit::Memory), usage })),
            (b'F', _) => self.ending = Some(Ok(Exit { code, exceeded: Some(ExceededLimit::Disk), usage })),
            _ => self.ending = Some(Ok(Exit { code, exceeded: None, usage })),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        process,
        process::Stdio,
    };

    use super::*;

    fn wrapped(words: &[&str]) -> Vec<String> {
        Command { mark: "mark".into(), ..Command::own(words) }.wrapped()
    }

    #[test]
    fn the_markers_are_found_wherever_the_stream_is_cut() {
        let stream =
            b"\xffmarkS00000000000000000000000000000000000a\xffma\xff\xffmarkM13700000420000000150000000000004096late";
        for size in 1..stream.len() {
            let mut filter = MarkerFilter::new("mark");
            let output = Vec::from_iter(stream.chunks(size).flat_map(|chunk| filter.pass(chunk)));
            assert_eq!(output, b"a\xffma\xff", "{size}");
            assert!(filter.has_started);
            assert_eq!(filter.waits_as, NonZeroU32::new(42));
            let usage = Usage { cpu: Some(Duration::from_millis(1500)), peak_memory: Some(4096) };
            assert_eq!(filter.ending, Some(Ok(Exit { code: 137, exceeded: Some(ExceededLimit::Memory), usage })));
        }
    }

    #[test]
    fn bytes_that_were_released_are_not_passed_on_twice() {
        let mut filter = MarkerFilter::new("mark");
        assert_eq!(filter.pass(b"a\xff"), b"a");
        assert_eq!(filter.release(), b"\xff");
        assert!(!filter.holds_back());
        assert_eq!(filter.pass(b"b\xffmarkE00000000000000000000000000000000000"), b"b");
    }

    #[test]
    fn the_wrapper_reports_at_once_and_takes_input_until_its_end() {
        for (program, ending) in [("true", Ok(0)), ("no-such-program", Err(NotStarted::Missing))] {
            let mut command = process::Command::new("sh");
            command.args(&wrapped(&[program])[1..]);
            let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            let mut filter = MarkerFilter::new("mark");
            while filter.ending.is_none() {
                let mut byte = [0];
                shell.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
                filter.pass(&byte);
            }
            assert_eq!(filter.ending.map(|it| it.map(|exit| exit.code)), Some(ending));
            // More than a pipe holds, so it fails unless the shell reads.
            shell.stdin.take().unwrap().write_all(&vec![b'y'; 2 << 20]).unwrap();
            shell.wait().unwrap();
        }
    }

    #[test]
    fn every_shell_reports_the_same() {
        for shell in [&["sh"][..], &["bash", "--posix"]] {
            for (words, ending) in [
                (&["sh", "-c", "exit 3"][..], Ok(3)),
                (&["sh", "-c", "kill -9 $$"], Ok(137)),
                (&["exit"], Err(NotStarted::Missing)),
                (&["/etc/passwd"], Err(NotStarted::NotExecutable)),
            ] {
                let mut command = process::Command::new(shell[0]);
                let output = command.args(&shell[1..]).args(&wrapped(words)[1..]).output().unwrap();
                for stream in [output.stdout, output.stderr] {
                    let mut filter = MarkerFilter::new("mark");
                    assert_eq!(filter.pass(&stream), b"", "{shell:?} {words:?}");
                    assert_eq!(filter.ending.map(|it| it.map(|exit| exit.code)), Some(ending));
                }
            }
        }
    }
}
