//! Clusters that change what we send, or set bounds to it.

use crate::support::{fixtures::*, *};

fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

fn sidecar() -> Value {
    json!({"name": "a-proxy", "image": PAUSE, "env": [{"name": "WHO", "value": "proxy"}]})
}

#[test]
fn commands_run_in_the_sandboxs_own_container_and_as_the_user_that_the_cluster_chose() {
    let cluster = SharedCluster::with_sandboxes("--replicas 0");
    let chosen_user = add("/spec/securityContext", json!({"runAsUser": 100_123}));
    let _hook =
        webhook::start(&cluster, &["pods"], json!({"Pod": [add("/spec/containers/0", sidecar()), chosen_user]}));
    cluster.k3d("sandbox up --cpu 200m --replicas 2 --verbose").ok().says(&["enforced: python-ecores-"]);
    let script = "sh -c 'echo $WHO; id -u; python3 -V >version'";
    assert_eq!(cluster.k3d(&format!("sandbox run -- {script}")).ok().stdout, "\n100123\n");

    // Someone's own template has nothing of ours to know its container by.
    cluster.apply(&[
        template(PROFILE, "theirs"),
        pool(PROFILE, "theirs", "theirs", 0),
        claim(PROFILE, "theirs", "theirs"),
    ]);
    cluster.await_ready("sandboxclaim theirs -n agent-sandbox");
    assert_eq!(cluster.k3d("sandbox exec theirs -- sh -c 'echo $WHO'").ok().stdout, "\n");
}

#[test]
fn what_admission_rewrites_is_no_drift_though_an_edit_is() {
    let cluster = SharedCluster::empty();
    let (pod, blueprint) = ("/spec/template/spec", "/spec/podTemplate/spec");
    let patches = json!({
        "Deployment": [add(&format!("{pod}/containers/0/securityContext/runAsUser"), json!(100_123))],
        "SandboxTemplate": [add(&format!("{blueprint}/securityContext/runAsUser"), json!(100_123))],
        "Sandbox": [add(&format!("{blueprint}/containers/0"), sidecar())],
        "Secret": [add("/data/ADDED", json!("eA=="))],
    });
    let _hook = webhook::start(&cluster, &["deployments", "sandboxtemplates", "sandboxes", "secrets"], patches);
    let up = || {
        let mut command =
            cluster.command("sandbox up --cpu 200m --remote https://llm.example.com -o json --timeout 60s");
        run(command.env("OPENAI_API_KEY", "sk-key")).ok()
    };
    up();
    assert_eq!(cluster.writes_during(|| drop(up())), [""; 0]);
    assert_eq!(cluster.k3d("sandbox run -- sh -c 'echo $WHO; id -u'").ok().stdout, "\n100123\n");

    cluster.kubectl(&format!("set resources {CONTROLLER} --limits memory=300Mi"));
    cluster.kubectl("scale swp python-ecores -n agent-sandbox --replicas 0");
    let mended = ["configured Deployment agent-sandbox-controller", "configured SandboxWarmPool python-ecores"];
    assert_eq!(up().entries("changes"), mended);
}

#[test]
fn a_mirror_that_admission_adds_is_added_once() {
    let cluster = SharedCluster::for_many_installs();
    let mirror = add("/spec/template/spec/containers/0/image", json!("mirror.example.com/ORIGINAL"));
    let _hook = webhook::start(&cluster, &["deployments"], json!({"Deployment": [mirror]}));
    let up = || drop(cluster.k3d("sandbox up --no-wait --controller upstream").ok());
    up();
    assert_eq!(cluster.writes_during(up), [""; 0]);
    let image = &cluster.get(CONTROLLER)["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(*image, format!("mirror.example.com/{}", pinned_image()));
}

#[test]
fn the_controller_starts_under_a_quota_and_within_a_limit_range() {
    let cluster = SharedCluster::empty();
    cluster.apply(&[namespace(SYSTEM)]);
    cluster.kubectl(&format!(
        "create quota compute -n {SYSTEM} --hard requests.cpu=1,requests.memory=1Gi,limits.cpu=2,limits.memory=1Gi"
    ));
    cluster.k3d("sandbox up --timeout 60s").ok();

    let bounds = json!({"type": "Container", "min": {"cpu": "10m"}, "defaultRequest": {"cpu": "10m"}, "max": {"cpu": "500m", "memory": "256Mi"}});
    cluster.apply(&[object("v1", "LimitRange", SYSTEM, "bounds", json!({"spec": {"limits": [bounds]}}))]);
    cluster.kubectl(&format!("delete {CONTROLLER} --cascade=foreground"));
    cluster.k3d("sandbox up --timeout 60s").ok();
}

#[test]
fn a_sandbox_is_ready_though_admission_overrules_a_label_of_its_pod() {
    let cluster = SharedCluster::with_sandboxes("--replicas 0");
    let _hook = webhook::start_when(
        &cluster,
        "true",
        &["pods"],
        json!({"Pod": [add("/metadata/labels/tier", json!("forced"))]}),
    );
    let labelled = json!({"spec": {"podTemplate": {"metadata": {"labels": {"tier": "asked"}}}}});
    cluster.apply(&[merged(sandbox(PROFILE, "s"), labelled)]);
    cluster.await_ready("sandbox s -n agent-sandbox");
    assert_eq!(cluster.get("pod s -n agent-sandbox")["metadata"]["labels"]["tier"], "forced");
}
