//! A sandbox's key and state go nowhere else.

use crate::support::{fixtures::*, *};

const WARM: &str = "sandbox -n agent-sandbox -l agents.x-k8s.io/warm-pool-sandbox";

#[test]
fn a_warm_sandbox_is_reached_by_no_command() {
    let cluster = Cluster::with_sandboxes("");
    let warm = name(&cluster.list(WARM)[0]).to_owned();
    let mut proxy = Background::start(&mut cluster.command("sandbox proxy --port 0"));
    let headers =
        [&format!("X-Sandbox-ID: {warm}"), "X-Sandbox-Namespace: agent-sandbox", "Content-Type: application/json"];
    let (status, answer) = http(&proxy.first_line(), "POST /execute", &headers, br#"{"command": "touch used"}"#);
    assert_eq!(status, 403, "{}", String::from_utf8_lossy(&answer));
    cluster.k3d(&format!("sandbox exec {warm} -- touch used")).exits(125).says(&["is warm"]);

    // A claim that no controller serves, whose status names it.
    cluster.kubectl(&format!("scale {CONTROLLER} --replicas 0"));
    eventually("the controller's end", || cluster.list(&format!("pod -n {SYSTEM}")).is_empty());
    cluster.apply(&[claim(PROFILE, "stale", "absent")]);
    let status = json!({"status": {"sandbox": {"name": warm}}});
    cluster.kubectl(&format!("patch sandboxclaim stale -n {PROFILE} --subresource status --type merge -p '{status}'"));
    cluster.k3d("sandbox exec stale -- touch used").exits(125).says(&["is warm"]);
    assert_eq!(cluster.kubectl(&format!("exec {warm} -n {PROFILE} -- ls /app")), "");
}

fn up_with_key(cluster: &Cluster, flags: &str) -> Ran {
    let mut command = cluster.command(&format!("sandbox up --cpu 200m -o json {flags}"));
    run(command.env("OPENAI_API_KEY", "sk-first").env("K3D_GPU_REMOTE_ADDRS", "203.0.113.7"))
}

#[test]
fn remote_mode_keeps_its_endpoint_while_a_sandbox_has_the_key() {
    let cluster = Cluster::up();
    up_with_key(&cluster, "--remote https://llm.example.com/v1").ok();
    let kept = cluster.keep();
    let named = format!("in-use SandboxClaim {kept}");
    let policies = identities(&cluster, "networkpolicy -n agent-sandbox");
    for flags in ["--no-remote", "--no-remote --dry-run", "--remote https://other.example.com/v1"] {
        up_with_key(&cluster, flags).exits(1).lists("problems", &[&named]);
    }
    assert_eq!(identities(&cluster, "networkpolicy -n agent-sandbox"), policies);
    up_with_key(&cluster, "--remote https://llm.example.com/v2 --model other").ok();

    let report = up_with_key(&cluster, "--no-remote").json();
    cluster.paste(&cluster.command(""), text(&report["waysOut"][0][0])).ok();
    up_with_key(&cluster, "--no-remote").ok();
    assert_eq!(cluster.k3d("sandbox run -- sh -c 'echo $OPENAI_API_KEY'").ok().stdout, "\n");
}

#[test]
fn the_policy_opens_only_when_no_pod_with_the_key_is_left() {
    let cluster = Cluster::up();
    up_with_key(&cluster, "--remote https://llm.example.com/v1").ok();
    let warm = format!("pod {} -n {PROFILE}", name(&cluster.list(WARM)[0]));
    let policies = identities(&cluster, "networkpolicy -n agent-sandbox");
    cluster.patch(&warm, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    up_with_key(&cluster, "--no-remote --timeout 6s").exits(1).lists("problems", &["timeout Pod"]);
    assert_eq!(identities(&cluster, "networkpolicy -n agent-sandbox"), policies);

    // Half-way is still remote mode, and a plain `up` gives the key back.
    cluster.patch(&warm, json!({"metadata": {"finalizers": null}}));
    up_with_key(&cluster, "").ok();
    assert_eq!(cluster.k3d("sandbox run -- sh -c 'echo $OPENAI_API_KEY'").ok().stdout, "sk-first\n");
}

#[test]
fn down_leaves_the_policy_of_a_sandbox_that_was_cut_loose() {
    let cluster = Cluster::up();
    up_with_key(&cluster, "--remote https://llm.example.com/v1").ok();
    let kept = cluster.keep();
    let sandbox = cluster.pod_of(&kept);
    cluster.patch(&format!("sandbox {sandbox} -n {PROFILE}"), json!({"metadata": {"ownerReferences": null}}));
    cluster.k3d(&format!("sandbox rm {kept}")).ok();
    cluster.k3d("sandbox down -o json").ok().lists("kept", &["sandbox-object Sandbox", "in-use NetworkPolicy"]);
    up_with_key(&cluster, "--no-remote").exits(1).lists("problems", &[&format!("in-use Sandbox {sandbox}")]);
}
