//! The pool's flags, and remote mode.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::{fixtures::*, internet::*, *};

const SECRET: &str = "k3d-gpu-pool-python-ecores";
const TEMPLATE: &str = "sandboxtemplate python-ecores -n agent-sandbox";

#[test]
fn up_succeeds_only_when_the_ready_sandboxes_match_the_flags() {
    let cluster = SharedCluster::with_sandboxes("");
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
    cluster.k3d("sandbox up --image default --cpu 250m").ok();
}

#[test]
fn the_default_pool_is_a_pool_like_any_other_and_remembers_its_flags() {
    let cluster = SharedCluster::with_controller();
    let resources = || container_in(&mut cluster.get(TEMPLATE))["resources"].take();
    cluster.k3d("sandbox up").ok();
    assert_eq!([&resources()["requests"]["cpu"], &resources()["limits"]["cpu"]], ["100m", "1"]);
    let labels = cluster.list("pod -n agent-sandbox")[0]["metadata"]["labels"].take();
    assert_eq!([&labels["k3d-gpu.io/sandbox"], &labels["k3d-gpu.io/pool"]], ["true", "python-ecores"]);

    let kept = cluster.keep();
    let mut proxy = Background::start(&mut cluster.command("sandbox proxy --port 0"));
    let address = proxy.first_line();
    let execute = |command: &str| {
        let headers =
            [&format!("X-Sandbox-ID: {kept}"), "X-Sandbox-Namespace: agent-sandbox", "Content-Type: application/json"];
        let (_, answer) = http(&address, "POST /execute", &headers, json!({"command": command}).to_string().as_bytes());
        serde_json::from_slice::<Value>(&answer).unwrap()
    };
    assert_eq!(execute("python3 -c pass && false")["exit_code"], 1);
    execute("touch a.tmp b.tmp c");
    execute("rm -f *.tmp");
    assert_eq!(execute("ls")["stdout"], "c\n");

    cluster.k3d("sandbox up --memory 4Gi --replicas 2 --cores any --no-wait").ok();
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up --no-wait").ok())), [""; 0]);
    let changes = cluster.k3d("sandbox up --cpu 300m --no-wait -o json").ok().json()["fieldChanges"].take();
    assert_eq!(Vec::from_iter(items(&changes).iter().map(|it| &it["field"])), ["cpu", "cpuRequest"]);
    assert_eq!([&resources()["requests"]["cpu"], &resources()["limits"]["memory"]], ["300m", "4Gi"]);
}

#[test]
fn switching_the_controller_keeps_running_sandboxes() {
    let cluster = SharedCluster::with_sandboxes("");
    let kept =
        cluster.k3d("sandbox run --keep -- touch /tmp/state").ok().stderr.split_whitespace().last().unwrap().to_owned();
    cluster.import_controller_as("example.com/other-controller:1");
    for flag in ["--controller-image example.com/other-controller:1", "--controller builtin"] {
        cluster.k3d(&format!("sandbox up --cpu 200m {flag} -o json")).ok().lists("changes", &["configured Deployment"]);
        cluster.k3d(&format!("sandbox exec {kept} -- test -e /tmp/state")).ok();
    }
}

#[test]
fn off_local_too_remote_mode_goes_through_the_gateway_and_the_key_is_only_in_the_secret() {
    let (cluster, key) = (SharedCluster::empty(), "sk-never-to-be-seen");
    cluster.disguise();
    let site = Site::beside_pods(&cluster);
    let outputs = std::cell::RefCell::new(String::new());
    let k3d = |line: &str, key: &str| {
        let mut command = cluster.command(line);
        let ran = run(command.env("OPENAI_API_KEY", key).env("OPENAI_BASE_URL", format!("http://{PUBLIC}/v1")));
        outputs.borrow_mut().push_str(&ran.all());
        ran
    };
    let up = format!("sandbox up --controller builtin --gateway-image {}", cluster.builtin().runtime);
    let writes = cluster.writes_during(|| {
        k3d("sandbox up --remote", key).exits(1).says(&["has no image for the gateway", "--gateway-image REF"]);
        k3d("sandbox up --remote", "").exits(1).says(&["OPENAI_API_KEY"]);
        k3d(&format!("sandbox up --remote https://me:{key}@llm.example.com"), key).exits(1).says(&["login"]);
        k3d(&format!("{up} --remote --dry-run -o json"), key).ok();
    });
    assert!(writes.iter().all(|write| write.contains("dryRun")), "{writes:#?}");

    let mut writes = cluster.writes_during(|| drop(k3d(&format!("{up} --remote --model small -o json"), key).ok()));
    writes.retain(|write| !write.contains("dryRun"));
    assert!(
        writes.iter().position(|it| it.contains("/secrets/")).unwrap()
            < writes.iter().position(|it| it.contains("/sandboxtemplates/")).unwrap()
    );
    let policies = || cluster.list("networkpolicy -n agent-sandbox");
    assert!(!json!(policies()).to_string().contains("ipBlock"));
    assert_eq!(cluster.writes_during(|| drop(k3d("sandbox up", "").ok().says(&["--no-remote"]))), [""; 0]);
    let kept = cluster.keep();
    let ask = || k3d(&format!("sandbox exec {kept} -- sh -c 'env; curl -sS $OPENAI_BASE_URL/models'"), "").ok();
    ask().says(&["OPENAI_MODEL=small", "list"]);
    assert_eq!(site.requests(), format!("GET /v1/models Bearer {key}\n"));

    let kinds = cluster.kubectl("api-resources --verbs list -o name").split_whitespace().collect::<Vec<_>>().join(",");
    let mut objects = cluster.list(&format!("{kinds} -A"));
    objects
        .iter_mut()
        .filter(|it| it["kind"] == "Secret" && name(it) == SECRET)
        .for_each(|it| it["data"] = Value::Null);
    let everything = [
        json!(objects).to_string(),
        outputs.take(),
        cluster.k3d("logs --tail 100000").stdout,
        cluster.k3d("logs audit --tail 100000").stdout,
    ]
    .concat();
    assert!(everything.contains(SECRET) && !everything.contains(key));
    assert!(!everything.contains(&BASE64_STANDARD.encode(key)));

    k3d("sandbox up --adopt --remote --model small", "sk-rotated").ok();
    eventually("the new key", || ask().code == Some(0) && site.requests().ends_with("Bearer sk-rotated\n"));

    // The public policy would select the kept sandbox too.
    let refusal =
        refused(&cluster, "sandbox up --no-remote").lists("problems", &[&format!("in-use SandboxClaim {kept}")]);
    cluster.paste(&cluster.command(""), text(&refusal.json()["waysOut"][0][0])).ok();
    cluster.k3d("sandbox up --no-remote").ok();
    assert!(!cluster.has(&format!("secret {SECRET} -n {PROFILE}")));
    assert!(json!(policies()).to_string().contains("0.0.0.0/0"));
    assert_eq!(cluster.shell_in("python-ecores", "echo $OPENAI_API_KEY$HTTP_PROXY"), "\n");
    cluster.k3d("sandbox down --strict").ok();
    assert_nothing_remains(&cluster);
}
