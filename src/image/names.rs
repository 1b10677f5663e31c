//! Reads the names of the images in an archive, as `docker save` or `ctr export` writes it.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::k8s::json::items;

const LARGEST_INDEX: u64 = 4 << 20;

pub(crate) const HOW_TO_MAKE: &str = "it must be a tar file as `docker save NAME:TAG` writes it";

/// Fails if the file is no such archive.
pub(crate) fn image_names(file: &Path) -> Result<Vec<String>> {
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
        let is_unnamed = names.as_ref().is_none_or(Vec::is_empty);
        if is_unnamed {
            names = Some(read_names(&index));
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
    let annotated = |key: &str, name: &str| serde_json::json!({"annotations": {key: name}});
    let index = serde_json::json!({"manifests": [
        annotated("io.containerd.image.name", "example.com/a:1"),
        annotated("org.opencontainers.image.ref.name", "example.com/b:1"),
        annotated("org.opencontainers.image.ref.name", "latest"),
    ]});
    assert_eq!(of_oci(&index), ["example.com/a:1", "example.com/b:1"]);
}
