//! Objects as other people and other installers make them.

pub(crate) use super::shared::*;
use super::*;

pub const EAT_IMAGE: &str = "registry.k8s.io/agent-sandbox/agent-sandbox-controller:v0.5.0";

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn sandbox_of(claim: &Value) -> String {
    text(&claim["status"]["sandbox"]["name"]).into()
}

/// Of a kind with no schema, in version v1.
pub fn crd(group: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let spec =
        json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let metadata = json!({"name": format!("{plural}.{group}")});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
}

/// A policy that lets these resources be created only where the expression holds, and its binding.
pub fn policy(name: &str, resources: &[&str], expression: &str) -> [Value; 2] {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE"]});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
    let of_kind = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    [
        of_kind("ValidatingAdmissionPolicy", spec),
        of_kind("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]})),
    ]
}

/// The sandbox's own container in a template.
pub fn container_in(template: &mut Value) -> &mut Value {
    &mut template["spec"]["podTemplate"]["spec"]["containers"][0]
}

/// Installs as Intel's Enterprise Agent Toolkit does, with the built-in controller under v0.5.0's name.
pub fn install_eat(cluster: &Cluster) {
    cluster.import_controller_as(EAT_IMAGE);
    cluster.apply(
        &[vec![namespace(SYSTEM)], upstream_crds("v0.5.0").unwrap_or_else(crds), controller_in(SYSTEM, EAT_IMAGE)]
            .concat(),
    );
    cluster.await_crds();
    let template_name = "python-sandbox-template";
    cluster.apply(&[
        deployment(SYSTEM, "sandbox-router", 1),
        template(SYSTEM, template_name),
        pool(SYSTEM, "python-pool", template_name, 1),
    ]);
    eventually("EAT's pool", || cluster.get(&format!("swp python-pool -n {SYSTEM}"))["status"]["readyReplicas"] == 1);
}

/// What is left of an install: the names of its objects that are not in a namespace.
pub fn remains(cluster: &Cluster) -> Vec<String> {
    let kinds =
        "crd,namespace,clusterrole,clusterrolebinding,validatingadmissionpolicy,validatingadmissionpolicybinding";
    let names = cluster.kubectl(&format!("get {kinds} -o name")) + &cluster.kubectl("get lease -n kube-system -o name");
    names.lines().filter(|name| name.contains("sandbox") || name.contains("k3d-gpu")).map(Into::into).collect()
}

#[track_caller]
pub fn assert_nothing_remains(cluster: &Cluster) {
    assert_eq!(remains(cluster), [""; 0]);
}

/// Asserts that a command fails with no write at all, and returns its JSON run.
#[track_caller]
pub fn refused(cluster: &Cluster, line: &str) -> Ran {
    let mut ran = None;
    assert_eq!(cluster.writes_during(|| ran = Some(cluster.k3d(&format!("{line} -o json")))), [""; 0]);
    ran.unwrap().exits(1)
}

/// The UID and the generation of each object: equal ones were neither replaced nor changed in spec.
pub fn identities(cluster: &Cluster, what: &str) -> Vec<Value> {
    let identity = |meta: &Value| {
        json!([meta["name"], meta["uid"], meta["generation"], meta["labels"], meta["deletionTimestamp"]])
    };
    cluster.list(what).iter().map(|it| identity(&it["metadata"])).collect()
}
