//! What the node does to a container just before runc creates it. containerd runs a script in runc's place, which calls this.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount, umount};
use serde_json::{Value, json};

use super::gpus;
use crate::{
    api::{abilities::NVIDIA_CLASS, keys},
    daemons::node::{cgroups::hierarchy::mounts_in, layout::KUBELET_PODS},
    k8s::{items, text},
};

/// With many layers, containerd names them relative to this.
const SNAPSHOTS: &str = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots";

/// `arguments` are the handler's name, and then those of `runc create`.
pub(crate) async fn run(arguments: &[OsString]) -> Result<()> {
    let value_of = |flag: &str| arguments.iter().skip_while(|word| *word != flag).nth(1).map(PathBuf::from);
    let bundle = value_of("--bundle").context("runc was given no bundle")?;
    let outcome = prepare(&bundle, arguments[0] == NVIDIA_CLASS).await;
    // containerd reads the cause of a failure from runc's log.
    if let (Err(error), Some(log)) = (&outcome, value_of("--log")) {
        fs::write(log, json!({"level": "error", "msg": format!("{error:#}")}).to_string() + "\n")?;
    }
    outcome
}

/// The spec stays plain JSON, so that no field that a newer containerd writes is lost.
async fn prepare(bundle: &Path, has_gpus: bool) -> Result<()> {
    let file = bundle.join("config.json");
    let spec: Value = serde_json::from_slice(&fs::read(&file)?)?;
    if let Some(pods_folder) = folder_of_sandbox(&spec) {
        let root = bundle.join("rootfs");
        keep_writable_layer(&root, &pods_folder.join("k3d-gpu-root")).context("cannot mount the sandbox's files")?;
        // As in /tmp, the user may add to it and cannot replace what is root's. No image can set this mode.
        fs::set_permissions(root, fs::Permissions::from_mode(0o1777))?;
    }
    if has_gpus && spec["annotations"]["io.kubernetes.cri.container-type"] == "container" {
        fs::write(file, gpus::add_to_container(spec).await?.to_string())?;
    }
    Ok(())
}

/// kubelet's folder for the pod, if this is the own container of a sandbox in one of k3d-gpu's pools.
fn folder_of_sandbox(spec: &Value) -> Option<PathBuf> {
    let is_mark = |variable: &&Value| text(variable).split('=').next() == Some(keys::PROFILE_VARIABLE);
    items(&spec["process"]["env"]).iter().find(is_mark)?;
    let mut sources = items(&spec["mounts"]).iter().map(|mount| Path::new(text(&mount["source"])));
    let uid = sources.find_map(|source| source.strip_prefix(KUBELET_PODS).ok()?.iter().next())?;
    Some(Path::new(KUBELET_PODS).join(uid))
}

/// Mounts the image again, with what is written over it in `folder`. So that lasts as long as the pod, and not only as long
/// as this container. Without overlayfs, nothing changes.
fn keep_writable_layer(root: &Path, folder: &Path) -> Result<()> {
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let Some(image) = mounts_in(&mounts).find(|mount| mount.mount_point == root) else { return Ok(()) };
    let mut options = BTreeMap::from_iter(image.super_options);
    if !options.get("upperdir").and_then(Option::as_ref).is_some_and(|upper| upper.starts_with(SNAPSHOTS)) {
        return Ok(());
    }
    for name in ["upperdir", "workdir"] {
        fs::create_dir_all(folder.join(name))?;
        options.insert(name.into(), Some(folder.join(name).display().to_string()));
    }
    let written =
        |(name, value): (String, Option<String>)| value.map_or(name.clone(), |value| format!("{name}={value}"));
    let options = Vec::from_iter(options.into_iter().map(written)).join(",");
    std::env::set_current_dir(SNAPSHOTS)?;
    umount(root)?;
    Ok(mount(Some("overlay"), root, Some("overlay"), MsFlags::empty(), Some(options.as_str()))?)
}
