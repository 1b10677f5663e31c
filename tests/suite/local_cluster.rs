//! The local driver.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use k3d_gpu::testing::{Builtin, write_archive};
use nix::sys::signal::Signal;

use crate::support::{fixtures::*, *};

/// Other tests' clusters come and go meanwhile, so only this one's cgroups and processes are looked for.
fn host(cluster: &Cluster) -> String {
    let line = format!(
        "ip -o link; ip -o address | cut -d '\\' -f 1; ip route; cat /proc/self/mountinfo; nft list ruleset; hostname
         cd /proc/sys; grep . vm/overcommit_memory vm/panic_on_oom kernel/panic* kernel/keys/root_* net/ipv4/ip_forward net/netfilter/nf_conntrack_max
         find /sys/fs/cgroup -name '*{0}*' -o -name kubepods -prune -path '/sys/fs/cgroup/kubepods'; for f in $(grep -l {0} /proc/[0-9]*/cgroup); do grep -L zombie ${{f%/*}}/status; done
         ls -d /var/lib/kubelet /var/lib/containerd /var/log/pods /run/containerd /run/k3d-gpu /etc/cni /usr/libexec/kubernetes",
        cluster.name
    );
    run(isolated("sh", cluster.home.path(), "-c").arg(line)).stdout
}

#[track_caller]
fn assert_gone(cluster: &Cluster, host_before: &str) {
    assert_eq!(host(cluster), host_before);
    assert!(!cluster.path("state/clusters").exists());
}

#[test]
fn a_cluster_outlives_its_services_and_a_kill_and_down_leaves_nothing() {
    let cluster = Cluster::planned();
    let before = host(&cluster);
    cluster.k3d("up --driver local --offline").ok().says(&["local driver", "is up"]);
    cluster.k3d("sandbox up").ok();
    assert_ne!(host(&cluster), before);
    assert_eq!(cluster.folder().join("").metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(yaml_file(&cluster.folder().join("cluster.json"))["format"], 1);
    assert!(
        text(&yaml(&cluster.k3d("kubeconfig").ok().stdout)[0]["clusters"][0]["cluster"]["server"])
            .starts_with("https://127.0.0.1:")
    );

    let init = cluster.folder().init().unwrap();
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("up").ok().says(&["already up"]))), [""; 0]);
    assert_eq!(cluster.folder().init().unwrap(), init);

    let kept = cluster.k3d("sandbox run --keep").ok().stdout;
    let echo = format!("sandbox exec {} -- echo alive", kept.trim());
    for service in ["kube-apiserver", "containerd", "kubelet"] {
        // The search sees only the cluster's own PID namespace.
        run(&mut cluster.inside(&format!("sh -c 'kill -9 $(busybox pidof {service})'"))).ok();
        eventually(service, || {
            cluster.k3d("logs init").stdout.contains(&format!("{service} ended")) && cluster.k3d(&echo).code == Some(0)
        });
    }

    init.signal(Signal::SIGKILL);
    eventually("the cluster's end", || cluster.folder().init().is_none());
    cluster.k3d("sandbox status --timeout 1s").exits(1).says(&["is stopped"]);
    cluster.k3d("up").ok().says(&["is up again"]);
    eventually("the kept sandbox", || cluster.k3d(&echo).stdout == "alive\n");

    cluster.k3d("down").ok().says(&["kept sandboxes", kept.trim()]);
    assert_gone(&cluster, &before);
    cluster.k3d("down").ok().says(&["nothing to do"]);
}

#[test]
fn stop_keeps_a_cluster_and_every_command_says_that_it_is_stopped() {
    let cluster = Cluster::planned();
    let before = host(&cluster);
    let listed = || cluster.k3d("list -o json").ok().json()["clusters"].take();
    assert_eq!(listed(), json!([]));
    cluster.k3d("stop").exits(1).says(&["there is no cluster"]);
    cluster.k3d("up --driver local --offline").ok();
    cluster.k3d("sandbox up --cpu 200m").ok();
    let kept = cluster.k3d("sandbox run --keep").ok().stdout;
    let kept = kept.trim();
    assert_eq!((&listed()[0]["driver"], &listed()[0]["state"]), (&json!("local"), &json!("running")));
    let kubelet = cluster.kubectl(&format!("get --raw /api/v1/nodes/{}/proxy/configz", name(&cluster.node())));
    assert_eq!(yaml(&kubelet)[0]["kubeletconfig"]["singleProcessOOMKill"], true);

    cluster.k3d("stop").ok().says(&["is stopped", kept]);
    assert_eq!(host(&cluster), before);
    cluster.k3d("stop").ok().says(&["already stopped"]);
    let on_disk: u64 =
        run(&mut cluster.tool("du", "-s -B1 state/clusters")).stdout.split('\t').next().unwrap().parse().unwrap();
    assert_eq!(listed()[0]["state"], "stopped");
    assert!(on_disk.abs_diff(listed()[0]["diskBytes"].as_u64().unwrap()) <= 8192 && on_disk > 50 << 20, "{on_disk}");
    cluster.write("exported.yaml", cluster.k3d("kubeconfig").ok().stdout);
    cluster.write("images.tar", "never read");
    for (line, code) in [
        ("sandbox up", 1),
        ("sandbox down", 1),
        ("sandbox status --kubeconfig exported.yaml", 1),
        ("sandbox run -- true", 125),
        ("image import images.tar", 1),
        ("test", 1),
    ] {
        let ran = cluster.k3d(line).exits(code).says(&[&format!("cluster {} is stopped", cluster.name)]);
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    }

    let report = cluster.k3d("doctor -o json").exits(1).json();
    let row = items(&report["checks"]).iter().find(|check| check["name"] == "cluster").unwrap();
    run(&mut pasted(&cluster.command(""), text(&row["fix"]))).ok().says(&["is up again"]);
    cluster.k3d(&format!("sandbox exec {kept} -- true")).ok();
    cluster.k3d("sandbox run -- true").ok();
    cluster.k3d("stop").ok();
    cluster.k3d("down -o json").ok().lists("changes", &[&format!("deleted SandboxClaim {kept}")]);
    assert_eq!(cluster.path("state").read_dir().unwrap().count(), 0);
}

#[test]
fn a_cluster_of_the_first_release_opens_and_is_told_to_restart() {
    let cluster = Cluster::up();
    let file = cluster.folder().join("cluster.json");
    let mut record = yaml_file(&file);
    let first_fields = ["format", "name", "port", "cgroups", "efficientCpus", "gpus", "images", "complete"];
    record.as_object_mut().unwrap().retain(|field, _| first_fields.contains(&field.as_str()));
    fs::write(&file, record.to_string()).unwrap();
    cluster.kubectl("annotate node --all k3d-gpu.io/disk-guard- k3d-gpu.io/process-guard-");
    cluster.apply(&[namespace("from-before")]);
    cluster.k3d("up").ok().says(&["already up", "an earlier k3d-gpu started them"]);
    let report = cluster.k3d("doctor -o json").ok().json();
    let row = items(&report["checks"]).iter().find(|check| check["name"] == "the cluster's services").unwrap();
    run(&mut pasted(&cluster.command(""), text(&row["fix"]))).ok();
    assert!(cluster.has("namespace from-before") && !cluster.k3d("doctor").ok().all().contains("earlier"));

    cluster.folder().init().unwrap().signal(Signal::SIGKILL);
    eventually("the cluster's end", || cluster.folder().init().is_none());
    cluster.k3d("down").ok().says(&["could not be listed"]);
}

#[test]
fn two_clusters_share_a_state_folder_and_neither_is_open() {
    let (first, second) = (Cluster::up(), Cluster::planned());
    std::os::unix::fs::symlink(first.path("state"), second.path("state")).unwrap();
    second.k3d("up --driver local --offline").ok();
    first.apply(&[namespace("only-in-first")]);
    assert!(!second.has("namespace only-in-first"));
    drop(second);
    assert!(first.has("namespace only-in-first"));

    assert_eq!(run(&mut first.inside("ip route show default")).ok().stdout, "");
    let fetch =
        "import ssl, sys, urllib.request as r; r.urlopen(sys.argv[1], context=ssl._create_unverified_context())";
    for (url, refusal) in [("10250/pods", "401"), ("6443/api", "401"), ("2379/version", "CERTIFICATE")] {
        run(first.inside("/usr/bin/python3 -c").args([fetch, &format!("https://127.0.0.1:{url}")]))
            .exits(1)
            .says(&[refusal]);
    }
    first.k3d("image import").exits(2);
    first.write("junk.tar", "not an archive");
    first.k3d("image import junk.tar").exits(1).says(&["docker save"]);
    let mut archive = fs::File::create(first.path("images.tar")).unwrap();
    let names = Builtin {
        controller: "example.com/a:1".into(),
        runtime: "example.com/a-name-with-dashes-that-ctr-2-would-cut:1".into(),
    };
    write_archive(&names.images_of(BINARY.as_ref()).unwrap(), &mut archive).unwrap();
    first
        .k3d("image import images.tar")
        .ok()
        .says(&["example.com/a:1", "example.com/a-name-with-dashes-that-ctr-2-would-cut:1"]);
}

#[test]
fn an_up_that_fails_or_is_interrupted_leaves_nothing() {
    let cluster = Cluster::planned();
    let before = host(&cluster);
    script(&cluster.path("tools/bin/etcd"), "echo no space left; exit 1");
    run(cluster.command("up --driver local").env("K3D_GPU_TOOLS", cluster.path("tools"))).exits(1).says(&[
        "etcd",
        "no space left",
        "Nothing of",
    ]);
    assert_gone(&cluster, &before);

    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut up = Background::start(&mut cluster.command("up --driver local --offline"));
        eventually("the first process", || cluster.folder().init().is_some());
        up.signal(signal);
        if up.finish().code.is_none() {
            cluster.k3d("down").ok();
        }
        assert_gone(&cluster, &before);
    }
}

#[test]
fn up_says_what_is_missing_before_it_starts_anything() {
    let cluster = Cluster::planned();
    run(cluster.command("up --driver local").env("K3D_GPU_TOOLS", "/nowhere").env("PATH", "/nowhere"))
        .exits(1)
        .says(&["kubelet", "--setup-script"]);
    cluster.k3d("up --driver local --efficient-cpus 8000").exits(1).says(&["not available"]);

    // Another user may not be able to reach the build folder.
    let open = tempfile::tempdir().unwrap();
    run(Command::new("sh").args(["-c", r#"chmod 777 "$0" && cp "$1" "$0""#]).arg(open.path()).arg(BINARY)).ok();
    run(std::os::unix::process::CommandExt::uid(
        &mut isolated(open.path().join("k3d-gpu"), open.path(), "up --driver local"),
        65534,
    ))
    .exits(1)
    .says(&["sudo"]);
    assert!(!cluster.path("state").exists() && !open.path().join("state").exists());
}

#[test]
fn a_state_folder_that_is_not_this_versions_is_left_alone() {
    let cluster = Cluster::planned();
    for (file, content, complaint) in [
        ("notes.txt", "mine", "not k3d-gpu's"),
        ("cluster.json", r#"{"format": 2}"#, "newer k3d-gpu"),
        ("cluster.json", "{", "damaged"),
    ] {
        let file = cluster.write(&format!("state/clusters/{}/{file}", cluster.name), content);
        cluster.k3d("up").exits(1).says(&[complaint]);
        cluster.k3d("down").exits(1).says(&[complaint]);
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
        fs::remove_file(file).unwrap();
    }
}
