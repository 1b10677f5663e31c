//! Has NVIDIA's device plugin offer each GPU several times.

use serde_json::{Value, json};

use crate::{
    api::abilities::GPU,
    k8s::{json::items, kinds, object::Object},
};

/// The settings stand in the pod's own annotation, so they need no other object, and a change restarts the plugin.
const SETTINGS: &str = "k3d-gpu.io/plugin-settings";
const VOLUME: &str = "k3d-gpu-settings";
const FOLDER: &str = "/etc/k3d-gpu";

/// Leaves any object but the plugin's DaemonSet alone. It may be a user's own, so it is edited as JSON.
pub(super) fn configure(object: &mut Object, share: u16) {
    if share < 2 || object.id.kind != kinds::DAEMON_SET {
        return;
    }
    let settings =
        json!({"version": "v1", "sharing": {"timeSlicing": {"resources": [{"name": GPU, "replicas": share}]}}});
    object.merge(&json!({"spec": {"template": {"metadata": {"annotations": {SETTINGS: settings.to_string()}}}}}));
    let mut append = |pointer: &str, list: &str, item: Value| {
        if let Some(part) = object.body.pointer_mut(pointer) {
            let all = [items(&part[list]), &[item]].concat();
            json_patch::merge(part, &json!({list: all}));
        }
    };
    let file = json!({"path": "plugin.yaml", "fieldRef": {"fieldPath": format!("metadata.annotations['{SETTINGS}']")}});
    append("/spec/template/spec", "volumes", json!({"name": VOLUME, "downwardAPI": {"items": [file]}}));
    let container = "/spec/template/spec/containers/0";
    append(container, "volumeMounts", json!({"name": VOLUME, "mountPath": FOLDER}));
    append(container, "env", json!({"name": "CONFIG_FILE", "value": format!("{FOLDER}/plugin.yaml")}));
}
