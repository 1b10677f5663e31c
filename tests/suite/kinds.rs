//! `sandbox down` among kinds of the same name, and among volumes.

use crate::support::{fixtures::*, *};

const UP: &str = "sandbox up --no-wait --controller upstream";

#[test]
fn what_a_like_named_kind_of_another_group_owns_is_kept() {
    let cluster = SharedCluster::for_many_installs();
    cluster.k3d(UP).ok();
    cluster.apply(&[crd("a.example.com", "Bucket", "Cluster"), crd("b.example.com", "Bucket", "Namespaced")]);
    cluster.await_crds();
    cluster.apply(&[json!({"apiVersion": "a.example.com/v1", "kind": "Bucket", "metadata": {"name": "photos"}})]);
    let uid = &cluster.get("buckets.a.example.com photos")["metadata"]["uid"];
    let owner = json!({"apiVersion": "a.example.com/v1", "kind": "Bucket", "name": "photos", "uid": uid});
    cluster.apply(&[object("v1", "Secret", PROFILE, "access", json!({"metadata": {"ownerReferences": [owner]}}))]);
    cluster.k3d("sandbox down -o json").ok().lists("kept", &["namespace-content Secret access"]);
    assert!(cluster.has("secret access -n agent-sandbox"));
}

#[test]
fn an_event_of_another_group_is_someones_data() {
    let cluster = SharedCluster::for_many_installs();
    cluster.k3d(UP).ok();
    cluster.apply(&[crd("example.com", "Event", "Namespaced")]);
    cluster.await_crds();
    cluster.apply(&[object("example.com/v1", "Event", PROFILE, "launch", json!({}))]);
    cluster.k3d("sandbox down -o json").ok().lists("kept", &["namespace-content Event launch"]);
    assert!(cluster.has("events.example.com launch -n agent-sandbox"));
}

fn a_claim_keeps_the_volume_that(declare: impl Fn(&mut Value)) {
    let cluster = SharedCluster::with_controller();
    let with_volume = |template: &mut Value| {
        container_in(template)["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        declare(template);
    };
    cluster.use_profile(with_volume, &[]);
    cluster.k3d("sandbox up --cpu 200m").ok();
    let kept = cluster.keep();
    cluster.k3d(&format!("sandbox exec {kept} -- touch /data/precious")).ok();
    // The template no longer tells of it.
    cluster.use_profile(|_| {}, &[]);
    let down = || {
        cluster.k3d("sandbox down -o json").ok().lists("kept", &[&format!("claim-has-volume SandboxClaim {kept}")]);
        cluster.k3d(&format!("sandbox exec {kept} -- test -e /data/precious")).ok();
    };
    down();
    cluster.k3d("sandbox up --cpu 200m").ok();
    down();
    cluster.k3d(&format!("sandbox rm {kept}")).ok();
    cluster.k3d("sandbox down --strict").ok();
}

#[test]
fn a_claim_whose_volume_comes_from_the_template_is_kept() {
    a_claim_keeps_the_volume_that(|template| {
        template["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": volume_spec()}]);
    });
}

#[test]
fn a_claim_whose_volume_comes_from_its_pod_is_kept() {
    a_claim_keeps_the_volume_that(|template| {
        let volume = json!({"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": volume_spec()}}});
        template["spec"]["podTemplate"]["spec"]["volumes"] = json!([volume]);
    });
}

#[test]
fn a_volume_that_the_profile_declares_is_kept() {
    let cluster = SharedCluster::for_many_installs();
    cluster.use_profile(
        |_| {},
        &[object("v1", "PersistentVolumeClaim", PROFILE, "cache", json!({"spec": volume_spec()}))],
    );
    cluster.k3d(UP).ok();
    let report =
        cluster.k3d("sandbox down -o json").ok().lists("kept", &["claim-has-volume PersistentVolumeClaim"]).json();
    assert!(cluster.get("pvc cache -n agent-sandbox")["metadata"]["uid"].is_string());
    let kept = items(&report["kept"]).iter().find(|kept| kept["object"]["name"] == "cache").unwrap();
    cluster.paste(&cluster.command(""), text(&kept["evidence"]).split('`').nth(1).unwrap()).ok();
    cluster.k3d("sandbox down --strict").ok();
}
