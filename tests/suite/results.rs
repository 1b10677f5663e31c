//! What a harness needs of `run`: a result, a bound on the queue, and files in and out.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::*;

const RUN: &str = "sandbox run --result result.json";

/// `EXIT_CODE REASON`.
fn ending(cluster: &Cluster, ran: Ran) -> String {
    let result = result(cluster);
    assert_eq!(json!(ran.code), result["exitCode"], "{}", ran.all());
    format!("{} {}", result["exitCode"], text(&result["reason"]))
}

fn result(cluster: &Cluster) -> Value {
    serde_json::from_slice(&fs::read(cluster.path("result.json")).unwrap()).unwrap()
}

#[test]
fn the_result_tells_each_way_to_end_from_the_others() {
    let cluster = SharedCluster::empty();
    let end_of = |line: &str| ending(&cluster, cluster.k3d(&format!("{RUN} {line}")));
    assert_eq!(end_of("-- true"), "125 not-started");
    assert_eq!(end_of("--context absent -- true"), "125 not-started");
    assert_eq!(result(&cluster)["sandbox"], Value::Null);
    cluster.up_pools("p.yaml", json!({"small": {"memory": "200Mi", "disk": "100Mi", "processes": 40}}), "").ok();

    assert_eq!(end_of("-- python3 -c 'import time; held = bytes([1]) * (90 << 20); time.sleep(1)'"), "0 exited");
    let measured = result(&cluster);
    assert!((90 << 20..200 << 20).contains(&measured["peakMemoryBytes"].as_u64().unwrap()), "{measured}");
    assert!(measured["runSeconds"].as_f64() >= Some(1.0) && measured["waitSeconds"].as_f64() > Some(0.0));
    assert!(text(&measured["sandbox"]).starts_with("sb-"));
    for (line, expected) in [
        ("-- sh -c 'exit 124'", "124 exited"),
        ("--wait 2m --timeout 1s -- sleep 60", "124 timeout"),
        ("-- sh -c 'kill -9 $$'", "137 exited"),
        ("-- python3 -c 'bytes([1]) * (400 << 20)'", "137 out-of-memory"),
        ("-- sh -c 'python3 -c \"bytes([1]) * (400 << 20)\"; true'", "0 exited"),
        ("-- fallocate -l 1G big", "153 disk-full"),
        ("-- sh -c 'n=0; while head -c 20M /dev/zero >$((n += 1)); do :; done; exit 9'", "9 disk-full"),
        ("-- absent", "127 not-started"),
    ] {
        assert_eq!(end_of(line), expected, "{line}");
    }
    // Python meets the limit as a plain error.
    assert!(end_of("-- python3 -c 'open(\"f\", \"wb\").write(bytes(150 << 20))'").ends_with(" disk-full"));

    let started = || {
        let mut running = Background::start(&mut cluster.command(&format!("{RUN} -- sh -c 'hostname; sleep 600'")));
        (running.first_line(), running)
    };
    let (_, mut running) = started();
    running.signal(Signal::SIGTERM);
    assert_eq!(ending(&cluster, running.finish()), "143 interrupted");
    let (pod, running) = started();
    cluster.kubectl(&format!("delete pod {pod} -n agent-sandbox --wait=false"));
    assert_eq!(ending(&cluster, running.finish()), "125 sandbox-lost");

    let kept = cluster.keep();
    let exec = |line: &str| ending(&cluster, cluster.k3d(&format!("sandbox exec --result result.json {line}")));
    assert_eq!(exec(&format!("{kept} -- sh -c 'exit 3'")), "3 exited");
    assert_eq!(result(&cluster)["sandbox"], kept);
    assert_eq!(exec(&format!("{kept} -w absent -- true")), "125 not-started");
    assert_eq!(exec("absent -- true"), "125 not-started");
    let count = "(for n in $(seq 100); do sleep 9 & echo; done) 2>/dev/null; true";
    assert!((25..40).contains(&cluster.shell_in("small", &format!("set +e; {count}")).len()));
    cluster.k3d("sandbox status").ok().says(&["processes 40"]);
}

#[test]
fn files_go_in_first_and_come_out_whatever_the_exit_code_and_wait_bounds_the_queue() {
    let cluster = SharedCluster::with_controller();
    let cores: f64 = text(&cluster.node()["status"]["allocatable"]["cpu"]).parse().unwrap();
    cluster.up_pools("p.yaml", json!({"only": {"cpu": cores, "cpuRequest": cores * 0.6}}), "").ok();
    cluster.write("project/a b", "1\n");
    cluster.write("-n", "2\n");
    let read = |name: &str| fs::read_to_string(cluster.path(name)).unwrap();
    let copies = "-w /tmp/work --upload project --upload ./-n --download sum --download /tmp/work/project:back/";
    let failing = format!("sandbox run {copies} -- sh -c 'cat project/* ./-n >sum; pwd; exit 7'");
    assert_eq!(cluster.k3d(&failing).exits(7).stdout, "/tmp/work\n");
    assert_eq!([read("sum"), read("back/project/a b")], ["1\n2\n", "1\n"]);
    let endless = "sh -c 'while :; do echo x >>log; sleep .01; done'";
    cluster
        .k3d(&format!("sandbox run --wait 2m --timeout 5s --download log:cut --download log:again -- {endless}"))
        .exits(124);
    assert!(read("cut").starts_with("x\n"));
    assert!(read("cut") == read("again"), "the command still wrote while its files were copied");
    cluster.k3d(&format!("{RUN} --download absent --download f -- touch f")).exits(125).says(&["succeeded", "absent"]);
    cluster.k3d(&format!("sandbox rm {}", text(&result(&cluster)["sandbox"]))).ok();
    assert!(cluster.path("f").exists());
    cluster.k3d("sandbox run --download absent -- false").exits(1).says(&["warning", "absent"]);
    for line in ["--upload absent", "--result absent/result.json"] {
        let writes = cluster
            .writes_during(|| drop(cluster.k3d(&format!("sandbox run {line} -- true")).exits(125).says(&["absent"])));
        assert_eq!(writes, [""; 0]);
    }
    cluster.k3d("sandbox run --keep -w /etc/closed").exits(125).says(&["cannot make /etc/closed"]);
    eventually("no claim", || cluster.list("sandboxclaim -A").is_empty());

    // The node has room for one sandbox, and this one holds it.
    let kept = cluster.k3d("sandbox run --keep --upload project").ok().stdout.trim().to_owned();
    assert_eq!(cluster.k3d(&format!("sandbox exec {kept} -w project -- ls")).ok().stdout, "a b\n");
    let gave_up = cluster.k3d(&format!("{RUN} --wait 3s --timeout 10m -- true")).says(&["after 3s"]);
    assert_eq!(ending(&cluster, gave_up), "125 not-started");
    let queued = Background::start(&mut cluster.command(&format!("{RUN} --wait 3m --timeout 8s -- true")));
    std::thread::sleep(std::time::Duration::from_secs(10));
    cluster.k3d(&format!("sandbox rm {kept}")).ok();
    assert_eq!(ending(&cluster, queued.finish()), "0 exited");
    assert!(result(&cluster)["waitSeconds"].as_f64() > Some(8.0));
}
