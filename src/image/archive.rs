//! Writes images as one archive that containerd and Docker both load.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Read, Seek, Write},
    rc::Rc,
};

use anyhow::Result;
use oci_spec::image::{Arch, ImageConfigurationBuilder, Os, RootFsBuilder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType};

use super::layer::{Layer, header, hex};

#[derive(Clone)]
pub struct Image {
    pub name: String,
    /// The `config` section of an OCI image configuration.
    pub config: Value,
    pub(super) layers: Vec<Rc<Layer>>,
}

/// The format of `docker save`.
pub(crate) fn write(images: &[Image], to: &mut dyn Write) -> Result<()> {
    let mut archive = Builder::new(BufWriter::with_capacity(1 << 18, to));
    let mut add = |name: &str, size, content: &mut dyn Read| {
        archive.append_data(&mut header(EntryType::Regular, 0o644, size), name, content)
    };
    let mut written = BTreeSet::new();
    let mut manifest = Vec::new();
    for image in images {
        let files = Vec::from_iter(image.layers.iter().map(|layer| format!("{}.tar", layer.digest)));
        for (layer, file) in image.layers.iter().zip(&files) {
            if written.insert(file.clone()) {
                (&layer.file).rewind()?;
                add(file, layer.file.metadata()?.len(), &mut io::BufReader::with_capacity(1 << 18, &layer.file))?;
            }
        }
        let configuration = configuration_of(image)?;
        let file = format!("{}.json", hex(Sha256::new_with_prefix(&configuration)));
        add(&file, configuration.len() as u64, &mut configuration.as_bytes())?;
        manifest.push(json!({"Config": file, "RepoTags": [image.name], "Layers": files}));
    }
    let manifest = json!(manifest).to_string();
    add("manifest.json", manifest.len() as u64, &mut manifest.as_bytes())?;
    Ok(archive.into_inner()?.flush()?)
}

/// For Linux on this machine's architecture.
fn configuration_of(image: &Image) -> Result<String> {
    let layers = Vec::from_iter(image.layers.iter().map(|layer| format!("sha256:{}", layer.digest)));
    let whole = ImageConfigurationBuilder::default()
        .architecture(Arch::default())
        .os(Os::Linux)
        .rootfs(RootFsBuilder::default().typ("layers").diff_ids(layers).build()?)
        .build()?;
    let mut whole = json!(whole);
    whole["config"] = image.config.clone();
    Ok(whole.to_string())
}
