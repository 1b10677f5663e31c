//! `sandbox run`, `exec`, `cp`, `ls` and `rm`.

use std::{
    fs::{self, File},
    process::Stdio,
};

use nix::sys::signal::Signal;

use crate::support::{fixtures::*, *};

fn claims(cluster: &Cluster) -> Vec<Value> {
    cluster.list("sandboxclaim -n agent-sandbox")
}

/// Starts a command that prints its sandbox's name and then sleeps.
fn sleeper(cluster: &Cluster, command: &str) -> (Background, String) {
    let mut running =
        Background::start(&mut cluster.command(&format!("sandbox {command} -- sh -c 'hostname; sleep 600; true'")));
    let pod = running.first_line();
    (running, pod)
}

#[test]
fn run_behaves_as_docker_run_does() {
    let cluster = SharedCluster::with_sandboxes("--replicas 3");
    let words = ["two words", "it's \"quoted\"", "-n", "$HOME; `id`", "", "ünï&co=%41"];
    assert_eq!(run(cluster.command("sandbox run -- printf '%s\\n'").args(words)).ok().stdout, words.join("\n") + "\n");
    let ran = run_with(&mut cluster.command("sandbox run -- sh -c 'cat; echo complaint >&2; exit 7'"), b"no line end")
        .exits(7);
    assert!(ran.stdout == "no line end" && ran.stderr.ends_with("complaint\n"), "{ran:?}");
    cluster.k3d("sandbox run -- no-such-program").exits(127);
    cluster.k3d("sandbox run --gpu -- true").exits(125).says(&["sandbox up --gpu"]);
    assert_eq!(
        cluster.k3d("sandbox run -t -- sh -c 'test -t 0 && test -t 1 && echo terminal'").ok().stdout.trim(),
        "terminal"
    );

    let requests = cluster.requests_during(|| {
        let mut command = cluster.command(
            r#"sandbox run -e "ODD=it's a
line" -e PASSED -- sh -c 'echo "$ODD $PASSED"; ls -A /dev/shm'"#,
        );
        assert_eq!(run(command.env("PASSED", "s3cret")).ok().stdout, "it's a\nline s3cret\n");
    });
    assert!(!json!(requests).to_string().contains("s3cret"));

    cluster.k3d("sandbox run --timeout 15s -- sleep 600").exits(124);
    let (mut interrupted, _) = sleeper(&cluster, "run");
    interrupted.signal(Signal::SIGINT);
    interrupted.finish().exits(130).says(&["released"]);
    let mut endless = Background::start(&mut cluster.command("sandbox run -- yes"));
    assert_eq!(endless.first_line(), "y");
    drop(endless.child().stdout.take());
    endless.finish().exits(141);

    let (doomed, pod) = sleeper(&cluster, "run");
    cluster.kubectl(&format!("delete pod {pod} -n agent-sandbox"));
    doomed.finish().exits(125).says(&["died"]);
    assert!(claims(&cluster).is_empty());
}

#[test]
fn runs_at_once_never_share_a_sandbox_and_a_killed_one_leaks_nothing() {
    let cluster = SharedCluster::empty();
    cluster.k3d("sandbox run -- true").exits(125).says(&["k3d-gpu sandbox up"]);
    cluster.k3d("sandbox up --replicas 0 --cpu 400m").ok();
    let (mut killed, _) = sleeper(&cluster, "run");
    let expiry = || claims(&cluster)[0]["spec"]["lifecycle"]["shutdownTime"].clone();
    let first = expiry();
    eventually("a renewal", || text(&expiry()) > text(&first));
    killed.signal(Signal::SIGKILL);

    // More than the node has room for, so some must wait for others to end.
    cluster.k3d("sandbox up --replicas 2 --cpu 400m").ok();
    let runs =
        [0; 10].map(|_| Background::start(&mut cluster.command("sandbox run -- sh -c 'mkdir /tmp/used && hostname'")));
    assert_eq!(std::collections::BTreeSet::from(runs.map(|run| run.finish().ok().stdout)).len(), 10);
    eventually("the killed run's claim to expire", || claims(&cluster).is_empty());
}

#[test]
fn a_kept_sandbox_takes_commands_and_files_until_it_is_removed() {
    let cluster = SharedCluster::with_sandboxes("");
    let kept = cluster.k3d("sandbox run --keep").ok().stdout.trim().to_owned();
    assert!(claims(&cluster)[0]["spec"]["lifecycle"].is_null());
    cluster.k3d("sandbox ls").ok().says(&[&kept, "Ready"]);
    let exec = |line: &str| cluster.k3d(&format!("sandbox exec {kept} -- {line}"));
    let copy = |from: &str, to: &str| {
        run(cluster.command("sandbox cp --").args([from, to].map(|path| path.replace("BOX", &kept))))
    };

    let (mut interrupted, _) = sleeper(&cluster, &format!("exec {kept}"));
    interrupted.signal(Signal::SIGTERM);
    interrupted.finish().exits(143);
    assert!(!exec("ps").ok().stdout.contains("sleep 600"));

    let names = ["two words", "it's \"quoted\"", "-rf", "sub/deep/ünï", &"long".repeat(50)];
    for name in names {
        cluster.write(&format!("-project/{name}"), name);
    }
    script(&cluster.path("-project/run.sh"), "echo ran");
    copy("-project", "BOX:/app").ok();
    assert_eq!(exec("/app/-project/run.sh").ok().stdout, "ran\n");
    exec("sh -c 'ln -s /etc/passwd ./-project/out; ln -s sub/deep ./-project/in'").ok();
    copy("BOX:-project", "back").ok().says(&["left out", "/etc/passwd"]);
    for name in names {
        assert_eq!(fs::read_to_string(cluster.path("back").join(name)).unwrap(), name);
    }
    assert!(cluster.path("back/in").is_dir() && cluster.path("back/out").symlink_metadata().is_err());
    copy("-project/-rf", "BOX:renamed 'x'").ok();
    copy("BOX:/app/renamed 'x'", ".").ok();
    assert_eq!(fs::read_to_string(cluster.path("renamed 'x'")).unwrap(), "-rf");
    copy("BOX:absent", "back/-rf").exits(1).says(&["no such file"]);
    copy("-project", "BOX:/etc").exits(1).says(&["Permission denied"]);
    copy("-project", "back").exits(2);
    assert_eq!(fs::read_to_string(cluster.path("back/-rf")).unwrap(), "-rf");

    let mut data = vec![0; 100 << 20];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let (sent, echoed) = (cluster.write("sent", &data), cluster.path("echoed"));
    // Most of it is the program's own file.
    let (_, with_no_data) =
        with_peak_memory(&cluster.command(&format!("sandbox exec {kept} -- true")), Stdio::null(), Stdio::null());
    for (line, stdin, stdout) in [
        (
            format!("sandbox exec {kept} -- cat"),
            File::open(&sent).unwrap().into(),
            File::create(&echoed).unwrap().into(),
        ),
        (format!("sandbox cp sent {kept}:big"), Stdio::null(), Stdio::null()),
        (format!("sandbox cp {kept}:big copied"), Stdio::null(), Stdio::null()),
    ] {
        let (ran, megabytes) = with_peak_memory(&cluster.command(&line), stdin, stdout);
        ran.ok();
        assert!(megabytes - with_no_data < 20.0, "{line}: {megabytes} MB, and {with_no_data} MB with no data");
    }
    assert!(fs::read(echoed).unwrap() == data && fs::read(cluster.path("copied")).unwrap() == data);

    cluster.apply(&[claim("agent-sandbox", "theirs", "their-pool")]);
    refused(&cluster, &format!("sandbox rm {kept} theirs")).lists("problems", &["unmarked SandboxClaim theirs"]);
    cluster.k3d(&format!("sandbox rm {kept}")).ok();
    exec("true").exits(125).says(&["sandbox ls"]);
}

#[test]
fn a_sandbox_opens_no_connection_though_another_pod_can() {
    let cluster = SharedCluster::with_sandboxes("--replicas 2");
    cluster.k3d("sandbox status").ok().says(&["enforced: python-ecores-"]);
    let listen =
        "import socket, time; s = socket.create_server(('', 7000)); print('listening', flush=True); time.sleep(600)";
    let mut on_node = Background::start(cluster.in_its_network("/usr/bin/python3 -c").arg(listen));
    assert_eq!(on_node.first_line(), "listening");
    let in_pod = json!({"spec": {"containers": [{"name": "main", "image": cluster.builtin().runtime}]}});
    cluster.apply(&[merged(pod("default", "plain"), in_pod)]);
    cluster.kubectl("label pod plain k3d-gpu.io/sandbox-client=true");
    let address = |pod: Value| format!("{}:8888", text(&pod["status"]["podIP"]));
    let plain = address(cluster.await_ready("pod plain"));
    let kept = cluster.k3d("sandbox run --keep").ok().stdout;
    let warm =
        cluster.list("pod -n agent-sandbox -l agents.x-k8s.io/warm-pool-sandbox --sort-by .metadata.creationTimestamp");
    let neighbour = warm.into_iter().find(is_ready).unwrap();
    eventually("the hand-over", || cluster.k3d(&format!("sandbox exec {} -- hostname", kept.trim())).code == Some(0));

    for target in [address(neighbour), plain, "10.42.0.1:7000".into()] {
        let connect = format!("python3 -c 'import socket; socket.create_connection(\"{target}\".split(\":\"), 5)'");
        eventually(&target, || run(&mut cluster.tool("kubectl", &format!("exec plain -- {connect}"))).code == Some(0));
        cluster.k3d(&format!("sandbox exec {} -- {connect}", kept.trim())).exits(1).says(&["ConnectionRefusedError"]);
    }
    run(&mut cluster.inside("nft delete table inet k3d-gpu")).ok();
    eventually("a report of the open network", || cluster.k3d("sandbox status").stdout.contains("not enforced"));
}
