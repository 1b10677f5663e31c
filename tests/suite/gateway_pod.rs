//! The gateway as a pod. A local cluster without its label stands in for another's, and its firewall for a network plugin.

use crate::support::{fixtures::*, internet::*, k3d::K3d, *};

const GATEWAY: &str =
    "networkpolicy,service,serviceaccount,role,rolebinding,deployment k3d-gpu-gateway -n agent-sandbox";

fn parts(cluster: &Cluster) -> usize {
    cluster.kubectl(&format!("get {GATEWAY} --ignore-not-found -o name")).lines().count()
}

#[test]
fn on_any_other_cluster_it_needs_an_image_and_obeys_the_ownership_rules() {
    let cluster = SharedCluster::with_sandboxes("--replicas 0");
    cluster.disguise();
    let image = format!("--gateway-image {}", cluster.builtin().runtime);
    let site = Site::beside_pods(&cluster);
    let model = json!({"url": format!("http://{PUBLIC}/v1"), "keyFrom": "HOME"});
    let pools = json!({"one": {"allow": [PUBLIC]}, "two": {"model": model}, "none": {"replicas": 0}});
    cluster.write("p.yaml", json!({"pools": pools}).to_string());
    refused(&cluster, "sandbox up -f p.yaml").says(&["--gateway-image REF", "image build -o gateway.tar"]);
    cluster.write("near.yaml", "pools: {near: {hostPorts: [5432]}}");
    refused(&cluster, &format!("sandbox up -f near.yaml {image}")).says(&["cannot reach ports on this machine"]);
    cluster.kubectl("create service clusterip k3d-gpu-gateway --tcp 80 -n agent-sandbox");
    refused(&cluster, &format!("sandbox up -f p.yaml {image}"))
        .lists("problems", &["unmarked Service k3d-gpu-gateway"]);
    cluster.k3d("sandbox down --pool one -o json").ok();
    cluster.kubectl("delete service k3d-gpu-gateway -n agent-sandbox");

    cluster.k3d(&format!("sandbox up -f p.yaml {image} --dry-run")).ok().says(&["Deployment", "SandboxWarmPool"]);
    assert_eq!(parts(&cluster), 0);
    cluster
        .k3d(&format!("sandbox up -f p.yaml {image} --verbose"))
        .ok()
        .says(&["enforced: the gateway refuses one-", "enforced: the gateway refuses two-"]);
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up -f p.yaml").ok())), [""; 0]);
    let egress =
        |pool: &str| cluster.get(&format!("networkpolicy k3d-gpu-pool-{pool} -n {PROFILE}"))["spec"]["egress"].take();
    let to_gateway = json!({"podSelector": {"matchLabels": {"k3d-gpu.io/gateway": "true"}}});
    assert_eq!(egress("one"), json!([{"to": [to_gateway], "ports": [{"protocol": "TCP", "port": 3128}]}]));
    assert_eq!(egress("none"), Value::Null);

    assert_eq!(
        cluster.shell_in("one", &format!("curl -sS {PUBLIC}/hello; tail -n 1 /etc/resolv.conf")),
        "hello\nnameserver 127.0.0.1\n"
    );
    assert!(cluster.shell_in("two", &format!("curl -sS $OPENAI_BASE_URL/models {PUBLIC}")).ends_with("to pool two\n"));
    assert!(site.requests().ends_with(&format!("GET /v1/models Bearer {}\n", cluster.home.path().display())));
    let traffic = cluster.k3d("sandbox traffic --pool two -o json").ok().json()["traffic"].take();
    assert_eq!(Vec::from_iter(items(&traffic).iter().map(|it| &it["allowed"])), [true, false]);
    assert!(text(&traffic[0]["sandbox"]).starts_with("sb-"));

    cluster.k3d("sandbox up -f p.yaml").ok();
    run(&mut cluster.inside("nft flush chain inet k3d-gpu forward")).ok();
    cluster.k3d("sandbox status").exits(1).says(&["not enforced: one-"]);
    cluster.kubectl("scale deployment k3d-gpu-gateway -n agent-sandbox --replicas 0");
    eventually("the gateway's end", || cluster.list("pod -n agent-sandbox -l k3d-gpu.io/gateway").is_empty());
    cluster.k3d("sandbox status").exits(1).says(&["no sandbox has a network"]);
    cluster.k3d(&format!("sandbox run --pool one -- curl -sS --max-time 20 {PUBLIC}/hello")).exits(7);
    cluster.k3d("sandbox up -f p.yaml --allow-open-network").ok().says(&["not enforced: one-"]);

    // It stays for the last template that needs it, and no longer.
    cluster.k3d("sandbox down --pool one --strict").ok();
    cluster.apply(&[pool(PROFILE, "hers", "two", 0)]);
    let kept = ["in-use Deployment k3d-gpu-gateway", "in-use Secret k3d-gpu-pool-two"];
    cluster.k3d("sandbox down -o json").ok().lists("kept", &kept);
    assert_eq!(parts(&cluster), 6);
    cluster.kubectl("delete swp hers -n agent-sandbox");
    let mut writes = cluster.writes_during(|| drop(cluster.k3d("sandbox down --pool two --strict").ok()));
    writes.retain(|write| write.contains("/namespaces/agent-sandbox/"));
    assert!(writes.last().unwrap().contains("/networkpolicies/"), "{writes:#?}");
    assert_eq!(parts(&cluster), 0);

    cluster.k3d(&format!("sandbox up -f p.yaml {image} --no-wait")).ok();
    cluster.k3d("sandbox down --strict").ok();
    assert_nothing_remains(&cluster);
}

#[test]
fn on_k3d_its_image_is_loaded_unasked_and_the_pools_keep_theirs() {
    let cluster = SharedCluster::with_sandboxes("--replicas 0");
    cluster.kubectl("label --overwrite node --all k3d-gpu.io/driver=k3d");
    let image = cluster.builtin().runtime;
    cluster
        .kubectl("annotate node --all k3d-gpu.io/runtime-image- k3d-gpu.io/controller-image- k3d-gpu.io/pool-image-");
    let k3d = K3d::lending(&cluster);
    k3d.run("up").ok();
    // As after Docker has restarted the node.
    cluster.write("hosts", "");
    k3d.run("up").ok();
    assert_eq!(std::fs::read_to_string(cluster.path("hosts")).unwrap(), "172.18.0.1 host.k3d.internal\n");
    k3d.run("up --offline").exits(1).says(&["only a local cluster can be offline"]);
    k3d.changing_calls();
    cluster.write("p.yaml", "pools: {data: {replicas: 0, hostPorts: [5432]}}");
    k3d.run("sandbox up --adopt -f p.yaml --dry-run").ok();
    for _ in 0..2 {
        k3d.run("sandbox up --adopt -f p.yaml").ok().says(&["also listen on Docker's network"]);
    }
    let calls = k3d.changing_calls();
    assert!(calls.len() == 1 && calls[0].starts_with("image import"), "{calls:?}");
    let gateway =
        cluster.get("deployment k3d-gpu-gateway -n agent-sandbox")["spec"]["template"]["spec"]["containers"][0].take();
    assert_eq!((text(&gateway["image"]), text(&gateway["args"][1])), (image.as_str(), "--machine=172.18.0.1"));
    assert!(
        text(&container_in(&mut cluster.get("sandboxtemplate data -n agent-sandbox"))["image"])
            .contains("python-runtime-sandbox")
    );
    cluster.kubectl("annotate node --all k3d-gpu.io/machine-address-");
    cluster.write("hosts", "");
    k3d.run("up").ok().says(&["has lost host.k3d.internal", "stop"]);
}
