//! Objects as other people and other installers make them.

use std::sync::LazyLock;

use super::*;

pub const EAT_IMAGE: &str = "registry.k8s.io/agent-sandbox/agent-sandbox-controller:v0.5.0";
pub const PAUSE: &str = k3d_gpu::cluster::local::images::PAUSE;
pub const PROFILE: &str = "agent-sandbox";
pub const SYSTEM: &str = "agent-sandbox-system";
pub const CRDS: [&str; 4] = [
    "sandboxes.agents.x-k8s.io",
    "sandboxclaims.extensions.agents.x-k8s.io",
    "sandboxtemplates.extensions.agents.x-k8s.io",
    "sandboxwarmpools.extensions.agents.x-k8s.io",
];

pub fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The manifest as kubectl would apply it: with no label of ours.
pub fn manifest() -> Vec<Value> {
    static MANIFEST: LazyLock<Vec<Value>> = LazyLock::new(|| yaml(k3d_gpu::cluster::share::MANIFEST.text));
    MANIFEST.clone()
}

/// For tests that install again and again: the schemas would be most of their time, in the API server above all.
pub fn schemaless_manifest() -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        let mut objects = manifest();
        for schema in objects.iter_mut().filter_map(|it| it.pointer_mut("/spec/versions/0/schema/openAPIV3Schema")) {
            *schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        }
        objects.iter().map(Value::to_string).collect()
    });
    &TEXT
}

pub fn crds() -> Vec<Value> {
    manifest().into_iter().filter(|it| it["kind"] == "CustomResourceDefinition").collect()
}

/// Upstream's own, where the outside data is at hand.
pub fn upstream_crds(version: &str) -> Option<Vec<Value>> {
    let folder = outside_data(&format!("agent-sandbox/{version}"))?;
    let file =
        |crd: &str| crd.split_once('.').map(|(plural, group)| folder.join(format!("{group}_{plural}.yaml"))).unwrap();
    Some(CRDS.map(|crd| yaml_file(&file(crd))).into())
}

/// The controller and its rights, without CRDs or a namespace.
pub fn controller_in(namespace: &str, image: &str) -> Vec<Value> {
    let own = |it: &Value| !["CustomResourceDefinition", "Namespace"].contains(&text(&it["kind"]));
    let moved = json!(Vec::from_iter(manifest().into_iter().filter(own))).to_string().replace(SYSTEM, namespace);
    serde_json::from_str(&moved.replace(&pinned_image(), image)).unwrap()
}

pub fn pinned_image() -> String {
    k3d_gpu::cluster::share::image("controller").unwrap()
}

pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str, rest: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}), rest)
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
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

pub fn pod_spec() -> Value {
    json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": PAUSE}]})
}

pub fn pod(namespace: &str, name: &str) -> Value {
    object("v1", "Pod", namespace, name, json!({"spec": pod_spec()}))
}

pub fn deployment(namespace: &str, name: &str, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec()});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", "Deployment", namespace, name, json!({"spec": spec}))
}

pub fn volume_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}})
}

pub fn sandbox(namespace: &str, name: &str) -> Value {
    object(
        "agents.x-k8s.io/v1beta1",
        "Sandbox",
        namespace,
        name,
        json!({"spec": {"podTemplate": {"spec": pod_spec()}}}),
    )
}

fn extension(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    object("extensions.agents.x-k8s.io/v1beta1", kind, namespace, name, json!({"spec": spec}))
}

pub fn template(namespace: &str, name: &str) -> Value {
    extension("SandboxTemplate", namespace, name, json!({"podTemplate": {"spec": pod_spec()}}))
}

pub fn pool(namespace: &str, name: &str, template: &str, replicas: usize) -> Value {
    extension(
        "SandboxWarmPool",
        namespace,
        name,
        json!({"replicas": replicas, "sandboxTemplateRef": {"name": template}}),
    )
}

pub fn claim(namespace: &str, name: &str, pool: &str) -> Value {
    extension("SandboxClaim", namespace, name, json!({"warmPoolRef": {"name": pool}}))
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
