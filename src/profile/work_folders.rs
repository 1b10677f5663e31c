//! Makes volumes of the folders where a sandbox works, so that its files outlast a restart of its container.

use serde_json::{Value, json};

use super::{
    serving::Server,
    template::{CONTAINER, POD_SPEC, append, init_container, literal, merge_at},
    wanted::WantedPool,
};
use crate::{
    api::{LENT_TOOLS, WORK_FOLDERS},
    cluster::abilities::Abilities,
    k8s::{
        json::{items, text},
        object::Object,
    },
};

/// The init containers see the volumes below this folder, where they hide nothing of the image.
const ASIDE: &str = "/k3d-gpu";
const TOOLS: &str = "k3d-gpu-tools";
const LEND_TOOLS: &str = include_str!("lend_tools.sh");
/// For an image that is known to have a shell. What it cannot read is left out, as the sandbox could not read it either.
const FILL_UNAIDED: &str = r#"for folder; do [ ! -d "$folder" ] || cp -RPp "$folder/." "/k3d-gpu$folder"; done; true"#;

/// A volume hides what the image has in that folder, which may be its server. So an image that is not the built-in one
/// gets volumes only where something can fill them: a program that the built-in one lends, or else its own shell.
pub(super) fn mount(template: &mut Object, wanted: &WantedPool, abilities: &Abilities) {
    let container = template.at(CONTAINER).clone();
    let is_free =
        |(folder, _): &(&str, &str)| !items(&container["volumeMounts"]).iter().any(|it| it["mountPath"] == *folder);
    let folders = Vec::from_iter(WORK_FOLDERS.into_iter().filter(is_free));
    if folders.is_empty() {
        return;
    }
    let is_from_file = wanted.is_from_file();
    let mut volumes = Vec::from_iter(folders.iter().map(|(_, volume)| *volume));
    let mut mounts =
        Vec::from_iter(folders.iter().map(|(folder, volume)| json!({"name": volume, "mountPath": folder})));
    let server = Server::of(Some(text(&container["image"])), abilities);
    let mut fillers = Vec::new();
    match abilities.builtin() {
        None if !is_from_file => return,
        _ if server == Server::BuiltIn => {}
        Some(builtin) => {
            volumes.push(TOOLS);
            fillers.push(lender(&container, &builtin.runtime, is_from_file));
            fillers.push(aided_filler(&container, &folders));
            if is_from_file {
                mounts.push(json!({"name": TOOLS, "mountPath": LENT_TOOLS, "readOnly": true}));
            }
        }
        None if server == Server::Absent => {
            fillers.push(filler(&container, &["sh", "-c", &literal(FILL_UNAIDED), "sh"], &folders));
        }
        None => return,
    }
    if !fillers.is_empty() {
        // Before the profile's own, which may write there too.
        fillers.extend_from_slice(template.items(&format!("{POD_SPEC}/initContainers")));
        merge_at(template, POD_SPEC, &json!({"initContainers": fillers}));
    }
    append(template, CONTAINER, "volumeMounts", mounts);
    append(template, POD_SPEC, "volumes", volumes.iter().map(|name| json!({"name": name, "emptyDir": {}})));
}

/// Puts busybox on a volume.
fn lender(container: &Value, builtin_image: &str, lends_runtime: bool) -> Value {
    let mut command = vec!["sh".into(), "-c".into(), literal(LEND_TOOLS)];
    if lends_runtime {
        command.extend(["sh".into(), "runtime".into()]);
    }
    let mounts = [json!({"name": TOOLS, "mountPath": LENT_TOOLS})];
    init_container(
        container,
        json!({"name": "k3d-gpu-lend-tools", "image": builtin_image, "command": command, "volumeMounts": mounts}),
    )
}

/// Runs that busybox in the sandbox's image, which need have no shell.
fn aided_filler(container: &Value, folders: &[(&str, &str)]) -> Value {
    let mut filler = filler(container, &[&format!("{LENT_TOOLS}/fill")], folders);
    let mounts = [items(&filler["volumeMounts"]), &[json!({"name": TOOLS, "mountPath": LENT_TOOLS})]].concat();
    filler["volumeMounts"] = mounts.into();
    filler["env"] = json!([{"name": "LD_LIBRARY_PATH", "value": LENT_TOOLS}]);
    filler
}

/// `program` gets the folders as its last arguments.
fn filler(container: &Value, program: &[&str], folders: &[(&str, &str)]) -> Value {
    let aside = folders.iter().map(|(folder, volume)| json!({"name": volume, "mountPath": format!("{ASIDE}{folder}")}));
    let command = Vec::from_iter(program.iter().chain(folders.iter().map(|(folder, _)| folder)));
    let own = json!({
        "name": "k3d-gpu-fill-volumes",
        "image": container["image"],
        "command": command,
        "volumeMounts": Value::from_iter(aside),
    });
    init_container(container, own)
}
