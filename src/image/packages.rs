//! The built-in image with a layer of Python packages on top.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{
    archive::Image, builtin::Builtin, cache, credentials, inputs::Inputs, installer, layer::LayerWriter,
    python::Python, requirements::Requirements,
};
use crate::{finding::Finding, process::progress::Activity};

/// Known without installing anything, so that unchanged inputs cost little.
pub(crate) fn image_name(requirements: &Requirements) -> Result<String> {
    let base = Builtin::of_this_binary()?.runtime;
    Ok(format!("{base}-{:.24}", digest_of(requirements, &Python::of_host()?)))
}

fn digest_of<'a>(requirements: &'a Requirements, python: &Python) -> &'a str {
    requirements.digest.get_or_init(|| Inputs::read(requirements, python).digest)
}

/// `pool` names it in the progress.
pub(crate) fn image(pool: &str, requirements: &Requirements) -> Result<Image> {
    let python = Python::of_host()?;
    // The base is not in the key, so an update of k3d-gpu or of the system keeps the packages and their versions.
    let layer = cache::layer(cache::Shelf::Packages, digest_of(requirements, &python), |layer| {
        let step = Activity::start(format!("installing the packages of pool {pool}"));
        install_into(layer, requirements, &python, &step)?;
        step.done();
        Ok(())
    });
    let layer = layer.map_err(|error| in_context(error, pool))?;
    let [_, _, mut image] = Builtin::of_this_binary()?.images()?;
    image.name = image_name(requirements)?;
    image.layers.push(layer);
    Ok(image)
}

/// A timeout or a signal keeps its reason code.
fn in_context(error: anyhow::Error, pool: &str) -> anyhow::Error {
    let finding = Finding::from(error);
    let evidence = format!("cannot install the packages of pool {pool}: {}", finding.evidence);
    Finding { evidence, ..finding }.into()
}

fn install_into(layer: &mut LayerWriter, requirements: &Requirements, python: &Python, step: &Activity) -> Result<()> {
    let scratch = cache::scratch().context("cannot create a temporary folder; check TMPDIR")?;
    let target = scratch.path().join("packages");
    installer::install(requirements, &Inputs::read(requirements, python), python, scratch.path(), &target, step)?;
    step.detail("packing them");
    let inputs = Inputs::read(requirements, python);
    ensure!(inputs.digest == digest_of(requirements, python), "a wheel or a setting changed meanwhile; run this again");
    for url in credentials::remove_urls(&target)? {
        inputs.require_known(&url)?;
    }
    let scripts = target.join("bin");
    layer.copy_tree(&scripts, Path::new("/usr/local/bin"), |_| true)?;
    layer.copy_tree(&target, &python.packages, |path| path != scripts)
}
