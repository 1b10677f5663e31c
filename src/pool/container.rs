//! Fits a sandbox's container to its image and its cluster: what it runs, its limits, and the volumes that it works in.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    template::{
        CONTAINER, POD_METADATA, POD_SPEC, append, init_container, literal, merge_at, set_default_variable,
        set_variable,
    },
    wanted::{WantedPool, Workdir},
};
use crate::{
    api::{
        E2B_HOME, LENT_TOOLS, SHARED_MEMORY_VOLUME, WORK_FOLDERS, WORKDIR_VOLUME,
        abilities::{DISK, KEEPS_FILES},
        keys,
    },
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
const FILL: &str = include_str!("fill.sh");
/// The built-in image has a name for this user, and `fill.sh` gives any other one.
const USER: u32 = 1000;
/// Agent frameworks make these. A local node lets a sandbox make any.
const FRAMEWORKS_FOLDERS: [(&str, &str); 3] = [
    ("/workspace", "k3d-gpu-workspace"),
    ("/large_tool_results", "k3d-gpu-tool-results"),
    ("/conversation_history", "k3d-gpu-history"),
];
/// What `/dev/shm` may take of the memory. If it could take all, no command would be left to free it.
const SHARED_PART: f64 = 0.875;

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
    let Ok(bytes) = limit.map(|limit| format!("{:.0}", limit.value)) else { return };
    set_variable(template, keys::DISK_VARIABLE, Some(&bytes));
    if !may_have_volumes {
        set_variable(template, LARGEST_FILE, Some(&bytes));
    }
}

/// Those of `folders`, each with its volume, on which the template mounts nothing of its own.
fn unmounted<'a>(template: &Object, folders: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let mounts = items(&template.at(CONTAINER)["volumeMounts"]);
    folders.iter().copied().filter(|(folder, _)| mounts.iter().all(|it| it["mountPath"] != *folder)).collect()
}

fn mount_empty_dirs(template: &mut Object, folders: &[(&str, &str)], empty_dir: &Value) {
    for (folder, volume) in unmounted(template, folders) {
        append(template, CONTAINER, "volumeMounts", [json!({"name": volume, "mountPath": folder})]);
        append(template, POD_SPEC, "volumes", [json!({"name": volume, "emptyDir": empty_dir})]);
    }
}

pub(super) fn mount_volumes(template: &mut Object, wanted: &WantedPool, abilities: &Abilities) {
    let server = Server::of(Some(text(&template.at(CONTAINER)["image"])), abilities);
    // A volume hides what the image has in that folder, which may be its server. So an image that is not the built-in one
    // gets the work folders only where something can fill them: a program that the built-in one lends, or its own shell.
    let mut folders = unmounted(template, &WORK_FOLDERS);
    let workdir = own_workdir(wanted).map(|path| (path, WORKDIR_VOLUME));
    folders.extend(unmounted(template, workdir.as_slice()));
    let home = home_volume(template, wanted).filter(|_| server != Server::BuiltIn && !abilities.is_local());
    folders.extend(unmounted(template, home.as_slice()));
    // What a setup writes must lie in the image's own folders.
    if wanted.sets_up.is_some() {
        folders.clear();
    }
    // The built-in image by itself has nothing there.
    let is_changed =
        !wanted.setup.is_empty() || workdir.is_some() || ![None, Some(USER), Some(0)].contains(&uid_of(template));
    let can_fill = match server {
        Server::Lent => true,
        Server::Absent => wanted.is_from_file(),
        Server::BuiltIn => wanted.is_from_file() && is_changed,
        Server::Upstreams => false,
    };
    if can_fill {
        add_fillers(template, wanted, &folders, abilities);
    }
    if can_fill || (server == Server::BuiltIn && (abilities.builtin().is_some() || wanted.is_from_file())) {
        mount_empty_dirs(template, &folders, &json!({}));
    } else if server == Server::Upstreams && !folders.is_empty() {
        mount_empty_dirs(template, &[workdir.as_slice(), home.as_slice()].concat(), &json!({}));
    }
    // Root makes its own, and a volume would hide what a setup has left there.
    let has_fixed_root = !abilities.is_local() && !wanted.may_be_root() && wanted.setup.is_empty();
    if [Server::BuiltIn, Server::Upstreams].contains(&server) && has_fixed_root {
        mount_empty_dirs(template, &FRAMEWORKS_FOLDERS, &json!({}));
    }
    if server == Server::Upstreams {
        // It has no account for its user, and Python asks this first.
        set_default_variable(template, "USER", "sandbox");
    }
    if let Ok(memory) = text(&template.at(CONTAINER)["resources"]["limits"]["memory"]).parse::<Quantity>() {
        let size = format!("{:.0}Ki", memory.value * SHARED_PART / 1024.0);
        mount_empty_dirs(
            template,
            &[("/dev/shm", SHARED_MEMORY_VOLUME)],
            &json!({"medium": "Memory", "sizeLimit": size}),
        );
    }
    merge_at(template, POD_METADATA, &json!({"annotations": {KEEPS_FILES: abilities.keeps_files().to_string()}}));
}

/// A `workdir` that its user could not write in, unless it is a copy.
fn own_workdir(wanted: &WantedPool) -> Option<&str> {
    let Some(Workdir::Path(path)) = &wanted.workdir else { return None };
    let is_in_volume = wanted.volumes.iter().any(|volume| Path::new(path).starts_with(&volume.path));
    let is_usual = path == "/" || WORK_FOLDERS.iter().any(|(folder, _)| folder == path);
    (!wanted.may_be_root() && !is_in_volume && !is_usual).then_some(path)
}

/// For a user who could not make E2B's home. A local node makes it, and in the built-in image anyone can.
fn home_volume(template: &Object, wanted: &WantedPool) -> Option<(&'static str, &'static str)> {
    let mut above = wanted.volumes.iter().map(|volume| volume.path.as_str()).chain(own_workdir(wanted));
    let is_covered = above.any(|folder| Path::new(E2B_HOME).starts_with(folder));
    (uid_of(template) != Some(0) && !is_covered).then_some((E2B_HOME, "k3d-gpu-home"))
}

fn uid_of(template: &Object) -> Option<u32> {
    let stated =
        [CONTAINER, POD_SPEC].into_iter().find_map(|it| template.at(it)["securityContext"]["runAsUser"].as_u64());
    stated?.try_into().ok()
}

/// The init containers that run `fill.sh`, and the mounts of what they leave beside the work folders.
fn add_fillers(template: &mut Object, wanted: &WantedPool, folders: &[(&str, &str)], abilities: &Abilities) {
    let container = template.at(CONTAINER).clone();
    let user = uid_of(template).filter(|id| *id != 0);
    let script = literal(&format!("user={}\n{FILL}", user.unwrap_or(USER)));
    let mut fillers = Vec::new();
    let mut mounts = Vec::new();
    match abilities.builtin() {
        Some(builtin) => {
            fillers.push(lender(&container, &builtin.runtime, wanted.is_from_file()));
            let mut filler = filler(&container, &[&format!("{LENT_TOOLS}/run"), &script], folders);
            filler["env"] = json!([{"name": "LD_LIBRARY_PATH", "value": LENT_TOOLS}]);
            fillers.push(filler);
            if wanted.is_from_file() {
                mounts.push(json!({"name": TOOLS, "mountPath": LENT_TOOLS, "readOnly": true}));
            }
        }
        None => fillers.push(filler(&container, &["sh", "-c", &script, "sh"], folders)),
    }
    if user.is_some() {
        for (path, file) in unmounted(template, &[("/etc/passwd", "passwd"), ("/etc/group", "group")]) {
            mounts.push(json!({"name": TOOLS, "mountPath": path, "subPath": file, "readOnly": true}));
        }
    }
    // Before the profile's own, which may write there too.
    fillers.extend_from_slice(template.items(&format!("{POD_SPEC}/initContainers")));
    merge_at(template, POD_SPEC, &json!({"initContainers": fillers}));
    append(template, CONTAINER, "volumeMounts", mounts);
    append(template, POD_SPEC, "volumes", [json!({"name": TOOLS, "emptyDir": {}})]);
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

/// `program` gets the folders as its last arguments.
fn filler(container: &Value, program: &[&str], folders: &[(&str, &str)]) -> Value {
    let aside =
        folders.iter().map(|(folder, volume)| json!({"name": volume, "mountPath": format!("{VOLUME_ROOT}{folder}")}));
    let command =
        Vec::from_iter(program.iter().map(|word| (*word).into()).chain(folders.iter().map(|(it, _)| literal(it))));
    let own = json!({
        "name": "k3d-gpu-fill-volumes",
        "image": container["image"],
        "command": command,
        "volumeMounts": Value::from_iter(aside.chain([json!({"name": TOOLS, "mountPath": LENT_TOOLS})])),
    });
    init_container(container, own)
}
