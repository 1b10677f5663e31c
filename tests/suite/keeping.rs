//! What `sandbox down` keeps, and what stops `up`.

use std::process::Stdio;

use crate::support::{fixtures::*, *};

#[test]
fn a_namespace_that_was_there_before_and_an_unrelated_crd_survive() {
    let cluster = SharedCluster::empty();
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Sandbox", "plural": "sandboxes"}, "versions": [version]});
    let unrelated = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "sandboxes.example.com"}, "spec": spec});
    cluster.apply(&[
        namespace(PROFILE),
        object("v1", "PersistentVolumeClaim", PROFILE, "data", json!({"spec": volume_spec()})),
        unrelated,
    ]);
    cluster.await_crds();
    cluster.apply(&[object("example.com/v1", "Sandbox", "default", "other-kind", json!({}))]);

    cluster.k3d("sandbox up").ok();
    assert_eq!(cluster.k3d("sandbox down -o json").ok().entries("kept"), ["unmarked Namespace agent-sandbox"]);
    assert!(
        cluster.has("pvc data -n agent-sandbox")
            && cluster.has("sandboxes.example.com other-kind")
            && !cluster.has(CONTROLLER)
    );
    assert!(cluster.get("namespace agent-sandbox")["metadata"]["labels"][LABEL].is_null());
    assert!(cluster.list("pod -n agent-sandbox").is_empty());
}

#[test]
fn others_objects_are_kept_and_named_one_reason_at_a_time() {
    let cluster = SharedCluster::with_sandboxes("");
    let down = || cluster.k3d("sandbox down -o json").ok();
    let marked = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "jobs"}}});
    let with_volume =
        json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": volume_spec()}]}});
    let on_our_pool = |name| claim(PROFILE, name, "python-ecores");
    cluster.apply(&[
        on_our_pool("plain"),
        merged(on_our_pool("flux"), marked),
        merged(on_our_pool("stores"), with_volume),
        template(PROFILE, "colleagues"),
    ]);
    cluster.await_ready("sandboxclaim flux -n agent-sandbox");
    let kept = [
        "sandbox-object SandboxClaim flux",
        "claim-has-volume SandboxClaim stores",
        "sandbox-object SandboxTemplate colleagues",
    ];
    let needed = [
        "in-use SandboxTemplate python-ecores",
        "in-use NetworkPolicy",
        "in-use CustomResourceDefinition",
        "namespace-not-empty",
    ];
    down()
        .lists("changes", &["deleted SandboxClaim plain", "deleted SandboxWarmPool"])
        .lists("kept", &kept)
        .lists("kept", &needed);
    assert!(
        is_ready(&cluster.get("sandboxclaim flux -n agent-sandbox"))
            && cluster.has("sandboxtemplate colleagues -n agent-sandbox")
    );
    cluster.k3d("sandbox rm flux").exits(1).says(&["Flux"]);

    cluster.kubectl("delete sandboxclaim,sandboxtemplate --all -n agent-sandbox");
    cluster.apply(&[deployment(SYSTEM, "router", 0), object("v1", "ConfigMap", PROFILE, "notes", json!({}))]);
    down().lists("kept", &["workload Deployment router", "namespace-content ConfigMap notes", "in-use Deployment"]);

    cluster.kubectl(&format!("delete deployment router -n {SYSTEM}"));
    let mut second = deployment("team-b", "their-controller", 0);
    second["spec"]["template"]["spec"]["containers"][0]["image"] = EAT_IMAGE.into();
    cluster.apply(&[namespace("team-b"), second]);
    down().lists(
        "kept",
        &["foreign-controller Deployment their-controller", "in-use ClusterRole ", "in-use CustomResourceDefinition"],
    );
    refused(&cluster, "sandbox up").says(&["team-b/their-controller"]);

    cluster.kubectl("delete deployment their-controller -n team-b");
    cluster.apply(&[object("v1", "Secret", SYSTEM, "theirs", json!({}))]);
    down()
        .lists("kept", &["namespace-content Secret theirs"])
        .lists("changes", &["deleted CustomResourceDefinition", "deleted Deployment"]);
    assert_eq!(remains(&cluster), ["namespace/agent-sandbox", "namespace/agent-sandbox-system"]);
    assert!(cluster.has(&format!("secret theirs -n {SYSTEM}")) && cluster.has("configmap notes -n agent-sandbox"));

    cluster.kubectl(&format!("delete secret theirs -n {SYSTEM}"));
    let service = json!({"namespace": "default", "name": "absent"});
    let spec = json!({"group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service, "insecureSkipTLSVerify": true});
    cluster.apply(&[json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.broken.example.com"}, "spec": spec})]);
    eventually("stale discovery", || cluster.k3d("sandbox down --dry-run").stdout.contains("broken.example.com"));
    down().lists("kept", &["discovery-failed Namespace agent-sandbox-system"]);
}

#[test]
fn finalizers_are_named_and_never_stripped() {
    let cluster = SharedCluster::with_sandboxes("");
    let hold = |what: &str, held: bool| {
        cluster.patch(what, json!({"metadata": {"finalizers": held.then_some(["example.com/hold"])}}))
    };
    hold("swp python-ecores -n agent-sandbox", true);
    cluster
        .k3d("sandbox down --timeout 6s -o json")
        .exits(1)
        .lists("problems", &["timeout SandboxWarmPool"])
        .says(&["example.com/hold"]);
    assert!(cluster.has(CONTROLLER) && cluster.list("crd").len() == 4);
    hold("swp python-ecores -n agent-sandbox", false);

    for what in [&*format!("crd {}", CRDS[1]), "namespace agent-sandbox"] {
        hold(what, true);
        cluster.kubectl(&format!("delete {what} --wait=false"));
        refused(&cluster, "sandbox up").lists("problems", &["terminating"]).says(&["example.com/hold"]);
        hold(what, false);
    }
    cluster.k3d("sandbox up").ok();
}

#[test]
fn beside_ten_thousand_sandboxes_down_stays_small_and_brief() {
    let count = 10_000;
    let cluster = Cluster::up();
    cluster.make_installs_cheap();
    // This controller's image cannot be pulled, so nobody makes pods for them.
    cluster.k3d("sandbox up --no-wait --controller upstream").ok();
    // Most of it is the program's own file.
    let (_, beside_none) =
        with_peak_memory(&cluster.command("sandbox down --dry-run -o json"), Stdio::null(), Stdio::piped());
    cluster.create_all((0..count).map(|index| sandbox("default", &format!("theirs-{index}"))));

    let (text, _) = with_peak_memory(&cluster.command("sandbox down --dry-run"), Stdio::null(), Stdio::piped());
    assert!(text.ok().says(&["10000 in all"]).stdout.lines().count() < 50);
    let (json, megabytes) = with_peak_memory(&cluster.command("sandbox down -o json"), Stdio::null(), Stdio::piped());
    assert_eq!(
        json.ok().entries("kept").iter().filter(|entry| entry.starts_with("sandbox-object Sandbox theirs-")).count(),
        count
    );
    assert!(megabytes - beside_none < 24.0, "{megabytes} MB, and {beside_none} MB beside none");
}
