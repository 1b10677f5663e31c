//! The built-in image with a layer of Python packages on top, which uv or pip installs under the user's index settings.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    archive::Image,
    builtin::Builtin,
    cache, credentials,
    inputs::Inputs,
    installer::{Installation, NeedsBuilding, Outdated},
    layer::{LayerWriter, files_below},
    python::Python,
    requirements::{Requirements, normalized_name},
};
use crate::{
    finding::reworded,
    sys::progress::{Activity, say},
};

/// In the layer: what the user is told of its versions, also when it comes from the cache.
const SUMMARY: &str = "/etc/k3d-gpu/packages";
const SCRIPTS: &str = "/usr/local/bin";

/// Known without installing anything, so that unchanged inputs cost little.
pub(crate) fn image_name(requirements: &Requirements) -> Result<String> {
    let base = Builtin::of_this_binary()?.runtime;
    Ok(format!("{base}-{:.24}", digest_of(requirements, &Python::of_host()?)?))
}

/// Of all that decides what they give.
pub(crate) fn digest(requirements: &Requirements) -> Result<&str> {
    requirements.digest.get().map_or_else(|| digest_of(requirements, &Python::of_host()?), |digest| Ok(digest))
}

fn digest_of<'a>(requirements: &'a Requirements, python: &Python) -> Result<&'a str> {
    if let Some(digest) = requirements.digest.get() {
        return Ok(digest);
    }
    let digest = Inputs::read(requirements, python)?.digest;
    Ok(requirements.digest.get_or_init(|| digest))
}

/// `None` if a package has no wheel, and so must be built in a sandbox. `pool` names it in the progress.
pub(crate) fn image(pool: &str, requirements: &Requirements) -> Result<Option<Image>> {
    if requirements.names_a_source() {
        return Ok(None);
    }
    let python = Python::of_host()?;
    // The base is not in the key, so an update of k3d-gpu or of the system keeps the packages and their versions.
    let layer = cache::layer(cache::PACKAGES, digest_of(requirements, &python)?, |layer| {
        let step = Activity::start(format!("installing the packages of pool {pool}"));
        install_into(layer, requirements, &python, &step)?;
        step.done();
        Ok(())
    });
    let layer = match layer {
        Err(error) if error.is::<NeedsBuilding>() => return Ok(None),
        layer => layer
            .map_err(|error| reworded(error, |why| format!("cannot install the packages of pool {pool}: {why}")))?,
    };
    for line in layer.text(SUMMARY)?.lines() {
        say(format!("pool {pool}: {line}"));
    }
    let [_, _, mut image] = Builtin::of_this_binary()?.images()?;
    image.name = image_name(requirements)?;
    image.layers.push(layer);
    Ok(Some(image))
}

fn install_into(layer: &mut LayerWriter, requirements: &Requirements, python: &Python, step: &Activity) -> Result<()> {
    let scratch = cache::scratch().context("cannot create a temporary folder; check TMPDIR")?;
    let inputs = Inputs::read(requirements, python)?;
    let installation = Installation { requirements, inputs: &inputs, python, scratch: scratch.path() };
    installation.install(step)?;
    let prefix = installation.prefix();
    ensure!(
        Inputs::read(requirements, python)?.digest == digest_of(requirements, python)?,
        "a wheel or a setting changed meanwhile; run this again"
    );
    for url in credentials::remove_urls(&prefix)? {
        inputs.require_known(&url)?;
    }
    let files = files_below(&prefix, |path| path != prefix.join(".lock"))?;
    step.detail("looking for newer versions");
    layer.text(SUMMARY, 0o644, &summary(&installation, &files))?;
    step.detail("packing them");
    for file in &files {
        layer.copy(file, &place_of(file.strip_prefix(&prefix)?, python))?;
    }
    Ok(())
}

/// The part of a path below the prefix that is in a folder of packages. Each installer and distribution has its own.
fn in_packages(path: &Path) -> Option<&Path> {
    let is_packages = |folder: &&Path| {
        let is_of_python =
            folder.parent().and_then(Path::parent).is_some_and(|it| it.ends_with("lib") || it.ends_with("lib64"));
        is_of_python && (folder.ends_with("site-packages") || folder.ends_with("dist-packages"))
    };
    path.strip_prefix(path.ancestors().filter(is_packages).last()?).ok()
}

/// Where a file below the prefix goes in the image: where pip would put it on this machine.
fn place_of(path: &Path, python: &Python) -> PathBuf {
    // Debian's pip adds this to any prefix.
    let path = path.strip_prefix("local").unwrap_or(path);
    match (in_packages(path), path.strip_prefix("bin")) {
        (Some(module), _) => python.packages.join(module),
        (None, Ok(script)) => Path::new(SCRIPTS).join(script),
        (None, Err(_)) => python.data.join(path),
    }
}

/// A line with all versions, and one for each package whose newest version has no wheel.
fn summary(installation: &Installation, files: &[PathBuf]) -> String {
    let mut versions = BTreeSet::new();
    let mut folders = BTreeSet::new();
    for file in files.iter().filter(|file| file.ends_with("METADATA")) {
        let folder = in_packages(file).and_then(Path::parent).and_then(Path::to_str).filter(|it| !it.contains('/'));
        if let Some((name, version)) = folder.and_then(|it| it.strip_suffix(".dist-info")?.rsplit_once('-')) {
            versions.insert(format!("{} {version}", normalized_name(name)));
            folders.extend(file.ancestors().nth(2));
        }
    }
    let mut summary = format!("installed {}\n", Vec::from_iter(versions).join(", "));
    let Installation { requirements, python, .. } = installation;
    if requirements.is_all_pinned() {
        return summary;
    }
    let pinned = requirements.pinned();
    // The packages are good without this.
    for Outdated { name, version, latest_version, latest_filetype } in
        installation.outdated(&folders).unwrap_or_default()
    {
        if latest_filetype == "sdist" && !pinned.contains(&normalized_name(&name)) {
            let python = &python.version;
            summary += &format!(
                "{name} {version} is old: {latest_version} has no wheel for Python {python} on this machine\n"
            );
        }
    }
    summary
}
