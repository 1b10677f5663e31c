//! What earlier releases stored. `earlier/` has objects as 8d5ed08 wrote them; fd02749 wrote those of `key-inside` too, and
//! no mark on a claim.

use crate::support::{fixtures::*, internet::*, *};

const KEY: &str = "sk-of-an-earlier-release";
const OLD_SECRET: &str = "secret k3d-gpu-llm -n agent-sandbox";

/// Puts them on a cluster that has a controller and no pool.
fn restore(cluster: &Cluster, recorded: &str) {
    cluster.up_pools("empty.yaml", json!({"empty": {"replicas": 0}}), "").ok();
    cluster.k3d("sandbox down --pool empty").ok();
    let recorded = recorded.replace("BUILT-IN", &cluster.builtin().runtime);
    let objects = Vec::from_iter(recorded.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    cluster.apply_with("--server-side --field-manager k3d-gpu", &objects);
    for claim in objects.iter().filter(|it| it["kind"] == "SandboxClaim") {
        cluster.await_ready(&format!("sandboxclaim {} -n {PROFILE}", name(claim)));
        cluster.k3d(&format!("sandbox exec {} -- touch state", name(claim))).ok();
    }
}

fn shell(cluster: &Cluster, kept: &str, line: &str) -> Ran {
    run(cluster.command(&format!("sandbox exec {kept} -- sh -ec")).arg(line)).ok()
}

#[test]
fn a_remote_install_with_the_key_inside_moves_behind_the_gateway() {
    let cluster = SharedCluster::with_controller();
    restore(&cluster, include_str!("earlier/key-inside.jsonl"));
    cluster.kubectl("annotate sandboxclaim old -n agent-sandbox k3d-gpu.io/made-by-");
    cluster.disguise();
    let policy =
        || identities(&cluster, "networkpolicy -n agent-sandbox --field-selector metadata.name=k3d-gpu-sandboxes");
    let before = policy();
    cluster.k3d("sandbox status").says(&["its sandboxes can read the key"]);
    refused(&cluster, "sandbox up --no-remote").lists("problems", &["in-use SandboxClaim old"]);

    cluster.open_the_way_to_a_gateway_pod();
    let up = format!("sandbox up --gateway-image {} -o json", cluster.builtin().runtime);
    cluster.k3d(&up).ok().lists("kept", &["in-use Secret k3d-gpu-llm", "in-use NetworkPolicy k3d-gpu-sandboxes"]);
    assert_eq!(policy(), before);
    shell(&cluster, "old", "test -e state; env").says(&[KEY]);
    let new = cluster.shell_in("python-ecores", "env");
    assert!(new.contains("OPENAI_MODEL=small") && !new.contains(KEY), "{new}");
    let pool = cluster.k3d("sandbox pools -o json").ok().json()["pools"][0].take();
    assert_eq!(
        json!([pool["replicas"], pool["cpuRequest"], pool["memory"], pool["model"]]),
        json!([2, "200m", "300Mi", "llm.example.com:80"])
    );

    cluster.k3d("sandbox rm old").ok();
    cluster.k3d("sandbox up").ok();
    assert!(!cluster.has(OLD_SECRET));
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up").ok())), [""; 0]);
}

#[test]
fn the_policy_opens_only_when_no_pod_with_the_key_is_left() {
    let cluster = SharedCluster::with_controller();
    restore(&cluster, include_str!("earlier/key-inside.jsonl"));
    let pod = format!("pod {} -n {PROFILE}", cluster.pod_of("old"));
    cluster.patch(&pod, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    cluster.kubectl("delete sandboxclaim old -n agent-sandbox");
    let is_open = || json!(cluster.list("networkpolicy -n agent-sandbox")).to_string().contains("0.0.0.0/0");
    cluster.k3d("sandbox up --no-remote --no-wait --timeout 10s -o json").exits(1).lists("problems", &["timeout Pod"]);
    assert!(!is_open());

    cluster.patch(&pod, json!({"metadata": {"finalizers": null}}));
    cluster.k3d("sandbox up --no-remote").ok();
    assert!(is_open() && !cluster.has(OLD_SECRET));
    assert_eq!(cluster.shell_in("python-ecores", "echo $OPENAI_API_KEY"), "\n");
}

#[test]
fn kept_sandboxes_keep_their_files_and_their_network_and_gain_none() {
    on_own_machine(|cluster| {
        let site = Site::start(cluster, PUBLIC, 80);
        cluster.k3d("up --driver local").ok();
        restore(cluster, include_str!("earlier/gateway.jsonl"));
        let all_is_as_before = || {
            shell(cluster, "old", "test -e state; echo $OPENAI_MODEL; curl -sS $OPENAI_BASE_URL/models")
                .says(&["small", "list"]);
            assert!(site.requests().ends_with(&format!("GET /v1/models Bearer {KEY}\n")));
            let line = "test -e state; curl -sS files.example.com/hello; curl -sS other.example.com/hello";
            shell(cluster, "old-agent", line).says(&["hello\nk3d-gpu: other.example.com:80"]);
        };
        all_is_as_before();

        cluster.k3d("sandbox up").ok();
        for memory in ["1Gi", "2Gi"] {
            let pools = json!({"agent": {"allow": ["*.example.com"], "memory": memory}});
            cluster.up_pools("shop/p.yaml", pools, "").ok();
        }
        all_is_as_before();
        assert_eq!(cluster.shell_in("agent", "curl -sS other.example.com/hello"), "hello\n");
        let agent = cluster.k3d("sandbox pools -o json").ok().json()["pools"][0].take();
        assert_eq!([&agent["project"], &agent["user"]], ["shop", "root"]);
        cluster.k3d("sandbox down --strict").ok();
        assert_nothing_remains(cluster);
    });
}
