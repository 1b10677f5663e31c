//! Objects as other people make them, and outside data. The suite has this file too.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use k3d_gpu::{testing, testing::text};
use serde_json::{Value, json};

pub(crate) const PAUSE: &str = testing::PAUSE;
pub(crate) const PROFILE: &str = "agent-sandbox";
pub(crate) const SYSTEM: &str = "agent-sandbox-system";
pub(crate) const CRDS: [&str; 4] = [
    "sandboxes.agents.x-k8s.io",
    "sandboxclaims.extensions.agents.x-k8s.io",
    "sandboxtemplates.extensions.agents.x-k8s.io",
    "sandboxwarmpools.extensions.agents.x-k8s.io",
];

pub(crate) fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

/// The manifest as kubectl would apply it: with no label of ours.
pub(crate) fn manifest() -> Vec<Value> {
    static MANIFEST: LazyLock<Vec<Value>> = LazyLock::new(|| yaml(testing::MANIFEST.text));
    MANIFEST.clone()
}

/// For tests that install again and again: the schemas would be most of their time, in the API server above all.
pub(crate) fn schemaless_manifest() -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        let mut objects = manifest();
        for schema in objects.iter_mut().filter_map(|it| it.pointer_mut("/spec/versions/0/schema/openAPIV3Schema")) {
            *schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        }
        objects.iter().map(Value::to_string).collect()
    });
    &TEXT
}

pub(crate) fn crds() -> Vec<Value> {
    manifest().into_iter().filter(|it| it["kind"] == "CustomResourceDefinition").collect()
}

/// Upstream's own, where the outside data is at hand.
pub(crate) fn upstream_crds(version: &str) -> Option<Vec<Value>> {
    let folder = outside_data(&format!("agent-sandbox/{version}"))?;
    let file =
        |crd: &str| crd.split_once('.').map(|(plural, group)| folder.join(format!("{group}_{plural}.yaml"))).unwrap();
    Some(CRDS.map(|crd| yaml_file(&file(crd))).into())
}

/// The controller and its rights, without CRDs or a namespace.
pub(crate) fn controller_in(namespace: &str, image: &str) -> Vec<Value> {
    let own = |it: &Value| !["CustomResourceDefinition", "Namespace"].contains(&text(&it["kind"]));
    let moved = json!(Vec::from_iter(manifest().into_iter().filter(own))).to_string().replace(SYSTEM, namespace);
    serde_json::from_str(&moved.replace(&pinned_image(), image)).unwrap()
}

pub(crate) fn pinned_image() -> String {
    testing::image("controller").unwrap()
}

pub(crate) fn object(api_version: &str, kind: &str, namespace: &str, name: &str, rest: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}), rest)
}

pub(crate) fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub(crate) fn pod_spec() -> Value {
    json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": PAUSE}]})
}

pub(crate) fn pod(namespace: &str, name: &str) -> Value {
    object("v1", "Pod", namespace, name, json!({"spec": pod_spec()}))
}

pub(crate) fn deployment(namespace: &str, name: &str, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec()});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", "Deployment", namespace, name, json!({"spec": spec}))
}

pub(crate) fn volume_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}})
}

pub(crate) fn sandbox(namespace: &str, name: &str) -> Value {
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

pub(crate) fn template(namespace: &str, name: &str) -> Value {
    extension("SandboxTemplate", namespace, name, json!({"podTemplate": {"spec": pod_spec()}}))
}

pub(crate) fn pool(namespace: &str, name: &str, template: &str, replicas: usize) -> Value {
    extension(
        "SandboxWarmPool",
        namespace,
        name,
        json!({"replicas": replicas, "sandboxTemplateRef": {"name": template}}),
    )
}

pub(crate) fn claim(namespace: &str, name: &str, pool: &str) -> Value {
    extension("SandboxClaim", namespace, name, json!({"warmPoolRef": {"name": pool}}))
}

pub(crate) fn repository() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

/// Outside test data, where this checkout has it beside it.
pub(crate) fn outside_data(path: &str) -> Option<PathBuf> {
    let found = Some(repository().join("../shared/data").join(path)).filter(|path| path.exists());
    if found.is_none() {
        tell(&format!("../shared/data/{path} is missing, so nothing is checked against it"));
    }
    found
}

/// Shown even when the test passes.
pub(crate) fn tell(note: &str) {
    // The test harness holds back what `eprintln` writes.
    let mut stderr = std::io::stderr();
    writeln!(stderr, "note: {}: {note}", std::thread::current().name().unwrap_or_default()).unwrap();
}

pub(crate) fn yaml(text: &str) -> Vec<Value> {
    testing::documents(text, "a test's YAML").unwrap()
}

pub(crate) fn yaml_file(path: &Path) -> Value {
    yaml(&std::fs::read_to_string(path).unwrap()).remove(0)
}
