//! The router's pod, and the official Python SDK in its default mode.

use crate::support::{fixtures::*, k3d::K3d, *};

const SERVICE: &str = "service sandbox-router-svc -n agent-sandbox-system";
const OWN_PARTS: &str =
    "deployment,serviceaccount,clusterrole,clusterrolebinding k3d-gpu-router -n agent-sandbox-system";
const WITH_VARIABLES: &str = r#"from k8s_agent_sandbox import SandboxClient
sandbox = SandboxClient().create_sandbox("python-ecores", namespace="agent-sandbox", env={"WORD": "given"})
print(sandbox.commands.run("echo $WORD").stdout, end="")
sandbox.terminate()"#;

fn own_parts(cluster: &Cluster) -> usize {
    cluster.kubectl(&format!("get {OWN_PARTS} --ignore-not-found -o name")).lines().count()
}

/// With the selector and the port of upstream's, which Intel's toolkit installs.
fn their_service(selector: Value) -> Value {
    let spec = json!({"selector": selector, "ports": [{"name": "http", "port": 8080, "targetPort": 8080}]});
    object("v1", "Service", SYSTEM, "sandbox-router-svc", json!({"spec": spec}))
}

#[test]
fn the_sdk_works_with_no_settings_and_nothing_else_gets_through_the_router() {
    let cluster = SharedCluster::with_sandboxes("");
    let kubeconfig = cluster.k3d("kubeconfig --path").ok().stdout;
    let python = || {
        let mut python = isolated(tools().join("sdk/bin/python"), cluster.home.path(), "");
        python.env("KUBECONFIG", kubeconfig.trim_end());
        python
    };
    let example = repository().join("docs/sdk_example.py");
    assert_eq!(run(python().arg(&example)).ok().stdout, "42\nprint(6 * 7)\n['answer.py']\n");
    let manual = std::fs::read_to_string(repository().join("docs/guides/python-sdk.md")).unwrap();
    assert!(manual.contains(&std::fs::read_to_string(example).unwrap()));
    assert_eq!(run(python().args(["-c", WITH_VARIABLES])).ok().stdout, "given\n");

    let runtime = json!({"containers": [{"name": "main", "image": cluster.builtin().runtime}]});
    let unclaimed = json!({"spec": {"podTemplate": {"spec": runtime}}});
    cluster.apply(&[
        object("agents.x-k8s.io/v1beta1", "Sandbox", "default", "unclaimed", unclaimed),
        merged(pod("default", "other"), json!({"spec": runtime})),
    ]);
    let kept = cluster.pod_of(&cluster.keep());
    cluster.await_ready("sandbox unclaimed");
    let other = cluster.await_ready("pod other");
    let mut tunnel = Background::start(
        &mut cluster.tool("kubectl", &format!("port-forward -n {SYSTEM} svc/sandbox-router-svc :8080")),
    );
    let url = format!("http://{}", tunnel.first_line().split(' ').nth(2).unwrap());
    let status = |namespace: &str, name: &str| {
        let by_address = format!("X-Sandbox-Pod-IP: {}", text(&other["status"]["podIP"]));
        http(
            &url,
            "GET /",
            &[&format!("X-Sandbox-Namespace: {namespace}"), &format!("X-Sandbox-ID: {name}"), &by_address],
            b"",
        )
        .0
    };
    let warm = || cluster.list(&format!("sandbox -n {PROFILE} -l agents.x-k8s.io/warm-pool-sandbox"));
    eventually("a warm sandbox", || !warm().is_empty());
    assert_eq!([status(PROFILE, &kept), status(PROFILE, name(&warm()[0]))], [200, 403]);
    assert_eq!([status("default", "unclaimed"), status("default", "other")], [403, 502]);

    const REFUSED: i32 = 7;
    let router = cluster.list(&format!("pod -n {SYSTEM} -l app=k3d-gpu-router")).remove(0);
    for address in [&router["status"]["podIP"], &cluster.get(SERVICE)["spec"]["clusterIP"]] {
        run(&mut cluster.tool("kubectl", &format!("exec other -- curl -s -m 20 {}:8080/healthz", text(address))))
            .exits(REFUSED);
    }
}

#[test]
fn a_claim_cannot_set_a_variable_that_confines_its_sandbox() {
    let cluster = SharedCluster::with_controller();
    cluster.disguise();
    cluster.up_pools("p.yaml", json!({"p": {"replicas": 0}}), "").ok();
    for (claim, variable) in [
        ("network", json!({"name": "K3D_GPU_NETWORK", "value": "{}"})),
        ("gpus", json!({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"})),
        ("disk", json!({"name": "SANDBOX_MAX_FILE_BYTES", "value": "0"})),
        ("check", json!({"name": "KUBERNETES_SERVICE_PORT", "value": "1", "containerName": "k3d-gpu-check-network"})),
    ] {
        let spec = json!({"spec": {"warmPoolRef": {"name": "p"}, "env": [variable]}});
        cluster.apply(&[object("extensions.agents.x-k8s.io/v1beta1", "SandboxClaim", PROFILE, claim, spec)]);
        eventually(claim, || {
            let claim = cluster.get(&format!("sandboxclaim {claim} -n {PROFILE}"));
            condition(&claim, "Ready")["reason"] == "EnvVarsInjectionRejected"
        });
    }
}

#[test]
fn it_gives_way_to_anothers_router_that_comes_before_it_or_after() {
    let cluster = SharedCluster::empty();
    let up = || cluster.k3d("sandbox up --replicas 0 -o json").ok();
    let upstreams = json!({"app": "sandbox-router"});
    cluster.apply(&[namespace(SYSTEM), their_service(upstreams.clone())]);
    let before = cluster.get(SERVICE);
    up().lists("kept", &["unmarked Service sandbox-router-svc"]);
    assert_eq!((own_parts(&cluster), cluster.get(SERVICE)), (0, before));

    // Ansible patches what is there, under the name of any Python client.
    let as_ansible =
        format!("patch {SERVICE} --field-manager OpenAPI-Generator -p '{}'", their_service(upstreams.clone()));
    for (by_ansible, next) in [(true, "up --replicas 0"), (false, "down")] {
        cluster.kubectl(&format!("delete {SERVICE}"));
        up();
        assert_eq!(own_parts(&cluster), 4);
        if by_ansible {
            cluster.kubectl(&as_ansible);
        } else {
            cluster.apply(&[their_service(upstreams.clone()), deployment(SYSTEM, "sandbox-router", 0)]);
        }
        let theirs = cluster.get(SERVICE);
        assert_eq!(theirs["spec"]["selector"], upstreams);
        cluster
            .k3d(&format!("sandbox {next} -o json"))
            .ok()
            .lists("kept", &["foreign-object Service sandbox-router-svc"]);
        assert_eq!((own_parts(&cluster), cluster.get(SERVICE)), (0, theirs));
    }

    cluster.kubectl(&format!("delete {SERVICE}"));
    up();
    cluster.apply(&[their_service(json!({"app.kubernetes.io/name": "sandbox-router"}))]);
    let warning = text(&up().json()["warnings"][0]).to_owned();
    cluster.paste(&cluster.tool("sh", ""), warning.split('`').nth(1).unwrap()).ok();
    assert_eq!(cluster.get(SERVICE)["spec"]["selector"], json!({"app.kubernetes.io/name": "sandbox-router"}));

    cluster.kubectl(&format!("delete {SERVICE}"));
    cluster.kubectl(&format!("label namespace {SYSTEM} app.kubernetes.io/managed-by=Helm"));
    up();
    assert!(own_parts(&cluster) == 0 && !cluster.has(SERVICE));
}

#[test]
fn a_cluster_without_the_built_in_image_gets_a_router_if_it_can_get_that() {
    let cluster = SharedCluster::empty();
    let images = cluster.builtin();
    cluster.disguise();
    cluster
        .kubectl("annotate node --all k3d-gpu.io/runtime-image- k3d-gpu.io/controller-image- k3d-gpu.io/pool-image-");
    let up = format!("sandbox up --replicas 0 --controller-image {}", images.controller);
    cluster.k3d(&up).ok();
    assert_eq!(own_parts(&cluster), 0);
    cluster.k3d(&format!("{up} --gateway-image {}", images.runtime)).ok();
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d(&up).ok())), [""; 0]);
    cluster.k3d("sandbox status").ok().says(&["k3d-gpu-router"]);

    cluster.kubectl(&format!("delete {OWN_PARTS}"));
    cluster.kubectl("label node --all k3d-gpu.io/driver=k3d");
    let k3d = K3d::lending(&cluster);
    // With no k3d to load it, a pod of upstream's image would, and there is no registry.
    k3d.run(&up).ok().says(&["router is not installed"]);
    k3d.run("up").ok();
    k3d.changing_calls();
    for _ in 0..2 {
        k3d.run(&up).ok();
    }
    let imports = k3d.changing_calls().into_iter().filter(|call| call.contains("import"));
    assert_eq!((own_parts(&cluster), imports.count()), (4, 1));
    cluster.k3d("sandbox down").ok();
    assert_nothing_remains(&cluster);
}
