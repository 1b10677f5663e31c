//! Edits a template as JSON. It may be a user's own and not yet validated, and any field that k3d-gpu does not know must
//! reach the server as it is.

use serde_json::{Value, json};

use crate::k8s::Object;

pub(super) const POD_METADATA: &str = "/spec/podTemplate/metadata";
pub(super) const POD_SPEC: &str = "/spec/podTemplate/spec";
pub(super) const CONTAINER: &str = "/spec/podTemplate/spec/containers/0";

pub(super) fn merge_at(template: &mut Object, pointer: &str, patch: &Value) {
    template.body.pointer_mut(pointer).into_iter().for_each(|part| json_patch::merge(part, patch));
}

pub(super) fn set_variable(template: &mut Object, name: &str, value: Option<&str>) {
    let others =
        template.items(&format!("{CONTAINER}/env")).iter().filter(|variable| variable["name"] != name).cloned();
    let variables = Value::from_iter(others.chain(value.map(|value| json!({"name": name, "value": value}))));
    merge_at(template, CONTAINER, &json!({"env": variables}));
}

/// Unless the template has it already.
pub(super) fn set_default_variable(template: &mut Object, name: &str, value: &str) {
    if template.items(&format!("{CONTAINER}/env")).iter().all(|variable| variable["name"] != name) {
        set_variable(template, name, Some(value));
    }
}

pub(super) fn append(template: &mut Object, pointer: &str, list: &str, more: impl IntoIterator<Item = Value>) {
    let all = Value::from_iter(template.items(&format!("{pointer}/{list}")).iter().cloned().chain(more));
    merge_at(template, pointer, &json!({list: all}));
}

/// For a variable's value or a command's word, where kubelet would expand `$(NAME)` and read `$$` as one dollar sign.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// `init` with the limits and the rights of the sandbox's own `container`.
pub(super) fn init_container(container: &Value, mut init: Value) -> Value {
    for field in ["imagePullPolicy", "resources", "securityContext"] {
        json_patch::merge(&mut init, &json!({field: container[field]}));
    }
    // A claim's `env` may name any container, but none that has an `envFrom`. Nothing makes this ConfigMap.
    init["envFrom"] =
        json!([{"prefix": "K3D_GPU_UNUSED_", "configMapRef": {"name": "k3d-gpu-none", "optional": true}}]);
    init
}
