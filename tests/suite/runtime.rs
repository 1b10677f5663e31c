//! The HTTP server inside a sandbox.

use std::{fs, io::Write, net::TcpStream};

use nix::sys::signal::Signal;

use crate::support::*;

struct Runtime {
    process: Background,
    address: String,
    home: tempfile::TempDir,
}

impl Runtime {
    fn start() -> Self {
        Self::with("SANDBOX_MAX_UPLOAD_BYTES", "100000")
    }

    fn with(variable: &str, value: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut command = isolated(BINARY, home.path(), "runtime --listen 127.0.0.1:0");
        let mut process = Background::start(command.env("SANDBOX_BASE_DIR", "root").env(variable, value));
        let address = line_of(process.child().stderr.as_mut().unwrap()).replace("listening on ", "");
        Self { process, address, home }
    }

    fn get(&self, path: &str) -> (u16, Value) {
        let (status, body) = http(&self.address, &format!("GET {path}"), &[], b"");
        (status, serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()))
    }

    fn execute(&self, request: Value) -> Value {
        serde_json::from_slice(
            &http(&self.address, "POST /execute", &["Content-Type: application/json"], request.to_string().as_bytes())
                .1,
        )
        .unwrap()
    }

    fn upload(&self, name: &str, content: &str) -> u16 {
        upload(&self.address, name, content)
    }
}

const FORM: &str = "Content-Type: multipart/form-data; boundary=b";

fn form(name: &str, content: &str) -> String {
    format!("--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n{content}\r\n--b--\r\n")
}

pub fn upload(address: &str, name: &str, content: &str) -> u16 {
    http(address, "POST /upload", &[FORM], form(name, content).as_bytes()).0
}

#[test]
fn an_upload_that_does_not_fit_or_is_cut_off_changes_nothing() {
    let runtime = Runtime::with("SANDBOX_MAX_FILE_BYTES", "8000000");
    let megabytes = |count: usize| "x".repeat(count * 1_000_000);
    assert_eq!(runtime.upload("kept", "precious"), 200);
    let (status, answer) = http(&runtime.address, "POST /upload", &[FORM], form("kept", &megabytes(30)).as_bytes());
    assert!(status == 507 && String::from_utf8_lossy(&answer).contains("disk limit of 8000000 bytes"), "{status}");
    assert_eq!([runtime.upload("first", &megabytes(5)), runtime.upload("new/second", &megabytes(5))], [200, 507]);

    let entries = || runtime.home.path().join("root").read_dir().unwrap().count();
    let mut client = TcpStream::connect(&runtime.address).unwrap();
    let body = form("kept", &megabytes(1));
    write!(client, "POST /upload HTTP/1.1\r\n{FORM}\r\nContent-Length: {}\r\n\r\n{}", body.len(), &body[..999])
        .unwrap();
    eventually("the upload's start", || entries() == 3);
    drop(client);
    eventually("its removal", || entries() == 2);
    assert_eq!(runtime.get("/download/kept"), (200, json!("precious")));

    // Below the size at which the other files are counted, only the kernel stops it. A command still gets that signal.
    let tiny = Runtime::with("SANDBOX_MAX_FILE_BYTES", "1000");
    assert_eq!([tiny.upload("file", &megabytes(1)), tiny.upload("file", "fits")], [507, 200]);
    assert_eq!(tiny.execute(json!({"command": "dd if=/dev/zero of=file count=9"}))["exit_code"], -25);
}

#[test]
fn commands_run_with_no_shell_and_within_limits() {
    let mut runtime = Runtime::start();
    assert_eq!(runtime.get("/").1["status"], "ok");
    let note = "\n[| met no shell and was passed as an argument; use sh -c '...']\n";
    assert_eq!(
        runtime.execute(json!({"command": "echo 'a  b' $HOME | #x"})),
        json!({"stdout": "a  b $HOME | #x\n", "stderr": note, "exit_code": 0})
    );
    for command in ["echo 'open", "no-such-program", ""] {
        let answer = runtime.execute(json!({"command": command}));
        assert!(answer["exit_code"] == 1 && answer["stderr"] != "", "{answer}");
    }
    let flood = runtime.execute(json!({"command": "head -c 20000000 /dev/zero"}));
    assert!(text(&flood["stdout"]).len() == 8 << 20 && text(&flood["stderr"]).contains("8 MiB"));

    let children = "sleep 600 & echo $!; env -i setsid sleep 600 & echo $!; (setsid sleep 600 & echo $!); wait";
    let late = runtime.execute(json!({"command": format!("sh -c '{children}'"), "timeout_seconds": 2}));
    assert_eq!((&late["timed_out"], &late["exit_code"]), (&json!(true), &json!(124)));
    assert_eq!(text(&late["stdout"]).lines().count(), 3);
    for child in text(&late["stdout"]).lines() {
        let status = format!("/proc/{child}/status");
        eventually("the child's end", || fs::read_to_string(&status).map_or(true, |status| status.contains("zombie")));
    }
    runtime.process.signal(Signal::SIGTERM);
    runtime.process.finish().ok();
}

#[test]
fn files_stay_inside_the_root() {
    let runtime = Runtime::start();
    assert_eq!(
        [runtime.upload("/sub/100%41 sure.txt", "first"), runtime.upload("sub/100%41 sure.txt", "second")],
        [200, 200]
    );
    assert_eq!(runtime.upload("sub/100%41 sure.txt", &"x".repeat(100_001)), 413);
    assert_eq!(runtime.get("/download/sub%2F100%2541%20sure.txt"), (200, json!("second")));
    let listing = runtime.get("/list/sub").1;
    assert_eq!(
        (items(&listing).len(), &listing[0]["size"], &runtime.get("/list/").1[0]["type"]),
        (1, &json!(6), &json!("directory"))
    );
    assert_eq!(
        [runtime.get("/exists/sub").1["exists"].clone(), runtime.get("/exists/absent").1["exists"].clone()],
        [true, false]
    );
    assert_eq!([runtime.get("/download/sub").0, runtime.get("/list/absent").0], [404, 404]);

    let home = runtime.home.path();
    fs::write(home.join("outside"), "private").unwrap();
    for (link, target) in [("up", ".."), ("leak", "../outside"), ("dangling", "../planted")] {
        std::os::unix::fs::symlink(target, home.join("root").join(link)).unwrap();
    }
    for path in [
        "/download/..%2Foutside",
        "/download/../outside",
        "/download/leak",
        "/download/up/outside",
        "/list/up",
        "/exists/leak",
    ] {
        assert_eq!(runtime.get(path).0, 403, "{path}");
    }
    assert_eq!(
        ["../planted", "up/planted", "dangling", "absent/../../planted"].map(|name| runtime.upload(name, "x")),
        [403; 4]
    );
    assert!(!home.join("planted").exists());
}

#[test]
fn in_a_pod_it_reaps_orphans() {
    let cluster = SharedCluster::with_sandboxes("");
    let ran = cluster.k3d(
        "sandbox run -- sh -c 'pid=$(sleep 0.1 >/dev/null & echo $!); sleep 3; test -e /proc/$pid || echo reaped'",
    );
    assert_eq!(ran.ok().stdout, "reaped\n");
}
