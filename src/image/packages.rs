//! The built-in image with a layer of Python packages on top.

use std::path::Path;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::{
    archive::Image,
    builtin::Builtin,
    cache, installer,
    layer::{LayerWriter, hex},
    python::Python,
    requirements::Requirements,
};
use crate::{finding::Finding, process::progress::Activity};

/// Known without installing anything, so that an unchanged list costs nothing.
pub(crate) fn image_name(requirements: &Requirements) -> Result<String> {
    let list = hex(Sha256::new_with_prefix(requirements.text()));
    Ok(format!("{}-{list:.12}", Builtin::of_this_binary()?.runtime))
}

/// `pool` names it in the progress.
pub(crate) fn image(pool: &str, requirements: &Requirements) -> Result<Image> {
    let python = Python::of_host()?;
    // An upgrade of k3d-gpu or of the system keeps the packages, and with them their versions.
    let key = format!("{} {:?} {:?}\n{}", python.version, python.interpreter, python.packages, requirements.text());
    let layer = cache::layer(cache::Shelf::Packages, &key, |layer| {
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
    installer::install(requirements, python, scratch.path(), &target, step)?;
    step.detail("packing them");
    let scripts = target.join("bin");
    layer.copy_tree(&scripts, Path::new("/usr/local/bin"), |_| true)?;
    layer.copy_tree(&target, &python.packages, |path| path != scripts)?;
    Ok(())
}
