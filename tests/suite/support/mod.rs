//! What the tests and the benchmarks share: real clusters, and ways to act on them as someone else.

pub mod api;
mod baseline;
pub mod cluster;
pub mod controller;
pub mod debian;
pub mod fixtures;
pub mod internet;
pub mod k3d;
pub mod proxy;
#[path = "../../../src/fixtures.rs"]
mod shared;
mod shared_cluster;
pub mod user;
pub mod webhook;
pub mod wheels;

use std::{
    io::Write,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

pub use cluster::Cluster;
pub use k3d_gpu::testing::{items, search_path, text, to_yaml, tools};
pub use serde_json::{Value, json};
pub(crate) use shared::{repository, tell, yaml, yaml_file};
pub use shared_cluster::SharedCluster;

pub const BINARY: &str = env!("CARGO_BIN_EXE_k3d-gpu");
pub const CONTROLLER: &str = "deployment agent-sandbox-controller -n agent-sandbox-system";
pub const LABEL: &str = "app.kubernetes.io/managed-by";

/// Chooses the sample of a test that takes one. It differs from run to run unless `K3D_GPU_TEST_SEED` sets it.
pub fn seed() -> u64 {
    let seed =
        std::env::var("K3D_GPU_TEST_SEED").map_or_else(|_| fastrand::u64(..10_000), |seed| seed.parse().unwrap());
    tell(&format!("K3D_GPU_TEST_SEED={seed}"));
    seed
}

/// `K3D_GPU_TEST_FULL=1` runs every round of the tests that otherwise take a sample.
pub fn full() -> bool {
    std::env::var_os("K3D_GPU_TEST_FULL").is_some()
}

pub fn random_suffix(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}

pub fn script(path: &Path, body: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Written by another process: a descriptor that a sibling thread's fork inherits would make it "busy".
    run_with(
        Command::new("sh").args(["-c", r#"cat >"$0" && chmod +x "$0""#]).arg(path),
        format!("#!/bin/sh\n{body}\n").as_bytes(),
    )
    .ok();
}

/// A stand-in's body that never ends by itself. It leaves the id of a process of its own in `hung`.
pub const HANG: &str = r#"sleep 600 & echo $! >"$HOME/hung"; wait"#;

/// Waits until a stand-in hangs, and returns a test of whether it still does.
pub fn await_hung(home: &Cluster) -> impl Fn() -> bool + use<> {
    let read = || std::fs::read_to_string(home.path("hung")).unwrap_or_default();
    eventually("a program that hangs", || read().ends_with('\n'));
    let status = format!("/proc/{}/status", read().trim());
    std::fs::remove_file(home.path("hung")).unwrap();
    move || std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie"))
}

/// A command that sees nothing of the user's own settings.
pub fn isolated(program: impl AsRef<std::ffi::OsStr>, home: &Path, line: &str) -> Command {
    let mut command = Command::new(program);
    command.args(shlex::split(line).unwrap()).env_clear().current_dir(home).stdin(Stdio::null());
    command.env("PATH", search_path()).env("HOME", home).env("K3D_GPU_STATE_DIR", home.join("state"));
    command
        .env("K3D_GPU_TOOLS", tools())
        .env("K3D_GPU_CACHE_DIR", tools().join("test-cache"))
        .env("K3D_GPU_SYSROOT", home.join("sysroot"))
        .env("K3D_GPU_VENDORS", "auto,-nvidia");
    command
}

/// A line typed into a shell that has the surroundings of `like`.
pub fn pasted(like: &Command, line: &str) -> Command {
    let mut shell = Command::new("/bin/bash");
    shell.args(["-o", "pipefail", "-c", line]).env_clear().current_dir(like.get_current_dir().unwrap());
    shell.envs(like.get_envs().filter_map(|(name, value)| Some((name, value?)))).stdin(Stdio::null());
    shell
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code(), stdout, stderr }
    }
}

pub fn run(command: &mut Command) -> Ran {
    command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/setup --dev installs it")).into()
}

pub fn run_with(command: &mut Command, stdin: &[u8]) -> Ran {
    let mut child = Background::start(command.stdin(Stdio::piped()));
    child.child().stdin.take().unwrap().write_all(stdin).unwrap();
    child.finish()
}

impl Ran {
    pub fn all(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.all());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.all().contains(part), "{part:?} is not in:\n{}", self.all());
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}", self.all()))
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The entries of a list in the JSON report, each as `reason Kind name`.
    pub fn entries(&self, list: &str) -> Vec<String> {
        let entry = |it: &Value| {
            format!("{} {} {}", text(&it["reason"]), text(&it["object"]["kind"]), text(&it["object"]["name"]))
        };
        items(&self.json()[list]).iter().map(entry).collect()
    }

    #[track_caller]
    pub fn lists(self, list: &str, expected: &[&str]) -> Self {
        let entries = self.entries(list);
        for start in expected {
            assert!(entries.iter().any(|entry| entry.starts_with(start)), "{start:?} is not in {list}: {entries:#?}");
        }
        self
    }
}

/// A process that a test started, ended when the test is.
pub struct Background(Option<Child>);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self::with_own_streams(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
    }

    pub fn with_own_streams(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn signal(&mut self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child().id() as i32), signal).unwrap();
    }

    pub fn send(&mut self, line: &Value) {
        writeln!(self.child().stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn first_line(&mut self) -> String {
        line_of(self.child().stdout.as_mut().unwrap())
    }

    pub fn finish(mut self) -> Ran {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

/// Reads no further than the line's end.
pub fn line_of(stream: impl std::io::Read) -> String {
    let mut line = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::with_capacity(1, stream), &mut line).unwrap();
    line.trim().into()
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = (child.kill(), child.wait());
        }
    }
}

/// Runs a command to its end, and returns its peak memory in megabytes too.
pub fn with_peak_memory(command: &Command, stdin: Stdio, stdout: Stdio) -> (Ran, f64) {
    const MEASURE: &str = "import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)";
    let mut measured = Command::new("/usr/bin/python3");
    measured
        .args(["-c", MEASURE])
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap());
    let ran = run(measured
        .env_clear()
        .envs(command.get_envs().map(|(name, value)| (name, value.unwrap())))
        .stdin(stdin)
        .stdout(stdout));
    let kilobytes: f64 = ran.stderr.lines().last().unwrap().parse().unwrap();
    (ran, kilobytes / 1024.0)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(150), "never saw: {what}");
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(500)));
    }
}

/// For requests too many or too quick for kubectl.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    runtime().block_on(work)
}

pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
        std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    &RUNTIME
}

/// One HTTP exchange with a server on loopback, with the target sent exactly as given. Returns the status and the body.
pub fn http(address: &str, request: &str, headers: &[&str], body: &[u8]) -> (u16, Vec<u8>) {
    let mut stream = std::net::TcpStream::connect(address.trim_start_matches("http://")).unwrap();
    let host = (!headers.iter().any(|header| header.starts_with("Host:")))
        .then(|| format!("Host: {}\r\n", stream.peer_addr().unwrap()));
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).chain(host).collect();
    // HTTP/1.0, so that the answer is not chunked.
    write!(stream, "{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).unwrap();
    let mut answer = Vec::new();
    // A server may refuse, and close, before it has read all.
    let _ = (stream.write_all(body), std::io::Read::read_to_end(&mut stream, &mut answer));
    let end_of_head = answer.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    (String::from_utf8_lossy(&answer[9..12]).parse().unwrap(), answer.split_off(end_of_head + 4))
}
