//! Fits a sandbox's container to its image and its cluster: what it runs, its limits, and the volumes that it works in.

use serde_json::{Value, json};

use super::{
    template::{CONTAINER, POD_METADATA, POD_SPEC, append, init_container, literal, merge_at, set_variable},
    wanted::WantedPool,
};
use crate::{
    api::{LENT_TOOLS, WORK_FOLDERS, abilities::DISK, keys},
    cluster::abilities::Abilities,
    image::builtin,
    k8s::{Object, Quantity, image_reference::Image, items, text},
};

/// The shell with which the runtime runs the string of an `/execute`.
pub(super) const SHELL_VARIABLE: &str = "SANDBOX_SHELL";
const UPSTREAMS_IMAGE: &str = "python-runtime-sandbox";
/// An image from `image build` has the runtime under any name. `wait` reaps orphans, and `read` stands in for a missing
/// `sleep`.
const KEEP_RUNNING: &str = "[ ! -x /usr/local/bin/k3d-gpu ] || exec /usr/local/bin/k3d-gpu runtime
trap 'exit 0' TERM
while sleep 3600 & wait $!; do :; done
read -r _";
const DEFAULT_DISK: &str = "10Gi";
/// The runtime and `sandbox run` make it the limit on one file, which `fallocate` could pass before anyone looks.
pub(super) const LARGEST_FILE: &str = "SANDBOX_MAX_FILE_BYTES";
/// The init containers see the volumes below this folder, where they hide nothing of the image.
const VOLUME_ROOT: &str = "/k3d-gpu";
const TOOLS: &str = "k3d-gpu-tools";
const LEND_TOOLS: &str = include_str!("lend_tools.sh");
/// For an image that is known to have a shell. What it cannot read is left out, as the sandbox could not read it either.
const FILL_UNAIDED: &str = r#"for folder; do [ ! -d "$folder" ] || cp -RPp "$folder/." "/k3d-gpu$folder"; done; true"#;

/// Where the server behind the SDK comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Server {
    BuiltIn,
    /// The built-in image lends it to the pool's own.
    Lent,
    /// Its `/execute` has no shell.
    Upstreams,
    /// None that we know of.
    Absent,
}

impl Server {
    /// `image` is `None` for the default one.
    pub(crate) fn of(image: Option<&str>, abilities: &Abilities) -> Self {
        match (image, abilities.builtin()) {
            (Some(image), _) if builtin::is_runtime(image) => Self::BuiltIn,
            (None, Some(_)) => Self::BuiltIn,
            (Some(_), Some(_)) => Self::Lent,
            (Some(image), None) if Image::parse(image).name != UPSTREAMS_IMAGE => Self::Absent,
            (_, None) => Self::Upstreams,
        }
    }
}

pub(super) fn set_command(template: &mut Object, wanted: &WantedPool, abilities: &Abilities) {
    let server = Server::of(Some(text(&template.at(CONTAINER)["image"])), abilities);
    let names_a_shell = template.items(&format!("{CONTAINER}/env")).iter().any(|it| it["name"] == SHELL_VARIABLE);
    if wanted.shell && !names_a_shell {
        set_variable(template, SHELL_VARIABLE, Some("/bin/sh"));
    }
    let start = match server {
        // `--image` and a profile name an image with a server of its own.
        _ if !wanted.is_from_file() => return,
        Server::BuiltIn | Server::Upstreams => return,
        Server::Lent => json!({"command": [format!("{LENT_TOOLS}/bin/serve")]}),
        Server::Absent => {
            json!({"command": ["sh", "-c", literal(KEEP_RUNNING)], "stdin": true, "readinessProbe": null})
        }
    };
    merge_at(template, CONTAINER, &start);
    merge_at(template, CONTAINER, &json!({"workingDir": "/app"}));
}

pub(super) fn set_limits(template: &mut Object, wanted: &WantedPool) {
    if let Some(disk) = &wanted.disk {
        merge_at(template, CONTAINER, &json!({"resources": {"limits": {DISK: disk.text}, "requests": {DISK: "0"}}}));
    }
    if let Some(count) = wanted.processes {
        merge_at(template, POD_METADATA, &json!({"annotations": {keys::PROCESSES: count.to_string()}}));
    }
    let resources = template.at(CONTAINER)["resources"].clone();
    if resources["limits"][DISK].is_null() && resources["requests"][DISK].is_null() {
        // With no request of its own, each sandbox would reserve its whole limit.
        let defaults = json!({"resources": {"limits": {DISK: DEFAULT_DISK}, "requests": {DISK: "0"}}});
        merge_at(template, CONTAINER, &defaults);
    }
    // A file on a volume of the user's may be larger.
    let may_have_volumes = !template.items(&format!("{POD_SPEC}/volumes")).is_empty()
        || !template.items("/spec/volumeClaimTemplates").is_empty()
        || !["", "Disallowed"].contains(&template.text("/spec/volumeClaimTemplatesPolicy"));
    let limit = text(&template.at(CONTAINER)["resources"]["limits"][DISK]).parse::<Quantity>();
    if !may_have_volumes && let Ok(limit) = limit {
        set_variable(template, LARGEST_FILE, Some(&format!("{:.0}", limit.value)));
    }
}

/// A volume hides what the image has in that folder, which may be its server. So an image that is not the built-in one
/// gets volumes only where something can fill them: a program that the built-in one lends, or else its own shell.
pub(super) fn mount_work_folders(template: &mut Object, wanted: &WantedPool, abilities: &Abilities) {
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
    let aside =
        folders.iter().map(|(folder, volume)| json!({"name": volume, "mountPath": format!("{VOLUME_ROOT}{folder}")}));
    let command = Vec::from_iter(program.iter().chain(folders.iter().map(|(folder, _)| folder)));
    let own = json!({
        "name": "k3d-gpu-fill-volumes",
        "image": container["image"],
        "command": command,
        "volumeMounts": Value::from_iter(aside),
    });
    init_container(container, own)
}
