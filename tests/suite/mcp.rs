//! `mcp`, driven by the official client. The stories are in `support/agent.py`.

use std::{fs, path::Path};

use crate::{
    images,
    support::{fixtures::*, *},
};

/// The client starts the server from the settings in the manual.
fn tell_story(cluster: &Cluster, story: &str) {
    let manual = fs::read_to_string(repository().join("docs/guides/agents.md")).unwrap();
    let settings = manual.split_once("```json\n").unwrap().1.split_once("```").unwrap().0;
    let mut client = isolated(tools().join("sdk/bin/python"), cluster.home.path(), "");
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), search_path().display());
    client.env("K3D_GPU_CLUSTER", &cluster.name).env("PATH", path);
    client.env("ADMINISTRATOR", cluster.folder().kubeconfig());
    run(client.arg(repository().join("tests/suite/support/agent.py")).args([story, settings])).ok();
}

#[test]
fn each_tool_works_and_none_reaches_what_the_server_did_not_make() {
    let cluster = SharedCluster::with_sandboxes("");
    images::import(&cluster, "example.com/bare:1", images::SHELL_ALONE);
    cluster.up_pools("p.yaml", json!({"bare": {"image": "example.com/bare:1"}}), "").ok();
    cluster.apply(&[pool("agent-sandbox", "foreign", "python-ecores", 0)]);
    tell_story(&cluster, "tools");
}

#[test]
fn python_keeps_its_variables_and_says_when_they_are_gone() {
    let cluster = SharedCluster::with_controller();
    cluster.write("p.yaml", "pools: {data: {packages: [matplotlib, ipython], memory: 300Mi}}");
    wheels::wheel_saying(&cluster.path(""), "later", "installed later", "");
    let mut up = cluster.command("sandbox up -f p.yaml");
    run(up.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", tools().join("wheels"))).ok();
    tell_story(&cluster, "code");
    tell_story(&cluster, "notebook");
}

#[test]
fn a_flood_ten_calls_at_once_a_cancelled_call_and_a_killed_server_leave_nothing_behind() {
    let cluster = SharedCluster::with_controller();
    cluster.up_pools("p.yaml", json!({"p": {}}), "").ok();
    tell_story(&cluster, "strain");
}

#[test]
fn another_users_network_is_not_offered_and_neither_time_nor_a_failed_upload_loses_a_file() {
    let cluster = SharedCluster::with_sandboxes("--replicas 0");
    cluster
        .up_pools(
            "p.yaml",
            json!({"mine": {"memory": "256Mi"}, "theirs": {"replicas": 0}, "shut": {"replicas": 0, "disk": "20Mi"}}),
            "",
        )
        .ok();
    let network = r#"'k3d-gpu.io/network={"hostPorts":[1]}'"#;
    for (pool, user, network) in [
        ("mine", "root", network),
        ("theirs", "bob", network),
        ("python-ecores", "bob", network),
        ("shut", "bob", "k3d-gpu.io/network-"),
    ] {
        let annotations = format!("k3d-gpu.io/applied-by={user} {network}");
        cluster.kubectl(&format!("annotate --overwrite sandboxwarmpool {pool} -n agent-sandbox {annotations}"));
    }
    for story in ["other_users", "uploads", "lasting"] {
        tell_story(&cluster, story);
    }
}

#[test]
fn the_server_starts_with_no_cluster_and_works_after_adopt() {
    tell_story(&Cluster::planned(), "no_cluster");
    let cluster = SharedCluster::empty();
    install_eat(&cluster);
    cluster.k3d("sandbox up --adopt --cpu 200m").ok();
    tell_story(&cluster, "adopted");
}

#[test]
fn the_typescript_client_gets_a_large_file_and_a_long_command() {
    let cluster = SharedCluster::with_sandboxes("");
    let mut node = isolated("node", cluster.home.path(), "");
    node.env("K3D_GPU_CLUSTER", &cluster.name).env("NODE_PATH", tools().join("node/node_modules"));
    assert_eq!(run(node.arg(repository().join("tests/suite/support/agent.js")).arg(BINARY)).ok().stdout, "done\n");
}
