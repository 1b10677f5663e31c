//! The verdict on one object, by the labels and annotations that installers leave. `docs/concepts/ownership.md` states
//! the rules.

use kube::api::ObjectMeta;

use super::{
    managers,
    verdict::{EvidenceKind, LABEL, Owner, Title, US, Verdict, labelled},
};
use crate::k8s::{Meta, Object, names::is_dns_label};

/// A key that ends in `/` or `-` matches as a prefix. In a name, `{}` is the value of the mark.
/// The first match wins, so tools that drive Helm stand before it.
const MARKS: &[(&str, &str)] = &[
    ("helm.toolkit.fluxcd.io/name", "Flux HelmRelease \"{}\""),
    ("kustomize.toolkit.fluxcd.io/name", "Flux Kustomization \"{}\""),
    ("argocd.argoproj.io/tracking-id", "Argo CD application \"{}\""),
    ("objectset.rio.cattle.io/owner-name", "k3s addon \"{}\""),
    ("objectset.rio.cattle.io/hash", "Rancher Fleet or k3s"),
    (HELM_RELEASE, "Helm release \"{}\""),
    ("meta.helm.sh/release-namespace", "a Helm release in namespace {}"),
    ("kapp.k14s.io/app", "kapp"),
    ("kapp.k14s.io/identity", "kapp"),
    ("olm.owner", "OLM operator \"{}\""),
    ("olm.managed", "OLM"),
    ("operators.coreos.com/", "OLM"),
    ("operatorframework.io/installed-alongside-", "OLM"),
    ("olm.operatorframework.io/owner-name", "OLM extension \"{}\""),
    ("olm.operatorframework.io/owner-kind", "OLM"),
    ("applyset.kubernetes.io/part-of", "a kubectl ApplySet"),
    ("addonmanager.kubernetes.io/mode", "the cluster's addon manager"),
    ("config.kubernetes.io/origin", "kustomize"),
    (LABEL, "{}"),
];
const HELM_RELEASE: &str = "meta.helm.sh/release-name";

/// The verdict that an object's own metadata gives. Another's mark beats our label.
pub(crate) fn judge(object: &Object) -> Verdict {
    match owner(&object.meta).or_else(|| managers::owner(object)) {
        Some(owner) => Verdict::Foreign(owner),
        None if labelled(object) => Verdict::Ours(Title::new(object, format!("label {LABEL}={US}"))),
        None => Verdict::Unmarked,
    }
}

fn owner(meta: &ObjectMeta) -> Option<Owner> {
    let labels = meta.labels.iter().flatten().map(|entry| ("label", entry));
    let annotations =
        meta.annotations.iter().flatten().filter(|(key, _)| *key != LABEL).map(|entry| ("annotation", entry));
    let all: Vec<_> = labels.chain(annotations).filter(|(_, (key, value))| !(*key == LABEL && *value == US)).collect();
    let marked = MARKS.iter().find_map(|(mark, name)| {
        let matches = |key: &str| if mark.ends_with(['/', '-']) { key.starts_with(mark) } else { key == *mark };
        let (place, (key, value)) = all.iter().find(|(_, (key, _))| matches(key))?;
        // Argo CD's tracking id goes on after the application's name.
        let short = value.split(':').next().unwrap_or_default();
        let mut owner = Owner {
            name: name.replace("{}", short),
            evidence: format!("{place} {key}={value:.100}"),
            kind: EvidenceKind::Mark,
            removal: None,
        };
        if let Some(namespace) = meta.annotation("meta.helm.sh/release-namespace").filter(|_| *mark == HELM_RELEASE) {
            owner.name.push_str(&format!(" (namespace {namespace})"));
            // People paste this, so it is made only of plain names.
            let plain = value.split('.').all(is_dns_label) && is_dns_label(namespace);
            owner.removal = plain.then(|| format!("helm uninstall {value} -n {namespace}"));
        }
        Some(owner)
    });
    marked.or_else(|| {
        let parent = meta.owner_references.as_ref()?.first()?;
        let name = format!("{} \"{}\"", parent.kind, parent.name);
        Some(Owner { evidence: format!("owner reference to {name}"), name, kind: EvidenceKind::Mark, removal: None })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        fixtures::*,
        k8s::Object,
        ownership::{LABEL, judge},
    };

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
            (
                "Flux Kustomization",
                "L kustomize.toolkit.fluxcd.io/name=x",
                "A kustomize.toolkit.fluxcd.io/prune=disabled",
            ),
            ("Flux HelmRelease", "L helm.toolkit.fluxcd.io/name=x", "A helm.toolkit.fluxcd.io/driftDetection=disabled"),
            ("kapp", "L kapp.k14s.io/app=1", "A kapp.k14s.io/change-group=x"),
            ("OLM", "L olm.managed=true", "L olm.managed.example.com=true"),
            ("OLM", "L operators.coreos.com/x.y=", "L monitoring.coreos.com/x=y"),
            ("OLM", "A operatorframework.io/installed-alongside-1=x", "A operatorframework.io/suggested-namespace=x"),
            ("OLM extension", "L olm.operatorframework.io/owner-name=x", "L owner-name=x"),
            ("k3s addon", "A objectset.rio.cattle.io/owner-name=x", "A field.cattle.io/projectId=x"),
            ("Fleet", "L objectset.rio.cattle.io/hash=1", "A cattle.io/status={}"),
            ("pulumi", "L app.kubernetes.io/managed-by=pulumi", "A app.kubernetes.io/managed-by=pulumi"),
            (
                "kustomize",
                "L app.kubernetes.io/managed-by=kustomize-v5",
                "A controller-gen.kubebuilder.io/version=v0.19.0",
            ),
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
}
