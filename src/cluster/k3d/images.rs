//! Imports images into a k3d cluster, and reaches its nodes' containerd.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};

use super::{listed::Listed, program, program::k3d};
use crate::{
    cluster::{abilities, abilities::Abilities, target::Target},
    image::{
        archive,
        archive::{HOW_TO_MAKE, image_names},
        builtin::Builtin,
    },
    sys::{
        child,
        child::Limit,
        programs,
        progress::{Activity, say},
    },
};

/// k3d imports every platform that the file names (k3d-io/k3d#1538).
const ONE_PLATFORM: &str = "it names platforms whose layers it lacks, as a file from Docker's containerd image store does. \
    Save it again with `docker save --platform linux/amd64`, or linux/arm64";

pub(crate) fn import(name: &str, file: &Path) -> Result<()> {
    let step = Activity::start("k3d image import");
    let output =
        child::output(k3d(&["image", "import", "--cluster", name])?.arg(std::path::absolute(file)?), Limit::Work)?;
    program::require_success(&output, "import the images")?;
    // k3d exits 0 when a node has refused the file. It also logs a failure to tidy up as an error.
    let errors = program::errors_in(&String::from_utf8_lossy(&output.stderr));
    let (warnings, failures): (Vec<_>, Vec<_>) =
        errors.into_iter().partition(|error| error.starts_with(program::CLEANUP_FAILED));
    let cause = failures.join("\n");
    let advice = if cause.contains(program::MISSING_LAYER) { ONE_PLATFORM } else { HOW_TO_MAKE };
    ensure!(failures.is_empty(), "cannot import {}; {advice}. The cause:\n{cause}", file.display());
    warnings.iter().for_each(|error| say(format!("warning: k3d {error}")));
    step.done();
    Ok(())
}

/// Returns the images' names, or the file's if only the node can read it, as when it is compressed.
pub(crate) fn import_named(name: &str, file: &Path) -> Result<Vec<String>> {
    let names = image_names(file).unwrap_or_else(|_| vec![file.display().to_string()]);
    ensure!(!names.is_empty(), "cannot import {}; {}: it names no image", file.display(), HOW_TO_MAKE);
    import(name, file)?;
    Ok(names)
}

/// ctr in each node that runs pods.
pub(crate) fn ctr_of_nodes(cluster: &Listed) -> Result<Vec<Command>> {
    let roles = ["server", "agent"].map(|role| format!("k3d-{}-{role}-", cluster.name));
    cluster
        .nodes
        .iter()
        .filter(|node| roles.iter().any(|role| node.starts_with(role)))
        .map(|node| ctr_in(node))
        .collect()
}

pub(crate) fn ctr_in(node: &str) -> Result<Command> {
    let mut docker = programs::command("docker")?;
    docker.args(["exec", node, "ctr", "--namespace=k8s.io"]);
    Ok(docker)
}

pub(crate) async fn import_builtin(target: &Target) -> Result<Vec<String>> {
    let builtin = Builtin::of_this_binary()?;
    let mut file = tempfile::Builder::new().suffix(".tar").tempfile()?;
    archive::write(&builtin.images()?, &mut file)?;
    import(&target.cluster, file.path())?;
    let cluster = target.connect_to(&program::kubeconfig(&target.cluster, Limit::Query)?)?;
    Abilities::read(&cluster).await?.mark_nodes(&cluster, &abilities::image_marks(&builtin)).await?;
    Ok(vec![builtin.controller, builtin.runtime])
}
