//! The labels and annotations that installers leave.

use kube::api::ObjectMeta;

use super::verdict::{Basis, LABEL, Owner, US};
use crate::k8s::{meta::Meta, names::is_dns_label};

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

pub(crate) fn owner(meta: &ObjectMeta) -> Option<Owner> {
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
            basis: Basis::Mark,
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
        Some(Owner { evidence: format!("owner reference to {name}"), name, basis: Basis::Mark, removal: None })
    })
}
