//! Makes volumes of the folders where a sandbox works, so that its files outlast a restart of its container.

use serde_json::{Value, json};

use super::template::{CONTAINER, POD_SPEC, merge_at};
use crate::{
    api::WORK_FOLDERS,
    cluster::abilities::Abilities,
    image::builtin,
    k8s::{
        json::{items, text},
        object::Object,
    },
};

/// The init containers see the volumes below this folder, where they hide nothing of the image.
const ASIDE: &str = "/k3d-gpu";
const TOOLS: &str = "k3d-gpu-tools";
const LEND_TOOLS: &str = include_str!("lend_tools.sh");

/// A volume hides what the image has in that folder, which may be its server. So an image that is not the built-in one
/// gets volumes only where that one is at hand, to lend it a program that fills them.
pub(super) fn mount(template: &mut Object, abilities: &Abilities) {
    let container = template.at(CONTAINER).clone();
    let is_free =
        |(folder, _): &(&str, &str)| !items(&container["volumeMounts"]).iter().any(|it| it["mountPath"] == *folder);
    let folders = Vec::from_iter(WORK_FOLDERS.into_iter().filter(is_free));
    if folders.is_empty() {
        return;
    }
    let Some(builtin) = abilities.builtin() else { return };
    let mut volumes = Vec::from_iter(folders.iter().map(|(_, volume)| *volume));
    if !builtin::is_runtime(text(&container["image"])) {
        volumes.push(TOOLS);
        let fillers = fillers(&container, &builtin.runtime, &folders);
        // Before the profile's own, which may write there too.
        let others = template.items(&format!("{POD_SPEC}/initContainers"));
        let all = [&fillers, others].concat();
        merge_at(template, POD_SPEC, &json!({"initContainers": all}));
    }
    let mounts = folders.iter().map(|(folder, volume)| json!({"name": volume, "mountPath": folder}));
    append(template, CONTAINER, "volumeMounts", mounts);
    append(template, POD_SPEC, "volumes", volumes.iter().map(|name| json!({"name": name, "emptyDir": {}})));
}

fn append(template: &mut Object, pointer: &str, list: &str, more: impl Iterator<Item = Value>) {
    let all = Value::from_iter(template.items(&format!("{pointer}/{list}")).iter().cloned().chain(more));
    merge_at(template, pointer, &json!({list: all}));
}

/// The first puts busybox on a volume, and the second runs that in the sandbox's image, which need have no shell.
fn fillers(container: &Value, builtin_image: &str, folders: &[(&str, &str)]) -> [Value; 2] {
    let tools = json!({"name": TOOLS, "mountPath": format!("{ASIDE}/tools")});
    let aside = folders.iter().map(|(folder, volume)| json!({"name": volume, "mountPath": format!("{ASIDE}{folder}")}));
    let mut command = vec![format!("{ASIDE}/tools/fill")];
    command.extend(folders.iter().map(|(folder, _)| (*folder).into()));
    let mut lender = json!({
        "name": "k3d-gpu-lend-tools",
        "image": builtin_image,
        // kubelet would read `$$` as one dollar sign.
        "command": ["sh", "-c", LEND_TOOLS.replace('$', "$$")],
        "volumeMounts": [tools],
    });
    let mut filler = json!({
        "name": "k3d-gpu-fill-volumes",
        "image": container["image"],
        "command": command,
        "env": [{"name": "LD_LIBRARY_PATH", "value": format!("{ASIDE}/tools")}],
        "volumeMounts": Value::from_iter(aside.chain([tools])),
    });
    for field in ["imagePullPolicy", "resources", "securityContext"] {
        json_patch::merge(&mut lender, &json!({field: container[field]}));
        json_patch::merge(&mut filler, &json!({field: container[field]}));
    }
    [lender, filler]
}
