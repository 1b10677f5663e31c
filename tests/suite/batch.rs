//! `sandbox batch`, and the limits on time that it shares with `run`.

use std::{fs, process::Stdio};

use nix::sys::signal::Signal;

use crate::support::{internet::*, *};

fn lines(jobs: &[Value]) -> String {
    jobs.iter().map(|job| format!("{job}\n")).collect()
}

/// The results, in the order of the jobs, which have no ids.
fn batch(cluster: &Cluster, flags: &str, jobs: &[Value]) -> Vec<Value> {
    cluster.write("jobs", lines(jobs));
    let mut results = cluster.k3d(&format!("sandbox batch {flags} jobs")).json_lines();
    results.sort_by_key(|result| text(&result["id"]).parse::<u32>().unwrap());
    results
}

fn python(code: &str) -> Value {
    json!({"command": ["python3", "-c", code]})
}

fn open_batch(cluster: &Cluster, flags: &str) -> Background {
    Background::start(cluster.command(&format!("sandbox batch {flags} -")).stdin(Stdio::piped()))
}

/// The cgroups, the mounts, the folders and the processes of jobs.
fn traces(cluster: &Cluster) -> String {
    let find = "find /sys/fs/cgroup /var/lib/kubelet/pods -name 'job-*' -o -name 'k3d-gpu-jobs-*'
        grep -l 'k3d-gpu-jo[b]' /proc/*/mountinfo; grep -l 'serv[e].*RunJobs' -a /proc/*/cmdline";
    run(cluster.inside("sh -c").arg(find)).stdout
}

fn assert_each_gets_its_verdict(cluster: &Cluster, pool: &str) {
    cluster.write("input/file", "uploaded");
    let io = json!({
        "command": "cat - a/b.txt input/file; echo $K; pwd; echo problem >&2; echo made >out", "stdin": "in ", "env": {"K": "v 'x'"},
        "files": {"a/b.txt": "text "}, "upload": ["input"], "download": [format!("out:{pool}.out")], "workdir": "/tmp/w",
    });
    let cases = [
        (io, "exited", 0),
        (json!({"command": "exit 124"}), "exited", 124),
        (json!({"command": "echo begun; sleep 100", "timeout": 1}), "timeout", 124),
        (json!({"command": "while :; do :; done", "cpuTime": 0.5}), "timeout", 124),
        (json!({"command": "sleep 2", "cpuTime": 0.5}), "exited", 0),
        (python("b'x' * 2**30"), "out-of-memory", 137),
        (json!({"command": "head -c 30M /dev/zero >big"}), "disk-full", 153),
        (python("import os, time; os.fork() or time.sleep(99); os.kill(-1, 9); print('alive')"), "exited", -1),
        (python("print('a' * 2**22 + 'end')"), "exited", 0),
        (json!({"command": ["absent"]}), "not-started", 127),
        (json!({"command": 5}), "not-started", 125),
    ];
    let results = batch(cluster, &format!("--pool {pool} -j 2"), &cases.clone().map(|(job, ..)| job));
    assert_eq!(results.len(), cases.len());
    for ((job, reason, code), result) in cases.iter().zip(&results) {
        assert!(
            result["reason"] == *reason && (*code < 0 || result["exitCode"] == *code),
            "{job}: {:.600}",
            result.to_string()
        );
    }
    assert_eq!([&results[0]["stdout"], &results[0]["stderr"]], ["in text uploadedv 'x'\n/tmp/w\n", "problem\n"]);
    assert_eq!(fs::read_to_string(cluster.path(&format!("{pool}.out"))).unwrap(), "made\n");
    assert_eq!(results[2]["stdout"], "begun\n");
    assert!(results[3]["cpuSeconds"].as_f64().unwrap() >= 0.5 && results[4]["cpuSeconds"].as_f64().unwrap() < 0.5);
    let flood = text(&results[8]["stdout"]);
    assert!(results[8]["truncated"] == true && flood.ends_with("aend\n") && flood.len() < (1 << 20) + 200);
    assert!(text(&results[10]["error"]).contains("line 11"));
}

#[test]
fn each_job_gets_its_verdict_on_a_local_node_and_on_any_other() {
    let cluster = SharedCluster::with_controller();
    let pool = json!({"memory": "128Mi", "disk": "20Mi", "processes": 32});
    cluster.up_pools("local.yaml", json!({"local": pool}), "").ok();
    assert_each_gets_its_verdict(&cluster, "local");
    let results = batch(
        &cluster,
        "--pool local -j 1",
        &[
            json!({"command": "for n in $(seq 9); do head -c 5M /dev/zero >/workspace/$n; done"}),
            python("import os, time\nfor n in range(99): os.fork() or time.sleep(99)"),
            json!({"command": "kill -9 -1; kill -9 1; kill -STOP 1; grep -e CapEff -e Seccomp: /proc/self/status; id -u"}),
        ],
    );
    assert_eq!(results[0]["reason"], "disk-full");
    assert!(text(&results[1]["stderr"]).contains("BlockingIOError"), "{}", results[1]);
    assert_eq!(results[2]["stdout"], "CapEff:\t0000000000000000\nSeccomp:\t2\n1000\n");
    assert!(results.iter().all(|result| result["sandbox"] == results[0]["sandbox"]));
    let nameless = "import tempfile, time
for file in (held := [tempfile.TemporaryFile(buffering=0) for n in range(9)]): file.write(bytes(5 << 20))
time.sleep(60)";
    assert_eq!(batch(&cluster, "--pool local", &[python(nameless)])[0]["reason"], "disk-full");

    for (line, reason) in [("--cpu-time 300ms -- sh -c 'while :; do :; done'", "timeout"), ("-- kill -9 -1", "exited")]
    {
        cluster.k3d(&format!("sandbox run --pool local --result r.json {line}"));
        assert_eq!(yaml_file(&cluster.path("r.json"))["reason"], reason, "{line}");
    }

    cluster.disguise();
    cluster.kubectl("annotate node --all k3d-gpu.io/keeps-files-");
    cluster.up_pools("other.yaml", json!({"other": pool}), "").ok();
    assert_each_gets_its_verdict(&cluster, "other");
    let results = batch(&cluster, "--pool other -j 1", &[python("1"), python("2")]);
    assert_ne!(results[0]["sandbox"], results[1]["sandbox"]);
}

#[test]
fn a_job_has_its_pools_network_and_finds_no_trace_of_another() {
    const LEAVE: &str = "import ctypes, os, socket, subprocess
for folder in '/ /app /tmp /workspace /dev/shm /dev/mqueue'.split(): open(folder + '/trace', 'w')
ctypes.CDLL(None).shmget(7, 100, 0o1600)
server = socket.create_server(('', 8000)); socket.create_connection(('127.0.0.1', 8000)); server.accept()[0].close()
subprocess.Popen(['sleep', '100'], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)";
    const LOOK: &str =
        "ls -A / /app /tmp /workspace /dev/shm /dev/mqueue; cat /proc/sysvipc/shm /proc/net/tcp /proc/net/snmp
        ps -o pid,comm; true 2>/dev/null >>/etc/hosts && echo writable";
    on_own_machine(|cluster| {
        let _site = Site::start(cluster, PUBLIC, 80);
        cluster.k3d("up --driver local").ok();
        cluster.up_pools("p.yaml", json!({"p": {"allow": ["files.example.com"]}}), "").ok();
        let shell = |line: &str| json!({"command": line});
        let own_server = "curl -m 3 --noproxy '*' $(ip route | awk '/default/ {print $3}'):8888";
        let results = batch(
            cluster,
            "-j 1",
            &[
                shell(LOOK),
                python(LEAVE),
                shell(LOOK),
                shell("curl -sf files.example.com/hello && curl -sf --noproxy '*' files.example.com/hello"),
                shell("curl -sf other.example.com/hello"),
                shell(&format!("curl -m 3 --noproxy '*' {PUBLIC}")),
                shell("curl -m 3 -k --noproxy '*' https://$KUBERNETES_SERVICE_HOST"),
                shell(own_server),
            ],
        );
        assert_eq!(results[1]["exitCode"], 0, "{}", results[1]);
        assert_eq!(text(&results[2]["stdout"]), text(&results[0]["stdout"]));
        assert!(!text(&results[0]["stdout"]).contains("writable"));
        assert_eq!(results[3]["stdout"], "hello\nhello\n");
        for result in &results[4..] {
            assert!(matches!(result["exitCode"].as_u64(), Some(7 | 22 | 28)), "{result}");
        }
        let traffic = cluster.k3d("sandbox traffic -o json").ok().json();
        for (host, allowed) in [("files.example.com", true), ("other.example.com", false)] {
            assert!(
                items(&traffic["traffic"]).iter().any(|it| it["host"] == host && it["allowed"] == allowed),
                "{traffic}"
            );
        }
    });
}

#[test]
fn a_batch_answers_as_lines_come_and_resumes_after_a_signal_or_a_kill() {
    let cluster = SharedCluster::with_sandboxes("");
    let mut talking = open_batch(&cluster, "");
    for id in ["a", "b"] {
        talking.send(&json!({"id": id, "command": "true"}));
        assert!(talking.first_line().starts_with(&format!(r#"{{"id":"{id}","exitCode":0,"#)));
    }
    talking.finish().ok().says(&["2 jobs: 2 exited"]);
    assert!(cluster.list("sandboxclaim -n agent-sandbox").is_empty());

    let jobs = |wait: u32| lines(&[json!({"command": "exit 3"}), json!({"command": format!("sleep {wait}")})]);
    let results = || fs::read_to_string(cluster.path("results")).unwrap_or_default();
    let is_sleeping = || run(&mut cluster.inside("sh -c \"grep -a 'slee[p].1234' /proc/*/cmdline\"")).code == Some(0);
    cluster.write("jobs", jobs(1234));
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut running = Background::start(&mut cluster.command("sandbox batch -j 1 --results results jobs"));
        eventually("the second job", is_sleeping);
        assert_ne!(traces(&cluster), "");
        cluster.k3d("sandbox batch --results results jobs").exits(1).says(&["another batch"]);
        running.signal(signal);
        assert_eq!(running.finish().code, (signal == Signal::SIGINT).then_some(130));
        for claim in cluster.list("sandboxclaim -n agent-sandbox") {
            assert!(claim["spec"]["lifecycle"]["shutdownTime"].is_string());
            let expired = json!({"spec": {"lifecycle": {"shutdownTime": "2020-01-01T00:00:00Z"}}});
            cluster.patch(&format!("sandboxclaim {} -n agent-sandbox", fixtures::name(&claim)), expired);
        }
        eventually("no trace", || traces(&cluster).is_empty() && !is_sleeping());
    }
    // As a kill during a write leaves it.
    cluster.write("results", results() + r#"{"id":"2","exi"#);
    cluster.write("jobs", jobs(0));
    cluster.k3d("sandbox batch --results results jobs").ok().says(&["1 exited, 1 had a verdict already"]);
    assert_eq!(results().matches(r#""reason":"exited""#).count(), 2);
    cluster.k3d("sandbox batch --results jobs jobs").exits(1).says(&["other lines than results"]);
    assert_eq!(fs::read_to_string(cluster.path("jobs")).unwrap(), jobs(0));
}

#[test]
fn a_service_that_dies_costs_no_job_its_verdict() {
    let cluster = Cluster::with_sandboxes("");
    let mut talking = open_batch(&cluster, "-j 2");
    for service in ["containerd", "kubelet", "kube-apiserver"] {
        (0..4).for_each(|_| talking.send(&json!({"command": "sleep 1"})));
        let mut results = vec![talking.first_line()];
        run(&mut cluster.inside(&format!("sh -c 'kill -9 $(busybox pidof {service})'"))).ok();
        results.extend((0..3).map(|_| talking.first_line()));
        assert!(results.iter().all(|result| result.contains(r#""exitCode":0,"#)), "{service}: {results:#?}");
    }
    talking.finish().ok();
    eventually("no trace", || traces(&cluster).is_empty());
}

#[test]
fn a_pool_grows_while_claims_wait_and_shrinks_back() {
    let cluster = SharedCluster::with_sandboxes("");
    let pool = || cluster.get("swp python-ecores -n agent-sandbox");
    let node = cluster.node();
    // A pool stays grown for only seconds, so the cordon keeps claims waiting until the test has seen it.
    cluster.kubectl(&format!("cordon {}", fixtures::name(&node)));
    let runs = Vec::from_iter((0..5).map(|_| Background::start(&mut cluster.command("sandbox run -- true"))));
    // The first run takes the sandbox that is warm.
    eventually("a sandbox for each claim that waits", || pool()["status"]["replicas"] == 4);
    assert_eq!(pool()["spec"]["replicas"], 1);

    cluster.kubectl(&format!("uncordon {}", fixtures::name(&node)));
    runs.into_iter().for_each(|run| drop(run.finish().ok()));
    cluster.k3d("sandbox status").ok();
    eventually("one again", || cluster.list("sandbox -n agent-sandbox").len() == 1);
}
