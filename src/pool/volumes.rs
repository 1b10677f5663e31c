//! A pool's `volumes`: folders of the machine, and PersistentVolumeClaims.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::template::{CONTAINER, POD_SPEC, append};
use crate::{
    api::USERS_VOLUME,
    cluster::abilities::Abilities,
    k8s::{Object, names},
};

const SHAPE: &str = "write SOURCE:PATH or SOURCE:PATH:rw, such as ./data:/data";
const LONGEST_PATH: usize = 1024;
/// The runtime mounts its own there.
const RESERVED: [&str; 4] = ["/proc", "/sys", "/dev", "/k3d-gpu"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Volume {
    pub(crate) source: VolumeSource,
    pub(crate) path: String,
    pub(crate) is_writable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum VolumeSource {
    /// Absolute, and with its links followed if it exists.
    Folder(PathBuf),
    Claim(String),
}

impl Volume {
    /// `folder` is the pool file's.
    pub(super) fn parse(text: &str, folder: &Path) -> Result<Self> {
        let (source, path, is_writable) = match Vec::from_iter(text.split(':'))[..] {
            [source, path] | [source, path, "ro"] => (source, path, false),
            [source, path, "rw"] => (source, path, true),
            _ => bail!(SHAPE),
        };
        let path = path_in_sandbox(path)?;
        ensure!(!["/", "/tmp"].contains(&path.as_str()), "a sandbox needs its own {path}; choose a folder below it");
        let source = if source.contains('/') || [".", "..", "~"].contains(&source) {
            let in_home = Path::new(source).strip_prefix("~").ok().zip(std::env::home_dir());
            let stated = in_home.map_or(Path::new(".").join(folder).join(source), |(below, home)| home.join(below));
            let whole = stated.canonicalize().or_else(|_| std::path::absolute(stated))?;
            whole.to_str().context("the folder's path is not UTF-8; rename it")?;
            VolumeSource::Folder(whole)
        } else {
            ensure!(
                names::is_dns_name(source),
                "write a folder with a slash, such as ./data, or a PersistentVolumeClaim's name"
            );
            VolumeSource::Claim(source.into())
        };
        Ok(Self { source, path, is_writable })
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        if let VolumeSource::Folder(folder) = &self.source { Some(folder) } else { None }
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = if self.is_writable { "rw" } else { "ro" };
        match &self.source {
            VolumeSource::Folder(folder) => write!(formatter, "{}:{}:{mode}", folder.display(), self.path),
            VolumeSource::Claim(name) => write!(formatter, "{name}:{}:{mode}", self.path),
        }
    }
}

/// Without doubled or final slashes.
pub(super) fn path_in_sandbox(text: &str) -> Result<String> {
    let path = Path::new(text);
    let is_plain = path.components().all(|part| part != Component::ParentDir) && !text.contains(char::is_control);
    ensure!(
        path.is_absolute() && is_plain && text.len() <= LONGEST_PATH,
        "write an absolute path of at most {LONGEST_PATH} bytes with no `..`, such as /data"
    );
    ensure!(!RESERVED.iter().any(|it| path.starts_with(it)), "choose a path outside {}", RESERVED.join(", "));
    Ok(PathBuf::from_iter(path.components()).to_string_lossy().into())
}

/// Those that are writable, or the others.
pub(super) fn mount(template: &mut Object, volumes: &[Volume], is_writable: bool, abilities: &Abilities) {
    for (index, volume) in volumes.iter().enumerate().filter(|(_, volume)| volume.is_writable == is_writable) {
        let name = format!("{USERS_VOLUME}{index}");
        let mut mount = json!({"name": name, "mountPath": volume.path});
        if !is_writable {
            // A local node makes the mounts below it read-only itself, also where containerd cannot.
            let recursive = abilities.is_k3d().then_some("IfPossible");
            json_patch::merge(&mut mount, &json!({"readOnly": true, "recursiveReadOnly": recursive}));
        }
        let source = match &volume.source {
            VolumeSource::Claim(claim) => json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}),
            VolumeSource::Folder(folder) => {
                let on_node = abilities.folder_on_node(folder).unwrap_or(folder.clone());
                json!({"name": name, "hostPath": {"path": on_node.to_string_lossy(), "type": "Directory"}})
            }
        };
        append(template, CONTAINER, "volumeMounts", [mount]);
        append(template, POD_SPEC, "volumes", [source]);
    }
}
