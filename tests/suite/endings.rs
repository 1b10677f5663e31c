//! A command gets all its input, ends with all its processes, and waits for a run that is stopped.

use std::{
    fs::{self, File},
    process::Stdio,
};

use nix::sys::signal::Signal;

use crate::{copies::each_of, support::*};

/// Runs the command in its arguments between non-blocking pipes, of which it fills one slowly and empties the other late.
const NON_BLOCKING: &str = r#"import os, subprocess, sys, time
(stdin, feed), (drain, stdout) = os.pipe(), os.pipe()
os.set_blocking(stdin, False); os.set_blocking(stdout, False)
child = subprocess.Popen(sys.argv[1:], stdin=stdin, stdout=stdout, stderr=stdout)
os.close(stdout)
drain = open(drain, "rb")
drain.readline()
for row in range(10):
    os.write(feed, b"row\n"); time.sleep(0.05)
os.close(feed); time.sleep(1)
printed = drain.read()
print(printed.count(b"\0"), printed.replace(b"\0", b"").decode().strip(), child.wait())"#;

#[test]
fn a_command_gets_all_its_input_and_ends_with_all_its_processes() {
    each_of(
        &SharedCluster::with_sandboxes(""),
        &[
            streams_may_be_non_blocking,
            a_read_error_is_no_end_of_input,
            no_descendant_outlives_a_command_that_is_ended,
            another_users_pool_must_be_named,
        ],
    );
}

fn streams_may_be_non_blocking(cluster: &Cluster) {
    cluster.write("pipes.py", NON_BLOCKING);
    let through_pipes = |script: &str| {
        let line = format!("python3 pipes.py k3d-gpu sandbox run -- sh -c 'echo started; {script}'");
        cluster.paste(&cluster.command(""), &line).ok().stdout
    };
    assert_eq!(through_pipes("wc -l"), "0 10 0\n");
    assert_eq!(through_pipes("head -c 500000 /dev/zero; head -c 500000 /dev/zero >&2"), "1000000  0\n");
}

fn a_read_error_is_no_end_of_input(cluster: &Cluster) {
    let kept = cluster.keep();
    let exec = || cluster.command(&format!("sandbox exec {kept} -- sh -c 'cat; touch took-it-for-the-end'"));
    run(exec().stdin(File::open("/").unwrap())).exits(125).says(&["cannot read stdin: Is a directory"]);
    assert_eq!(cluster.k3d(&format!("sandbox exec {kept} -- ls")).ok().stdout, "");
    // As nohup leaves it.
    run(exec().stdin(File::options().write(true).open("/dev/null").unwrap())).ok();
}

fn no_descendant_outlives_a_command_that_is_ended(cluster: &Cluster) {
    let kept = cluster.keep();
    cluster.k3d(&format!("sandbox exec --detach {kept} -- env -i sleep 700")).ok();
    let family = "sh -c 'env -i sleep 601 & (env -i setsid sleep 602 &); echo started; exec env -i sleep 603'";
    let sleepers = || cluster.k3d(&format!("sandbox exec {kept} -- sh -c 'ps -o args | grep ^sleep'")).stdout;
    cluster.k3d(&format!("sandbox exec {kept} --timeout 5s -- {family}")).exits(124).says(&["started"]);
    assert_eq!(sleepers(), "sleep 700\n");
    let mut running = Background::start(&mut cluster.command(&format!("sandbox exec {kept} -- {family}")));
    running.first_line();
    running.signal(Signal::SIGINT);
    running.finish().exits(130);
    assert_eq!(sleepers(), "sleep 700\n");
}

fn another_users_pool_must_be_named(cluster: &Cluster) {
    let mark = |pool: &str, marks: &str| {
        cluster.kubectl(&format!("annotate --overwrite sandboxwarmpool {pool} -n agent-sandbox {marks}"))
    };
    let theirs = "k3d-gpu.io/applied-by=alice k3d-gpu.io/network={}";
    mark("python-ecores", theirs);
    cluster.k3d("sandbox run -- true").exits(125).says(&["alice", "--pool python-ecores"]);
    cluster.k3d("sandbox run --pool python-ecores -- true").ok();
    mark("python-ecores", "k3d-gpu.io/applied-by=root");
    cluster.k3d("sandbox run -- true").ok();

    cluster.up_pools("p.yaml", json!({"agent": {"replicas": 0}}), "").ok();
    cluster.kubectl("delete sandboxwarmpool python-ecores -n agent-sandbox");
    mark("agent", theirs);
    cluster.k3d("sandbox run -- true").exits(125).says(&["alice", "--pool agent"]);
}

#[test]
fn a_job_that_ends_while_its_run_is_stopped_is_not_lost() {
    let cluster = SharedCluster::with_sandboxes("--replicas 2");
    let stopped = [Signal::SIGTSTP, Signal::SIGSTOP].map(|signal| {
        let line = format!(
            "sandbox run --timeout 40s --download out:{signal} -- sh -c 'echo started; sleep 3; echo 42 | tee out'"
        );
        let mut command = cluster.command(&line);
        // The kernel lets no Ctrl-Z stop a process group that no shell could continue.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut running = Background::start(command.stdin(Stdio::null()));
        running.first_line();
        running.signal(signal);
        (signal, running)
    });
    std::thread::sleep(std::time::Duration::from_secs(60));
    let minutes_left = |claim: &Value| {
        let expiry: jiff::Timestamp = text(&claim["spec"]["lifecycle"]["shutdownTime"]).parse().unwrap();
        expiry.duration_since(jiff::Timestamp::now()).as_mins()
    };
    let longest = cluster.list("sandboxclaim -A").iter().map(minutes_left).max();
    for (signal, mut running) in stopped {
        running.signal(Signal::SIGCONT);
        assert_eq!(running.finish().ok().stdout, "42\n");
        assert_eq!(fs::read_to_string(cluster.path(signal.as_str())).unwrap(), "42\n");
    }
    assert!(longest > Some(50), "{longest:?}");
    assert!(cluster.list("sandboxclaim -A").is_empty());
}
