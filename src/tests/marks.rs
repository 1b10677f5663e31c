//! Each installer's marks, and the harmless thing that looks like them.

use crate::{
    object::Object,
    ownership::{judge::judge, verdict::LABEL},
};

use serde_json::{Value, json};

use super::fixtures::*;

fn owner(metadata: Value) -> Option<String> {
    let object = Object::parse(merged(deployment(SYSTEM, "controller", 1), json!({"metadata": metadata}))).unwrap();
    judge(&object).owner().map(|owner| owner.name.clone())
}

fn mark(text: &str) -> Value {
    let (place, rest) = text.split_once(' ').unwrap();
    let (key, value) = rest.split_once('=').unwrap();
    json!({if place == "L" { "labels" } else { "annotations" }: {key: value}})
}

#[test]
fn labels_and_annotations() {
    for (installer, marked, look_alike) in [
        ("Helm", "L app.kubernetes.io/managed-by=Helm", "L helm.sh/chart=agent-sandbox-0.5.0"),
        ("Helm release \"x\"", "A meta.helm.sh/release-name=x", "A helm.sh/resource-policy=keep"),
        ("Argo CD", "A argocd.argoproj.io/tracking-id=x:apps/Deployment:a/b", "L app.kubernetes.io/instance=x"),
        ("Flux Kustomization", "L kustomize.toolkit.fluxcd.io/name=x", "A kustomize.toolkit.fluxcd.io/prune=disabled"),
        ("Flux HelmRelease", "L helm.toolkit.fluxcd.io/name=x", "A helm.toolkit.fluxcd.io/driftDetection=disabled"),
        ("kapp", "L kapp.k14s.io/app=1", "A kapp.k14s.io/change-group=x"),
        ("OLM", "L olm.managed=true", "L olm.managed.example.com=true"),
        ("OLM", "L operators.coreos.com/x.y=", "L monitoring.coreos.com/x=y"),
        ("OLM", "A operatorframework.io/installed-alongside-1=x", "A operatorframework.io/suggested-namespace=x"),
        ("OLM extension", "L olm.operatorframework.io/owner-name=x", "L owner-name=x"),
        ("k3s addon", "A objectset.rio.cattle.io/owner-name=x", "A field.cattle.io/projectId=x"),
        ("Fleet", "L objectset.rio.cattle.io/hash=1", "A cattle.io/status={}"),
        ("pulumi", "L app.kubernetes.io/managed-by=pulumi", "A app.kubernetes.io/managed-by=pulumi"),
        ("kustomize", "L app.kubernetes.io/managed-by=kustomize-v5", "A controller-gen.kubebuilder.io/version=v0.19.0"),
        ("kustomize", "A config.kubernetes.io/origin=path: x", "A deployment.kubernetes.io/revision=2"),
        ("ApplySet", "L applyset.kubernetes.io/part-of=x", "A kubectl.kubernetes.io/last-applied-configuration={}"),
        ("addon manager", "L addonmanager.kubernetes.io/mode=Reconcile", "L velero.io/restore-name=x"),
    ] {
        let ours = || json!({"labels": {LABEL: "k3d-gpu"}});
        assert!(owner(merged(ours(), mark(marked))).is_some_and(|name| name.contains(installer)), "{marked}");
        assert_eq!(owner(merged(ours(), mark(look_alike))), None, "{look_alike}");
    }
    let parent = json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "name": "x", "uid": "1"});
    assert_eq!(owner(json!({"ownerReferences": [parent]})).unwrap(), "ClusterServiceVersion \"x\"");
}

#[test]
fn a_manager_counts_by_what_it_holds() {
    let image =
        json!({"f:spec": {"f:template": {"f:spec": {"f:containers": {"k:{\"name\":\"main\"}": {"f:image": {}}}}}}});
    let by = |manager: &str, fields: &Value, subresource: &str| {
        owner(json!({"managedFields": [{"manager": manager, "fieldsV1": fields, "subresource": subresource}]}))
    };
    for (manager, installer) in [
        ("helm", "Helm"),
        ("argocd-controller", "Argo CD"),
        ("kustomize-controller", "Flux"),
        ("helm-controller", "Flux"),
        ("kapp", "kapp"),
        ("olm", "OLM"),
        ("catalog", "OLM"),
        ("deploy@node", "k3s"),
        ("fleetagent", "Fleet"),
        ("Terraform", "Terraform"),
        ("HashiCorp", "Terraform"),
        ("pulumi-kubernetes-1a2b", "Pulumi"),
        ("pulumi-resource-kubernetes", "Pulumi"),
        ("OpenAPI-Generator", "Ansible"),
        ("never-heard-of", "never-heard-of"),
    ] {
        assert!(by(manager, &image, "").is_some_and(|name| name.contains(installer)), "{manager}");
        assert_eq!(
            by(manager, &json!({"f:spec": {"f:replicas": {}}, "f:metadata": {"f:labels": {}}}), ""),
            None,
            "{manager}"
        );
        assert_eq!(by(manager, &image, "scale"), None, "{manager}");
    }
    for harmless in [
        "kubectl",
        "kubectl-client-side-apply",
        "kubectl-create",
        "kubectl-replace",
        "kubectl-rollout",
        "kube-controller-manager",
        "k3s",
    ] {
        assert_eq!(by(harmless, &image, ""), None, "{harmless}");
    }
}
