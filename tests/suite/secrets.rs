//! A sandbox's key and state go nowhere else.

use crate::support::{fixtures::*, *};

const WARM: &str = "sandbox -n agent-sandbox -l agents.x-k8s.io/warm-pool-sandbox";

#[test]
fn a_warm_sandbox_is_reached_by_no_command() {
    let cluster = SharedCluster::with_sandboxes("");
    let warm = name(&cluster.list(WARM)[0]).to_owned();
    let mut proxy = Background::start(&mut cluster.command("sandbox proxy --port 0"));
    let headers =
        [&format!("X-Sandbox-ID: {warm}"), "X-Sandbox-Namespace: agent-sandbox", "Content-Type: application/json"];
    let (status, answer) = http(&proxy.first_line(), "POST /execute", &headers, br#"{"command": "touch used"}"#);
    assert_eq!(status, 403, "{}", String::from_utf8_lossy(&answer));
    cluster.k3d(&format!("sandbox exec {warm} -- touch used")).exits(125).says(&["is warm"]);

    // A claim that no controller serves, whose status names it.
    cluster.kubectl(&format!("scale {CONTROLLER} --replicas 0"));
    eventually("the controller's end", || {
        cluster.list(&format!("pod -n {SYSTEM} -l app=agent-sandbox-controller")).is_empty()
    });
    cluster.apply(&[claim(PROFILE, "stale", "absent")]);
    let status = json!({"status": {"sandbox": {"name": warm}}});
    cluster.kubectl(&format!("patch sandboxclaim stale -n {PROFILE} --subresource status --type merge -p '{status}'"));
    cluster.k3d("sandbox exec stale -- touch used").exits(125).says(&["is warm"]);
    assert_eq!(cluster.kubectl(&format!("exec {warm} -n {PROFILE} -- ls /app")), "");
}

#[test]
fn down_leaves_the_policy_of_a_sandbox_that_was_cut_loose() {
    let cluster = SharedCluster::with_controller();
    let mut up = cluster.command("sandbox up --remote https://llm.example.com/v1");
    run(up.env("OPENAI_API_KEY", "sk-first")).ok().says(&["the cluster is offline"]);
    let kept = cluster.keep();
    assert!(!cluster.k3d(&format!("sandbox exec {kept} -- env")).ok().stdout.contains("sk-first"));
    let sandbox = cluster.pod_of(&kept);
    cluster.patch(&format!("sandbox {sandbox} -n {PROFILE}"), json!({"metadata": {"ownerReferences": null}}));
    cluster.k3d(&format!("sandbox rm {kept}")).ok();
    let kept = ["sandbox-object Sandbox", "in-use NetworkPolicy k3d-gpu-pool-python-ecores"];
    cluster.k3d("sandbox down -o json").ok().lists("kept", &kept);
    cluster.disguise();
    refused(&cluster, "sandbox up --no-remote").lists("problems", &[&format!("in-use Sandbox {sandbox}")]);
}
