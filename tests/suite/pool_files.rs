//! Pools from files: whose they are, how they change, and how they go.

use crate::support::{fixtures::*, *};

fn objects_of(cluster: &Cluster, pool: &str) -> Vec<Value> {
    let mut all = identities(cluster, "sandboxtemplate,swp,networkpolicy,sandbox,pod -n agent-sandbox");
    all.retain(|identity| text(&identity[0]).contains(pool));
    assert!(all.len() >= 5, "{all:?}");
    all
}

fn names(cluster: &Cluster, kinds: &str) -> String {
    cluster.kubectl(&format!("get {kinds} -n {PROFILE} -o jsonpath={{.items[*].metadata.name}}"))
}

#[test]
fn two_files_share_a_cluster_and_down_finds_both_with_no_file() {
    let cluster = SharedCluster::empty();
    let first = cluster.up_pools("one.yaml", json!({"alpha": {"env": {"TEAM": "one $(HOME)"}}}), "").ok();
    let next = first.stdout.split_once("Next: ").unwrap().1;
    assert_eq!(cluster.paste(&cluster.command(""), next).ok().stdout, "42\n");
    assert_eq!(cluster.k3d("sandbox run -- printenv TEAM").ok().stdout, "one $(HOME)\n");
    cluster.k3d("sandbox up -f one.yaml").ok();
    eventually("no used pod", || cluster.list("pod -n agent-sandbox").len() == 1);
    assert_eq!(names(&cluster, "swp"), "alpha");

    let of_alpha = objects_of(&cluster, "alpha");
    let writes = cluster.writes_during(|| {
        cluster.up_pools("two.yaml", json!({"beta": {}, "gamma": {"replicas": 0}}), "").ok();
        cluster.up_pools("two.yaml", json!({"beta": {"memory": "200Mi"}}), "").ok();
        cluster.k3d("sandbox up --cpu 100m").ok();
    });
    assert!(
        writes.iter().any(|it| it.contains("/beta")) && writes.iter().all(|it| !it.contains("alpha")),
        "{writes:#?}"
    );
    assert_eq!(objects_of(&cluster, "alpha"), of_alpha);
    assert_eq!(names(&cluster, "swp"), "alpha beta gamma python-ecores");
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up -f one.yaml").ok())), [""; 0]);
    cluster.k3d("sandbox status").ok().says(&["agent-sandbox/alpha", "limits of beta", "memory 200Mi"]);

    cluster.k3d("sandbox run --pool beta --keep").ok();
    let pools = cluster.k3d("sandbox pools -o json").ok().json()["pools"].take();
    let expected =
        json!({"name": "beta", "replicas": 1, "inUse": 1, "memory": "200Mi", "network": "none", "owner": "k3d-gpu"});
    assert_eq!(merged(pools[1].clone(), expected), pools[1]);
    cluster.k3d("sandbox run --pool absent -- true").exits(125).says(&["no pool absent", "sandbox pools"]);

    cluster.k3d("sandbox down --pool python-ecores --strict").ok();
    cluster.k3d("sandbox run -- true").exits(125).says(&["--pool: alpha, beta, gamma"]);
    let gone = cluster.k3d("sandbox down --pool beta --strict -o json").ok();
    gone.lists(
        "changes",
        &["deleted SandboxClaim", "deleted SandboxWarmPool beta", "deleted NetworkPolicy k3d-gpu-pool-beta"],
    );
    assert_eq!(names(&cluster, "sandboxtemplate,sandboxclaim"), "alpha gamma");
    assert_eq!(objects_of(&cluster, "alpha"), of_alpha);

    // As a run that was killed may leave it.
    cluster.kubectl("delete swp,sandboxtemplate gamma -n agent-sandbox");
    cluster.k3d("sandbox down --strict -o json").ok().lists("changes", &["deleted NetworkPolicy k3d-gpu-pool-gamma"]);
    assert_nothing_remains(&cluster);
}

#[test]
fn a_change_shows_as_fields_and_one_that_cannot_start_leaves_the_old_pool_serving() {
    let cluster = SharedCluster::with_controller();
    cluster.up_pools("p.yaml", json!({"data": {"env": {"A": "1"}}}), "").ok();
    let before = objects_of(&cluster, "data");
    for (pool, why) in [
        (json!({"image": "example.com/absent:1"}), "ErrImageNeverPull"),
        (json!({"cpu": 4000, "cpuRequest": 4000}), "Insufficient cpu"),
        (json!({"nodeSelector": {"example.com/disk": "ssd"}}), "node affinity"),
        (json!({"runtimeClass": "absent"}), "no RuntimeClass absent"),
        (json!({"gpu": true}), "nvidia.com/gpu"),
    ] {
        cluster.up_pools("p.yaml", json!({"data": pool}), "").exits(1).says(&[why, "Nothing was changed"]);
        eventually("the trial's end", || cluster.list("pod -n agent-sandbox").len() == 1);
        assert_eq!(objects_of(&cluster, "data"), before, "{why}");
    }
    cluster.apply(&policy("small", &["pods"], "object.spec.containers.all(it, it.resources.limits.memory != '3Gi')"));
    let denied = || cluster.up_pools("p.yaml", json!({"data": {"memory": "3Gi"}}), "");
    let large = merged(
        pod(PROFILE, "probe"),
        json!({"spec": {"containers": [{"name": "a", "image": "a", "resources": {"limits": {"memory": "3Gi"}}}]}}),
    );
    cluster.write("large.json", large.to_string());
    eventually("the policy", || {
        run(&mut cluster.tool("kubectl", "create -f large.json --dry-run=server")).code == Some(1)
    });
    denied().exits(1).says(&["its pods are rejected", "small"]);
    assert_eq!(objects_of(&cluster, "data"), before);

    cluster.apply(&[json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}, "handler": "runc"})]);
    let changed = json!({"data": {"memory": "200Mi", "replicas": 2, "env": {"B": "2"}, "runtimeClass": "plain"}});
    let rows = [
        "env.A          1 -> (none)",
        "env.B          (none) -> 2",
        "memory         1Gi -> 200Mi",
        "replicas       1 -> 2",
    ];
    cluster.up_pools("p.yaml", changed, "--dry-run").ok().says(&rows).says(&["would change pool data"]);
    assert_eq!(objects_of(&cluster, "data"), before);
    let done = cluster.k3d("sandbox up -f p.yaml -o json").ok().json();
    assert_eq!(done["fieldChanges"][3], json!({"pool": "data", "field": "memory", "old": "1Gi", "new": "200Mi"}));
    assert_eq!(cluster.shell_in("data", "echo $A$B"), "2\n");
    cluster.k3d("sandbox status").ok().says(&["runtime class plain"]);

    // The trial needs no room that the old sandboxes hold.
    let cores: f64 = text(&cluster.node()["status"]["allocatable"]["cpu"]).parse().unwrap();
    for memory in ["200Mi", "300Mi"] {
        let most = json!({"data": {"cpu": cores, "cpuRequest": cores - 0.25, "memory": memory}});
        cluster.up_pools("p.yaml", most, "").ok().says(&["changed pool data"]);
    }
}

#[test]
fn a_pool_from_a_file_obeys_the_ownership_rules_beside_another_installer() {
    let cluster = SharedCluster::empty();
    install_eat(&cluster);
    cluster.apply(&[namespace(PROFILE), template(PROFILE, "theirs"), pool(PROFILE, "theirs", "theirs", 0)]);
    cluster.write("p.yaml", "pools: {data: , other: }");
    let offered = refused(&cluster, "sandbox up -f p.yaml").json()["waysOut"][0][0].take();
    assert_eq!(offered, "k3d-gpu sandbox up --adopt -f p.yaml");
    cluster.write("clash.yaml", "pools: {theirs: , new: }");
    refused(&cluster, "sandbox up --adopt -f clash.yaml").lists("problems", &["unmarked SandboxWarmPool theirs"]);
    cluster.paste(&cluster.command(""), text(&offered)).ok();
    assert_eq!(cluster.shell_in("data", "echo ready"), "ready\n");

    // A colleague's renamed copy still has our labels, and a pool of hers uses our template.
    let mut copy = cluster.get("sandboxtemplate other -n agent-sandbox");
    copy["metadata"] = json!({"name": "copy", "namespace": PROFILE, "labels": copy["metadata"]["labels"]});
    cluster.apply(&[copy, pool(PROFILE, "hers", "data", 0)]);
    let others =
        || identities(&cluster, "sandboxtemplate/theirs sandboxtemplate/copy swp/theirs swp/hers -n agent-sandbox");
    let before = others();
    let kept =
        cluster.k3d("sandbox down --pool theirs -o json").ok().lists("kept", &["unmarked SandboxWarmPool theirs"]);
    assert_eq!(kept.entries("changes"), [""; 0]);
    cluster.k3d("sandbox down --pool data -o json").ok().lists("changes", &["deleted SandboxWarmPool data"]).lists(
        "kept",
        &[
            "in-use SandboxTemplate data",
            "in-use NetworkPolicy k3d-gpu-pool-data",
            "sandbox-object SandboxWarmPool hers",
        ],
    );
    cluster
        .k3d("sandbox down -o json")
        .ok()
        .lists("kept", &["sandbox-object SandboxTemplate copy", "in-use NetworkPolicy"]);
    assert_eq!(names(&cluster, "sandboxtemplate,swp"), "copy data theirs hers theirs");
    assert_eq!(names(&cluster, &format!("networkpolicy -l {LABEL}=k3d-gpu")), "k3d-gpu-pool-data");
    assert_eq!(others(), before);

    // As a cluster of the last release has it.
    cluster.kubectl(&format!("annotate node {} k3d-gpu.io/pool-image-", name(&cluster.node())));
    let renewal = refused(&cluster, "sandbox up --adopt -f p.yaml").json()["waysOut"][0][0].take();
    cluster.paste(&cluster.command(""), text(&renewal)).ok();
    cluster.k3d("sandbox up --adopt -f p.yaml --dry-run").ok();
}
