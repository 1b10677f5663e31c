//! What `managedFields` tell: a manager counts by the fields that it holds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde_json::Value;

use super::verdict::{EvidenceKind, Owner, US, labelled};
use crate::{api, id::Kind, k8s::Object};

/// A name that ends in `*` matches as a prefix.
const INSTALLERS: &[(&str, &str)] = &[
    ("helm", "Helm"),
    ("argocd-*", "Argo CD"),
    ("kustomize-controller", "Flux"),
    ("helm-controller", "Flux"),
    ("kapp", "kapp"),
    ("olm", "OLM"),
    ("catalog", "OLM"),
    ("deploy@*", "a k3s addon"),
    ("fleetagent", "Rancher Fleet"),
    ("Terraform", "Terraform"),
    ("HashiCorp", "Terraform"),
    ("terraform-provider-*", "Terraform"),
    ("pulumi-*", "Pulumi"),
];
/// Every Python client writes under this name, the agent-sandbox SDK too, so alone it marks no installer.
const PYTHON_CLIENT: &str = "OpenAPI-Generator";

pub(super) const BY_HAND: [&str; 3] = ["kubectl-set", "kubectl-edit", "kubectl-patch"];
const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";
const NEUTRAL: &[&str] = &[
    US,
    CLIENT_SIDE_APPLY,
    "kubectl",
    "kubectl-annotate",
    "kubectl-create",
    "kubectl-label",
    "kubectl-last-applied",
    "kubectl-replace",
    "kubectl-rollout",
    "before-first-apply",
    "kube-apiserver",
    "kube-controller-manager",
    "clusterrole-aggregation-controller",
    "k3s",
    "velero",
    "velero-server",
];

const IMAGE: &[&str] = &["spec", "template", "spec", "containers", "*", "image"];

/// The fields that make an object what it is.
fn defining(kind: &Kind) -> &'static [&'static [&'static str]] {
    match (&*kind.group, &*kind.name) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet") => &[IMAGE, &["spec", "selector"]],
        ("apiextensions.k8s.io", "CustomResourceDefinition") => &[&["spec", "versions"]],
        ("rbac.authorization.k8s.io", "ClusterRole" | "Role") => &[&["rules"]],
        ("rbac.authorization.k8s.io", "ClusterRoleBinding" | "RoleBinding") => &[&["subjects"]],
        ("", "Service") => &[&["spec", "selector"]],
        ("", "Secret" | "ConfigMap") => &[&["data"]],
        ("networking.k8s.io", "NetworkPolicy") => &[&["spec", "podSelector"]],
        _ if *kind == api::TEMPLATE => &[&["spec", "podTemplate", "spec", "containers", "*", "image"]],
        _ if *kind == api::POOL => &[&["spec", "sandboxTemplateRef"]],
        _ => &[],
    }
}

fn entries(object: &Object) -> impl Iterator<Item = (&str, &Value)> {
    let own = object
        .meta
        .managed_fields
        .iter()
        .flatten()
        .filter(|entry| entry.subresource.as_deref().is_none_or(str::is_empty));
    own.map(|entry| {
        (
            entry.manager.as_deref().unwrap_or_default(),
            entry.fields_v1.as_ref().map_or(&Value::Null, |fields| &fields.0),
        )
    })
}

fn holds(fields: &Value, path: &[&str]) -> bool {
    match (path.split_first(), fields.as_object()) {
        (_, None) => false,
        (None, Some(_)) => true,
        // An empty set stands for the whole of an atomic field.
        (Some((&"*", rest)), Some(items)) => items.is_empty() || items.values().any(|item| holds(item, rest)),
        (Some((name, rest)), Some(_)) => holds(&fields[format!("f:{name}")], rest),
    }
}

/// The managers of the image of one container.
pub(super) fn image_holders<'a>(object: &'a Object, container: &str) -> Vec<&'a str> {
    let key = format!("k:{}", serde_json::json!({"name": container}));
    let holds = |fields: &Value| fields["f:spec"]["f:template"]["f:spec"]["f:containers"][&key]["f:image"].is_object();
    entries(object).filter(|(_, fields)| holds(fields)).map(|(manager, _)| manager).collect()
}

pub(super) fn owner(object: &Object) -> Option<Owner> {
    let paths = defining(&object.id.kind);
    let mut foreign = entries(object).filter(|(manager, _)| !NEUTRAL.contains(manager) && !BY_HAND.contains(manager));
    foreign.find_map(|(manager, fields)| {
        let matches =
            |pattern: &str| pattern.strip_suffix('*').map_or(pattern == manager, |prefix| manager.starts_with(prefix));
        let installer = INSTALLERS.iter().find(|(pattern, _)| matches(pattern)).map(|(_, name)| (*name).to_owned());
        let (name, evidence) = match paths.iter().find(|path| holds(fields, path)) {
            Some(path) => {
                let python = (manager == PYTHON_CLIENT).then(|| "Ansible or another Python client".to_owned());
                let name = installer.or(python).unwrap_or_else(|| format!("field manager \"{manager}\""));
                (name, format!("{} written by {manager}", path.last()?))
            }
            // With no defining field to go by, only a known installer counts.
            None if paths.is_empty() => (installer?, format!("written by {manager}")),
            None => return None,
        };
        Some(Owner { name, evidence, kind: EvidenceKind::Manager, removal: None })
    })
}

/// `managedFields` with kubectl's apply renamed to ours, so that our next apply drops the fields that it no longer
/// states. `None` once we have applied the object ourselves.
pub(crate) fn inherited_fields(object: &Object) -> Option<Vec<ManagedFieldsEntry>> {
    let mut entries = object.meta.managed_fields.clone()?;
    let applied_by = |entry: &ManagedFieldsEntry, manager: &str| {
        entry.manager.as_deref() == Some(manager)
            && (manager == CLIENT_SIDE_APPLY || entry.operation.as_deref() == Some("Apply"))
    };
    if entries.iter().any(|entry| applied_by(entry, US)) {
        return None;
    }
    let entry =
        entries.iter_mut().find(|entry| applied_by(entry, CLIENT_SIDE_APPLY) || applied_by(entry, "kubectl"))?;
    (entry.manager, entry.operation) = (Some(US.into()), Some("Apply".into()));
    Some(entries)
}

/// The fields that our last apply set, and that nobody has changed since.
pub(crate) fn applied_fields(object: &Object) -> &Value {
    let is_our_apply = |entry: &&ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(US) && entry.operation.as_deref() == Some("Apply")
    };
    let entry = object.meta.managed_fields.iter().flatten().find(is_our_apply);
    entry.and_then(|entry| entry.fields_v1.as_ref()).map_or(&Value::Null, |fields| &fields.0)
}

/// The merge patch that ends our hold on a CRD that we widened and did not make. While we hold its versions, a
/// server-side apply of any others conflicts.
pub(crate) fn release_patch(crd: &Object) -> Option<Value> {
    let we_hold = |path: &[&str]| entries(crd).any(|(manager, fields)| manager == US && holds(fields, path));
    if !we_hold(&["spec", "versions"]) || we_hold(&["spec", "group"]) || labelled(crd) {
        return None;
    }
    let others = crd.meta.managed_fields.iter().flatten().filter(|entry| entry.manager.as_deref() != Some(US));
    Some(serde_json::json!({"metadata": {"managedFields": Vec::from_iter(others)}}))
}
