//! What a sandbox may reach, and who may look into it.

use std::os::unix::process::CommandExt;

use crate::support::{fixtures::*, *};

fn open_the_firewall(cluster: &Cluster) {
    run(&mut cluster.inside("nft 'flush chain inet k3d-gpu input; flush chain inet k3d-gpu forward'")).ok();
}

#[test]
fn no_sandbox_is_handed_out_where_its_network_is_not_enforced() {
    let cluster = SharedCluster::with_sandboxes("--replicas 0");
    cluster.disguise();
    let pools = json!({"shut": {}});
    cluster.up_pools("p.yaml", pools, "").ok();
    assert_eq!(cluster.shell_in("shut", "cat /proc/sys/net/ipv4/ping_group_range"), "1\t0\n");

    open_the_firewall(&cluster);
    let failure = cluster.up_pools("p.yaml", json!({"shut": {"memory": "512Mi"}}), "-o json").exits(1);
    let failure = failure.says(&["does not enforce NetworkPolicy"]).json();
    assert!(cluster.list("sandbox -n agent-sandbox").iter().all(|sandbox| !is_ready(sandbox)));
    assert_eq!(cluster.k3d("sandbox run --pool shut --wait 3s -- echo ran").exits(125).stdout, "");

    cluster.paste(&cluster.command(""), text(&failure["waysOut"][0][0])).ok().says(&["--allow-open-network"]);
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up -f p.yaml").ok())), [""; 0]);
    cluster.k3d("sandbox pools").ok().says(&["open (meant: none)"]);
    assert_eq!(cluster.shell_in("shut", "echo ran"), "ran\n");

    // On a local cluster the runtime checks for itself.
    cluster.kubectl("label node --all k3d-gpu.io/driver=local");
    cluster.k3d("sandbox up --replicas 1").exits(1).says(&["firewall does not hold"]);
    cluster.k3d("sandbox run --wait 3s -- true").exits(125);
}

#[test]
fn the_machines_user_1000_cannot_look_into_a_sandbox() {
    let cluster = SharedCluster::with_sandboxes("");
    let mark = random_suffix(12);
    let kept = cluster.keep();
    let start = format!("sandbox exec -d {kept} -e TOKEN=hidden -- sh -c 'echo hidden >file; sleep 600; : {mark}'");
    cluster.k3d(&start).ok();
    let is_marked = |folder: &std::path::PathBuf| {
        let line = std::fs::read(folder.join("cmdline")).unwrap_or_default();
        line.starts_with(b"sh\0-c\0echo hidden") && String::from_utf8_lossy(&line).contains(&mark)
    };
    let find = || std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find(is_marked);
    eventually("the command's file", || find().is_some_and(|process| process.join("root/app/file").exists()));
    let process = find().unwrap();
    for file in ["environ", "root/app/file"] {
        let mut cat = std::process::Command::new("cat");
        run(cat.arg(process.join(file))).ok().says(&["hidden"]);
        assert_eq!(run(cat.uid(1000).gid(1000)).exits(1).stdout, "");
    }
}
