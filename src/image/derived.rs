//! An image that is another with the layer of a setup on top.

use std::{
    fs::File,
    io,
    io::{BufWriter, Seek, Write},
    path::Path,
    rc::Rc,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tar::{Builder, EntryType};

use super::{
    archive::Image,
    cache,
    layer::{Layer, LayerWriter, header},
};
use crate::sys::digest::sha256;

/// An image that a node has.
pub(crate) struct Base {
    pub(crate) manifest: Value,
    pub(crate) configuration: Value,
}

pub(crate) struct SetupLayer(Rc<Layer>);

impl Base {
    /// `digest` is that of all else that decides the layer.
    fn key(&self, digest: &str) -> String {
        format!("{} {} {digest}", self.configuration["rootfs"], self.configuration["config"])
    }

    pub(crate) fn cached_layer(&self, digest: &str) -> Option<SetupLayer> {
        cache::find(cache::SETUP, &self.key(digest)).map(SetupLayer)
    }

    /// `files` is a tar of what is new or changed.
    pub(crate) fn new_layer(&self, digest: &str, files: &File, deleted: &[&Path]) -> Result<SetupLayer> {
        let fill = |layer: &mut LayerWriter| {
            layer.add_all(files)?;
            deleted.iter().try_for_each(|path| layer.delete(path))
        };
        cache::layer(cache::SETUP, &self.key(digest), fill).map(SetupLayer)
    }

    /// An OCI layout that holds only what the node lacks: the new layer, and the documents that name it.
    pub(crate) fn write_with(mut self, SetupLayer(layer): &SetupLayer, name: &str, to: impl Write) -> Result<()> {
        let mut archive = Builder::new(BufWriter::with_capacity(1 << 18, to));
        let size = layer.file.metadata()?.len();
        (&layer.file).rewind()?;
        let content = io::BufReader::with_capacity(1 << 18, &layer.file);
        archive.append_data(
            &mut header(EntryType::Regular, 0o644, size),
            format!("blobs/sha256/{}", layer.digest),
            content,
        )?;
        let mut add = |path: Option<&str>, document: &Value| {
            let text = document.to_string();
            let path = path.map_or(format!("blobs/sha256/{}", sha256(&text)), String::from);
            archive.append_data(&mut header(EntryType::Regular, 0o644, text.len() as u64), path, text.as_bytes())?;
            anyhow::Ok(json!({"digest": format!("sha256:{}", sha256(&text)), "size": text.len()}))
        };

        let digest = format!("sha256:{}", layer.digest);
        push(&mut self.configuration, "/rootfs/diff_ids", digest.as_str().into())?;
        if self.configuration["history"].is_array() {
            push(&mut self.configuration, "/history", json!({"created_by": "k3d-gpu: setup"}))?;
        }
        let kind = "application/vnd.oci.image.layer.v1.tar";
        push(&mut self.manifest, "/layers", json!({"mediaType": kind, "digest": digest, "size": size}))?;
        let configuration = add(None, &self.configuration)?;
        json_patch::merge(&mut self.manifest, &json!({"config": configuration}));
        json_patch::merge(&mut self.manifest, &json!({"config": {"data": null}}));
        let mut manifest = add(None, &self.manifest)?;
        manifest["mediaType"] =
            self.manifest["mediaType"].as_str().unwrap_or("application/vnd.oci.image.manifest.v1+json").into();
        manifest["annotations"] = json!({"io.containerd.image.name": name});
        add(Some("oci-layout"), &json!({"imageLayoutVersion": "1.0.0"}))?;
        add(Some("index.json"), &json!({"schemaVersion": 2, "manifests": [manifest]}))?;
        Ok(archive.into_inner()?.flush()?)
    }
}

fn push(document: &mut Value, pointer: &str, item: Value) -> Result<()> {
    let list = document.pointer_mut(pointer).and_then(Value::as_array_mut);
    list.map(|list| list.push(item)).with_context(|| format!("the image has no {pointer}"))
}

/// An image of one layer, as `docker import` makes it. `files` is a tar of all that it holds.
pub(crate) fn flat(name: String, config: Value, files: &File) -> Result<Image> {
    let mut layer = LayerWriter::to(tempfile::tempfile_in(cache::scratch()?.path())?);
    layer.add_all(files)?;
    Ok(Image { name, config, layers: vec![layer.finish()?] })
}
