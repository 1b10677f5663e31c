//! The contract of `sandbox up`, `--adopt` and `down`.

use crate::support::{fixtures::*, proxy::*, *};

#[test]
fn beside_eat_up_refuses_adopt_adds_only_the_profile_and_down_keeps_all_of_eat() {
    let cluster = SharedCluster::empty();
    install_eat(&cluster);
    let of_eat = || {
        [
            identities(&cluster, "crd"),
            identities(&cluster, &format!("deployment,pod,sandbox,swp,sandboxtemplate,sa -n {SYSTEM}")),
        ]
    };
    let before = of_eat();

    let refusal =
        refused(&cluster, "sandbox up").lists("problems", &["foreign-controller Deployment agent-sandbox-controller"]);
    assert_eq!(refusal.json()["outcome"], "refused");
    cluster.k3d("sandbox up").exits(1).says(&[
        EAT_IMAGE,
        "Nothing was changed",
        "k3d-gpu sandbox up --adopt",
        "remove agent-sandbox",
    ]);
    assert!(!cluster.has("namespace agent-sandbox"));
    assert_eq!(cluster.k3d("sandbox owner").ok().stdout, "other\n");

    let writes = cluster.writes_during(|| drop(cluster.k3d("sandbox up --adopt").ok()));
    let of_profile =
        |write: &String| write.contains("/namespaces/agent-sandbox/") || write.contains("/namespaces/agent-sandbox?");
    let only_asks = |write: &String| write.contains("/leases") || write.contains("selfsubjectaccessreviews");
    assert!(
        writes.iter().any(of_profile) && writes.iter().all(|write| of_profile(write) || only_asks(write)),
        "{writes:#?}"
    );
    assert_eq!(cluster.get("swp python-ecores -n agent-sandbox")["status"]["readyReplicas"], 1);
    cluster.k3d("sandbox status").ok().says(&[EAT_IMAGE, "not k3d-gpu's"]);
    assert_eq!(cluster.k3d("sandbox run -- echo adopted").ok().stdout, "adopted\n");

    let kept = [
        EAT_IMAGE,
        "Sandbox agent-sandbox-system/python-pool-",
        "python-sandbox-template",
        "SandboxWarmPool agent-sandbox-system/python-pool",
    ];
    cluster.k3d("sandbox down").ok().says(&kept).says(&["Pod agent-sandbox-system/sandbox-router-"]);
    assert!(!cluster.has("namespace agent-sandbox"));
    cluster.k3d("sandbox down --strict").exits(1);
    assert_eq!(of_eat(), before);
}

#[test]
fn crds_with_helms_marks_stop_up_and_survive_down() {
    let cluster = SharedCluster::empty();
    let marks =
        json!({"metadata": {"labels": {LABEL: "Helm"}, "annotations": {"meta.helm.sh/release-name": "theirs"}}});
    cluster.apply(&Vec::from_iter(crds().into_iter().map(|crd| merged(crd, marks.clone()))));
    cluster.await_crds();
    refused(&cluster, "sandbox up").says(&CRDS).says(&["theirs", "cannot help"]);
    refused(&cluster, "sandbox up --reclaim");
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox down").ok().says(&CRDS))), [""; 0]);
    assert_eq!(cluster.list("crd").len(), 4);
}

#[test]
fn on_an_empty_cluster_up_installs_and_labels_and_down_removes_everything() {
    let cluster = SharedCluster::empty();
    assert_eq!(cluster.k3d("sandbox owner").ok().stdout, "none\n");
    cluster.k3d("sandbox status").exits(1).says(&["k3d-gpu sandbox up"]);
    let plan = cluster.writes_during(|| drop(cluster.k3d("sandbox up --dry-run").ok().says(&["would create"])));
    assert!(plan.iter().all(|write| write.contains("dryRun")), "{plan:#?}");

    cluster.k3d("sandbox up").ok().says(&["target: k3d-", "1 of 1 ready"]);
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up").ok())), [""; 0]);
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up --adopt").ok())), [""; 0]);
    for object in
        cluster.list("crd").into_iter().chain([cluster.get(CONTROLLER), cluster.get(&format!("namespace {SYSTEM}"))])
    {
        assert_eq!(object["metadata"]["labels"][LABEL], "k3d-gpu", "{}", name(&object));
    }
    assert_eq!(cluster.k3d("sandbox owner").ok().stdout, "k3d-gpu\n");

    cluster.apply(&[pod(SYSTEM, "router")]);
    cluster.await_ready(&format!("pod router -n {SYSTEM}"));
    cluster
        .k3d("sandbox down -o json")
        .ok()
        .lists("kept", &["workload Pod router", "in-use Deployment", "in-use CustomResourceDefinition"]);
    assert!(cluster.has(CONTROLLER) && !cluster.has("namespace agent-sandbox"));

    cluster.kubectl(&format!("delete pod router -n {SYSTEM}"));
    cluster.k3d("sandbox up").ok();
    let plan =
        cluster.writes_during(|| drop(cluster.k3d("sandbox down --dry-run --strict").ok().says(&["would delete"])));
    assert!(plan.iter().all(|write| write.contains("dryRun")), "{plan:#?}");
    cluster.k3d("sandbox down --strict").ok();
    assert_nothing_remains(&cluster);
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox down --strict").ok())), [""; 0]);
}

#[test]
fn adopt_needs_a_controller_with_extensions_and_v1beta1() {
    let cluster = SharedCluster::empty();
    refused(&cluster, "sandbox up --adopt").lists("problems", &["no-controller"]);
    cluster.k3d("sandbox down --adopt").exits(2);
    assert_eq!(cluster.k3d("sandbox status --adopt -o json").exits(2).entries("problems"), ["usage  "]);

    let old_crds: Vec<Value> = serde_json::from_str(&json!(crds()).to_string().replace("v1beta1", "v1alpha1")).unwrap();
    cluster.apply(&[vec![namespace(SYSTEM)], old_crds, controller_in(SYSTEM, EAT_IMAGE)].concat());
    let not_served = [
        "version-not-served CustomResourceDefinition sandboxtemplates",
        "version-not-served CustomResourceDefinition sandboxwarmpools",
    ];
    refused(&cluster, "sandbox up --adopt").lists("problems", &not_served).says(&["v1beta1"]);

    cluster.kubectl("delete crd --all");
    cluster.apply(&crds());
    for arguments in [r#"["--leader-elect=true"]"#, r#"["--extensions=false"]"#] {
        cluster.kubectl(&format!(r#"patch {CONTROLLER} --type json -p '[{{"op":"replace","path":"/spec/template/spec/containers/0/args","value":{arguments}}}]'"#));
        refused(&cluster, "sandbox up --adopt")
            .lists("problems", &["no-extensions Deployment"])
            .says(&["--extensions"]);
    }
}

#[test]
fn a_denied_read_stops_down_after_the_profile_and_before_the_manifest() {
    let cluster = SharedCluster::with_sandboxes("");
    let proxy = Proxy::to(&cluster);
    for (path, code) in
        [("v1beta1/sandboxes?", 403), ("v1beta1/sandboxclaims?", 404), ("agent-sandbox-system/pods?", 403)]
    {
        proxy.rule(move |seen| seen.uri.contains(path).then_some(Fault::Status(code)));
        run(&mut proxy.command(&cluster, "sandbox down")).exits(1).says(&["cannot list"]);
        assert!(cluster.has(CONTROLLER) && cluster.list("crd").len() == 4);
        assert!(!cluster.has("swp python-ecores -n agent-sandbox"));
    }

    let groups =
        ["", "apps", "batch", "apiextensions.k8s.io", "rbac.authorization.k8s.io", "networking.k8s.io", "node.k8s.io"];
    let reader = cluster
        .user_with("reader", json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list", "watch"]}]));
    refused(&cluster, &format!("sandbox down --kubeconfig {reader}")).lists("problems", &["forbidden"]);
}

#[test]
fn a_user_who_may_not_make_every_change_makes_none() {
    let cluster = SharedCluster::empty();
    let reads = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
    let user = cluster.user_with(
        "partial",
        json!([reads, {"apiGroups": ["", "apiextensions.k8s.io"], "resources": ["*"], "verbs": ["*"]}]),
    );
    let ran = cluster.k3d(&format!("sandbox up -o json --kubeconfig {user}")).exits(1).says(&["without the lock"]);
    ran.lists("problems", &["forbidden ClusterRole", "forbidden Deployment", "forbidden SandboxWarmPool"]);
    assert_nothing_remains(&cluster);
}
