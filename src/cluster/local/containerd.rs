//! Loads images into the cluster's containerd.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    cluster::driver::stopped,
    daemons::node::{folder::Folder, layout::CONTAINERD_SOCKET},
    image::{
        archive,
        archive::{HOW_TO_MAKE, Image, image_names},
    },
    sys::{child, child::Limit, invocation, programs, programs::Version},
};

const NAMESPACE: &str = "--namespace=k8s.io";

pub(crate) fn socket(folder: &Folder) -> Result<PathBuf> {
    let init = folder.init().context("the cluster is stopped; `k3d-gpu up` starts it")?;
    Ok(format!("/proc/{}/root{CONTAINERD_SOCKET}", init.pid).into())
}

pub(crate) fn ctr(folder: &Folder) -> Result<Command> {
    let mut ctr = programs::command("ctr")?;
    ctr.arg("--address").arg(socket(folder)?).arg(NAMESPACE);
    Ok(ctr)
}

/// With these, ctr loads the archive on its stdin.
fn import_arguments(folder: &Folder) -> Result<Vec<&'static str>> {
    let mut arguments = vec!["images", "import", "--snapshotter", folder.snapshotter()];
    // ctr 2 would go through the transfer service, which knows no snapshotter but overlayfs. ctr 1.6 lacks the flag.
    if Version::of("ctr")? >= Some(Version(2, 0, 0)) {
        arguments.push("--local");
    }
    arguments.push("-");
    Ok(arguments)
}

/// The same as a command line for inside the node, which sees the host's programs.
pub(super) fn loader_on_node(folder: &Folder) -> Result<Vec<String>> {
    let ctr = programs::find("ctr").context("ctr is not installed")?;
    let start = [&ctr.to_string_lossy(), "--address", CONTAINERD_SOCKET, NAMESPACE];
    Ok(start.into_iter().chain(import_arguments(folder)?).map(String::from).collect())
}

/// Loads the archive that `write` produces.
fn pipe_into(folder: &Folder, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let output = child::output_fed(ctr(folder)?.args(import_arguments(folder)?), Limit::Work, write)?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

pub(crate) fn import(folder: &Folder, file: &Path) -> Result<Vec<String>> {
    let folder = folder.open()?;
    if folder.init().is_none() {
        let name = folder.record()?.unwrap_or_default().name;
        bail!(stopped(&name, &invocation::as_root("up", &name)));
    }
    let mut content = fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let cannot_import = || format!("cannot import {}; {}", file.display(), HOW_TO_MAKE);
    let names = image_names(file).with_context(cannot_import)?;
    ensure!(!names.is_empty(), "{}: it names no image", cannot_import());
    match pipe_into(&folder, |pipe| Ok(std::io::copy(&mut content, pipe).map(drop)?)) {
        Ok(()) => Ok(names),
        Err(error) if child::was_cut_short(&error) => Err(error),
        Err(error) => Err(error.context(cannot_import())),
    }
}

pub(crate) fn load(folder: &Folder, images: &[Image]) -> Result<()> {
    pipe_into(&folder.open()?, |pipe| archive::write(images, pipe)).context("cannot load the built-in images")
}
