//! The files of `share/` and the image pins, as built into the binary or as the user overrides them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    k8s::{Object, items, text, yaml},
    sys::{state::read_text, variables, variables::Variable},
};

pub struct Shared {
    name: &'static str,
    /// The variable that names a file to use instead.
    variable: Option<Variable>,
    pub text: &'static str,
}

macro_rules! shared {
    ($name:literal, $variable:expr) => {
        Shared { name: $name, variable: $variable, text: include_str!(concat!("../../share/", $name)) }
    };
}

pub const MANIFEST: Shared = shared!("agent-sandbox.yml", Some(variables::MANIFEST));
pub const PROFILE: Shared = shared!("agent-sandbox-k3d.yml", Some(variables::PROFILE));
pub const DEVICE_PLUGIN: Shared = shared!("nvidia-device-plugin.yml", Some(variables::PLUGIN));
pub(crate) const BALLOONS: Shared = shared!("nri-balloons.yml", None);
pub(crate) const ROUTER: Shared = shared!("router.yml", None);
pub(crate) const GATEWAY: Shared = shared!("gateway.yml", None);

impl Shared {
    /// The user's file, if there is one.
    pub(crate) fn replacement(&self) -> Result<Option<PathBuf>> {
        if let Some(file) = self.variable.and_then(Variable::path) {
            return Ok(Some(file));
        }
        let Some(folder) = variables::SHARE.path() else { return Ok(None) };
        ensure!(
            folder.is_dir(),
            "K3D_GPU_SHARE names {}, which is not a folder; correct it or unset it",
            folder.display()
        );
        Ok(Some(folder.join(self.name)).filter(|file| file.exists()))
    }

    pub(crate) fn objects(&self) -> Result<Vec<Object>> {
        self.replacement()?.map_or_else(|| parse(self.text, self.name), |file| read(&file))
    }
}

pub(crate) fn read(file: &Path) -> Result<Vec<Object>> {
    parse(&read_text(file)?, &file.display().to_string())
}

/// The objects of a manifest, without what a server added to them if it is an export.
pub(crate) fn parse(text: &str, source: &str) -> Result<Vec<Object>> {
    let unwrap_list = |mut document: Value| {
        let list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document["items"].is_array();
        if list { serde_json::from_value(document["items"].take()).unwrap_or_default() } else { vec![document] }
    };
    let mut objects = Vec::<Object>::new();
    for (index, value) in yaml::documents(text, source)?.into_iter().flat_map(unwrap_list).enumerate() {
        let read = Object::parse(value)
            .with_context(|| format!("{source}: object {} is not a Kubernetes object", index + 1))?;
        ensure!(objects.iter().all(|other| other.id != read.id), "{source} holds {} twice; keep one", read.id);
        let mut object = Object::new(read.id, read.body);
        object.meta.labels = read.meta.labels;
        object.meta.annotations = read.meta.annotations;
        object.merge(&serde_json::json!({"status": null}));
        objects.push(object);
    }
    ensure!(!objects.is_empty(), "{source} holds no objects; check that it is the right file");
    Ok(objects)
}

/// The full reference of the image that `images.lock` lists for a role.
pub fn image(role: &str) -> Result<String> {
    let lock: Value = serde_json::from_str(include_str!("../../images.lock"))?;
    let entry = items(&lock["images"]).iter().chain(items(&lock["unpinned"])).find(|entry| entry["role"] == role);
    let entry = entry.with_context(|| format!("images.lock has no {role} image"))?;
    let part = |sign, key: &str| entry[key].as_str().map(|value| format!("{sign}{value}")).unwrap_or_default();
    Ok(format!("{}{}{}", text(&entry["name"]), part(':', "tag"), part('@', "digest")))
}
