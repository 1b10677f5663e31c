//! What the node does to a container just before runc creates it. containerd runs a script in runc's place, which calls this.

use std::{
    ffi::OsString,
    fs,
    os::unix::fs::{PermissionsExt, chown},
    path::Path,
};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

use super::{
    bundle::{Arguments, Bundle, has_option, is_users_volume},
    gpus, setuid,
};
use crate::{
    api::{E2B_HOME, abilities::NVIDIA_CLASS},
    daemons::node::{cgroups::hierarchy::mounts_in, folder::Folder, layout::INSIDE},
    k8s::text,
};

/// `arguments` are the handler's name, and then those of `runc create`.
pub(crate) async fn run(arguments: &[OsString]) -> Result<()> {
    let has_gpus = arguments.first().is_some_and(|handler| handler == NVIDIA_CLASS);
    let arguments = Arguments(arguments);
    arguments.log(prepare(Bundle::read(arguments.path("--bundle")?)?, has_gpus).await)
}

async fn prepare(mut bundle: Bundle, has_gpus: bool) -> Result<()> {
    if let Ok(folder) = bundle.overlay_folder() {
        let root = bundle.root();
        // The image is mounted again, so that what is written over it lasts as long as the pod, and not only as long as
        // this container.
        if Folder::at(INSIDE).snapshotter() == "overlayfs" {
            mount_overlay(&[&root], &folder, &root, "").context("cannot mount the sandbox's files")?;
        }
        prepare_root(&bundle, &root)?;
        make_home(&bundle, &root)?;
        guard_volumes(&mut bundle)?;
    }
    if has_gpus && bundle.spec["annotations"]["io.kubernetes.cri.container-type"] == "container" {
        bundle.spec = gpus::add_to_container(bundle.spec).await?;
    }
    bundle.save()
}

/// What is written goes into `folder`, as a layer that holds whole files and so can be copied by itself.
pub(super) fn mount_overlay(layers: &[&Path], folder: &Path, target: &Path, more_options: &str) -> Result<()> {
    let [upper, work] = ["upperdir", "workdir"].map(|name| folder.join(name));
    [&upper, &work].iter().try_for_each(fs::create_dir_all)?;
    let lower = Vec::from_iter(layers.iter().map(|layer| layer.to_string_lossy())).join(":");
    let (upper, work) = (upper.display(), work.display());
    let options = format!(
        "lowerdir={lower},upperdir={upper},workdir={work},index=off,metacopy=off,redirect_dir=off{more_options}"
    );
    Ok(mount(Some("overlay"), target, Some("overlay"), MsFlags::empty(), Some(options.as_str()))?)
}

/// As in `/tmp`, a user may add to `/` and cannot replace what is root's. No image can set this mode.
pub(super) fn prepare_root(bundle: &Bundle, root: &Path) -> Result<()> {
    let is_root = bundle.user_id() == 0;
    chown(root, Some(bundle.first_id()), Some(bundle.first_id()))?;
    Ok(fs::set_permissions(root, fs::Permissions::from_mode(if is_root { 0o755 } else { 0o1777 }))?)
}

/// Where only root could make it. What the image or the sandbox has there stays, and no link is followed.
fn make_home(bundle: &Bundle, root: &Path) -> Result<()> {
    const OTHERS_WRITE: u32 = 0o002;
    let user = bundle.user_id();
    let home = root.join(E2B_HOME.trim_start_matches('/'));
    let parent = home.parent().and_then(|parent| parent.symlink_metadata().ok());
    let is_closed = parent.is_some_and(|parent| parent.is_dir() && parent.permissions().mode() & OTHERS_WRITE == 0);
    if user != 0 && is_closed && fs::create_dir(&home).is_ok() {
        let id = Some(bundle.first_id() + user);
        chown(&home, id, id)?;
        fs::set_permissions(&home, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

fn guard_volumes(bundle: &mut Bundle) -> Result<()> {
    if bundle.mounts().iter().any(|mount| is_users_volume(mount) && !has_option(mount, "ro")) {
        setuid::forbid(&mut bundle.spec);
    }
    let volumes = bundle.spec["mounts"].as_array_mut().into_iter().flatten();
    for volume in volumes.filter(|volume| is_users_volume(volume) && has_option(volume, "ro")) {
        let source = Path::new(text(&volume["source"]));
        let of_node = fs::read_to_string("/proc/self/mountinfo")?;
        // `ro` covers only the top one. `rro` needs Linux 5.12, so it is asked for only where it matters.
        if mounts_in(&of_node).any(|it| it.mount_point.starts_with(source) && it.mount_point != source) {
            volume["options"].as_array_mut().into_iter().for_each(|options| options.push("rro".into()));
        }
    }
    Ok(())
}
