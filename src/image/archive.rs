//! Image archives as `docker save` writes them, which containerd and Docker both load.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    io::{BufWriter, Read, Seek, Write},
    path::Path,
    rc::Rc,
};

use anyhow::{Context, Result};
use oci_spec::image::{Arch, ImageConfigurationBuilder, Os, RootFsBuilder};
use serde_json::{Value, json};
use tar::{Builder, EntryType};

use super::layer::{Layer, header};
use crate::{k8s::items, sys::digest::sha256};

const LARGEST_INDEX: u64 = 4 << 20;
pub(crate) const HOW_TO_MAKE: &str = "it must be a tar file as `docker save NAME:TAG` writes it";

#[derive(Clone)]
pub struct Image {
    pub name: String,
    /// The `config` section of an OCI image configuration.
    pub(crate) config: Value,
    pub(super) layers: Vec<Rc<Layer>>,
}

/// The format of `docker save`.
pub fn write(images: &[Image], to: &mut dyn Write) -> Result<()> {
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
        let file = format!("{}.json", sha256(&configuration));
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

/// Fails if the file is no such archive.
pub(crate) fn image_names(file: &Path) -> Result<Vec<String>> {
    read_index(file).map(|(names, _)| names)
}

/// It changes with any image in the archive.
pub(crate) fn index_digest(file: &Path) -> Result<String> {
    read_index(file).map(|(_, index)| sha256(index.to_string()))
}

fn read_index(file: &Path) -> Result<(Vec<String>, Value)> {
    let mut archive = tar::Archive::new(File::open(file)?);
    let mut names = None;
    for entry in archive.entries_with_seek()? {
        // tar's own complaint quotes the file's bytes.
        let entry = entry.ok().context("it is not a tar file")?;
        let path = entry.path()?;
        let read_names = match path.strip_prefix(".").unwrap_or(&path).to_str() {
            Some("manifest.json") => of_docker,
            Some("index.json") => of_oci,
            _ => continue,
        };
        let index = serde_json::from_reader(std::io::BufReader::new(entry.take(LARGEST_INDEX)));
        let index: Value = index.context("its list of images is not JSON")?;
        // Docker writes both files, with the same images.
        let is_unnamed = names.as_ref().is_none_or(|(names, _): &(Vec<_>, _)| names.is_empty());
        if is_unnamed {
            names = Some((read_names(&index), index));
        }
    }
    names.context("it holds no list of images")
}

fn of_docker(manifest: &Value) -> Vec<String> {
    let tags = items(manifest).iter().flat_map(|image| items(&image["RepoTags"]));
    tags.filter_map(Value::as_str).map(String::from).collect()
}

fn of_oci(index: &Value) -> Vec<String> {
    let name = |image: &Value| {
        let annotations = &image["annotations"];
        // This one may be a bare tag, by which no pod could name the image.
        let reference = annotations["org.opencontainers.image.ref.name"].as_str().filter(|it| it.contains(['/', ':']));
        annotations["io.containerd.image.name"].as_str().or(reference).map(String::from)
    };
    items(&index["manifests"]).iter().filter_map(name).collect()
}

#[test]
fn an_oci_layout_names_its_images_in_either_annotation() {
    let annotated = |key: &str, name: &str| json!({"annotations": {key: name}});
    let index = json!({"manifests": [
        annotated("io.containerd.image.name", "example.com/a:1"),
        annotated("org.opencontainers.image.ref.name", "example.com/b:1"),
        annotated("org.opencontainers.image.ref.name", "latest"),
    ]});
    assert_eq!(of_oci(&index), ["example.com/a:1", "example.com/b:1"]);
}
