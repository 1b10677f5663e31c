//! The pool's flags, and remote mode.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::{fixtures::*, *};

const TEMPLATE: &str = "sandboxtemplate python-ecores -n agent-sandbox";

#[test]
fn up_succeeds_only_when_the_ready_sandboxes_match_the_flags() {
    let cluster = Cluster::with_sandboxes("");
    cluster.k3d("sandbox up --replicas 2 --cpu 250m --memory 128Mi").ok();
    let mut pods = cluster.list("pod -n agent-sandbox");
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null() && is_ready(pod));
    let resources = Vec::from_iter(pods.iter().map(|pod| &pod["spec"]["containers"][0]["resources"]));
    let with_disk = |disk| json!({"cpu": "250m", "memory": "128Mi", "ephemeral-storage": disk});
    assert_eq!(resources, [&json!({"limits": with_disk("10Gi"), "requests": with_disk("0")}); 2]);

    for (flags, reason) in [("--image example.com/absent:1", "ErrImageNeverPull"), ("--cpu 4000", "Insufficient cpu")] {
        cluster
            .k3d(&format!("sandbox up {flags} -o json"))
            .exits(1)
            .lists("problems", &["unhealthy Pod"])
            .says(&[reason]);
        cluster.k3d("sandbox status").ok().says(&["2 of 2 ready"]);
    }
    // With no wait there is no trial either.
    for (flags, reason) in [("--image example.com/absent:1", "ErrImageNeverPull"), ("--cpu 4000", "Insufficient cpu")] {
        cluster.k3d(&format!("sandbox up {flags} --no-wait")).ok();
        cluster.await_failing_status(reason);
    }
    cluster
        .k3d("sandbox up --controller upstream -o json")
        .exits(1)
        .lists("problems", &["unhealthy Pod agent-sandbox-controller"]);
    cluster.k3d("sandbox up").ok();
}

#[test]
fn switching_the_controller_keeps_running_sandboxes() {
    let cluster = Cluster::with_sandboxes("");
    let kept =
        cluster.k3d("sandbox run --keep -- touch /tmp/state").ok().stderr.split_whitespace().last().unwrap().to_owned();
    cluster.import_controller_as("example.com/other-controller:1");
    for flag in ["--controller-image example.com/other-controller:1", "--controller builtin"] {
        cluster.k3d(&format!("sandbox up --cpu 200m {flag} -o json")).ok().lists("changes", &["configured Deployment"]);
        cluster.k3d(&format!("sandbox exec {kept} -- test -e /tmp/state")).ok();
    }
}

#[test]
fn remote_mode_confines_sandboxes_and_the_key_is_only_in_the_secret() {
    let (cluster, key) = (Cluster::up(), "sk-never-to-be-seen");
    let outputs = std::cell::RefCell::new(String::new());
    let k3d = |line: &str, addresses: &str, key: &str| {
        let mut command = cluster.command(line);
        command
            .env("OPENAI_API_KEY", key)
            .env("OPENAI_BASE_URL", "https://llm.example.com:8443/v1")
            .env("K3D_GPU_REMOTE_ADDRS", addresses);
        let ran = run(&mut command);
        outputs.borrow_mut().push_str(&ran.all());
        ran
    };
    let public = "203.0.113.7,2001:db8::7";
    let writes = cluster.writes_during(|| {
        k3d("sandbox up --remote", "10.0.0.5", key).exits(1).says(&["private"]);
        k3d("sandbox up --remote", public, "").exits(1).says(&["OPENAI_API_KEY"]);
        k3d(&format!("sandbox up --remote https://me:{key}@llm.example.com"), public, key).exits(1).says(&["login"]);
        k3d("sandbox up --remote --dry-run -o json", public, key).ok();
    });
    assert!(writes.iter().all(|write| write.contains("dryRun")), "{writes:#?}");

    let mut writes =
        cluster.writes_during(|| drop(k3d("sandbox up --remote -o json", public, key).ok().says(&["no route out"])));
    writes.retain(|write| !write.contains("dryRun"));
    assert!(
        writes.iter().position(|it| it.contains("/secrets/")).unwrap()
            < writes.iter().position(|it| it.contains("/sandboxtemplates/")).unwrap()
    );
    let blocks = ["203.0.113.7/32", "2001:db8::7/128"].map(|cidr| json!({"ipBlock": {"cidr": cidr}}));
    for policy in cluster.list("networkpolicy -n agent-sandbox") {
        assert_eq!(policy["spec"]["egress"], json!([{"to": blocks, "ports": [{"protocol": "TCP", "port": 8443}]}]));
    }
    let inside = || cluster.k3d("sandbox run -- sh -c 'echo $OPENAI_API_KEY; cat /etc/hosts /etc/resolv.conf'").ok();
    k3d("sandbox status", "203.0.113.8", key).exits(1).says(&["has moved to 203.0.113.8"]);
    assert_eq!(cluster.writes_during(|| drop(k3d("sandbox up", public, "").ok().says(&["--no-remote"]))), [""; 0]);
    inside().says(&[key, "203.0.113.7\tllm.example.com", "nameserver 127.0.0.1"]);

    let kinds = cluster.kubectl("api-resources --verbs list -o name").split_whitespace().collect::<Vec<_>>().join(",");
    let mut objects = cluster.list(&format!("{kinds} -A"));
    objects
        .iter_mut()
        .filter(|it| it["kind"] == "Secret" && name(it) == "k3d-gpu-llm")
        .for_each(|secret| secret["data"] = Value::Null);
    let everything = [
        json!(objects).to_string(),
        outputs.take(),
        cluster.k3d("logs --tail 100000").stdout,
        cluster.k3d("logs audit --tail 100000").stdout,
    ]
    .concat();
    assert!(
        everything.contains("k3d-gpu-llm")
            && !everything.contains(key)
            && !everything.contains(&BASE64_STANDARD.encode(key))
    );

    k3d("sandbox up --adopt --remote", public, "sk-rotated").ok();
    inside().says(&["sk-rotated"]);
    cluster.k3d("sandbox up --no-remote").ok();
    assert!(
        !cluster.has("secret k3d-gpu-llm -n agent-sandbox")
            && cluster.get(TEMPLATE)["spec"]["podTemplate"]["spec"]["hostAliases"].is_null()
    );
}
