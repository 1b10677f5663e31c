//! A container's OCI bundle, and what it tells of a sandbox.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    api::keys,
    daemons::node::layout::KUBELET_PODS,
    k8s::{items, text},
};

pub(super) const SHARED_MEMORY: &str = "/dev/shm";

/// The command line that containerd gave the runtime, after the name of its handler.
pub(super) struct Arguments<'a>(pub(super) &'a [OsString]);

impl Arguments<'_> {
    pub(super) fn path(&self, flag: &str) -> Result<PathBuf> {
        let value = self.0.iter().skip_while(|word| *word != flag).nth(1);
        value.map(PathBuf::from).with_context(|| format!("the runtime was given no {flag}"))
    }

    /// containerd reads the cause of a failure from the runtime's log.
    pub(super) fn log(&self, outcome: Result<()>) -> Result<()> {
        if let (Err(error), Ok(log)) = (&outcome, self.path("--log")) {
            fs::write(log, json!({"level": "error", "msg": format!("{error:#}")}).to_string() + "\n")?;
        }
        outcome
    }
}

pub(crate) struct Bundle {
    pub(super) folder: PathBuf,
    /// It stays plain JSON, so that no field that a newer containerd writes is lost.
    pub(super) spec: Value,
}

impl Bundle {
    pub(super) fn read(folder: PathBuf) -> Result<Self> {
        Ok(Self { spec: serde_json::from_slice(&fs::read(folder.join("config.json"))?)?, folder })
    }

    pub(super) fn save(&self) -> Result<()> {
        if self.has_user_namespace() {
            // For `crun.sh`.
            fs::write(self.folder.join("user-namespace"), "")?;
        }
        Ok(fs::write(self.folder.join("config.json"), self.spec.to_string())?)
    }

    pub(super) fn root(&self) -> PathBuf {
        self.folder.join("rootfs")
    }

    /// The folder in `/proc` of its first process, once it runs.
    pub(super) fn init(&self) -> Result<PathBuf> {
        Ok(Path::new("/proc").join(fs::read_to_string(self.folder.join("init.pid"))?.trim()))
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        items(&self.spec["process"]["env"]).iter().find_map(|it| text(it).strip_prefix(name)?.strip_prefix('='))
    }

    pub(super) fn mounts(&self) -> &[Value] {
        items(&self.spec["mounts"])
    }

    /// kubelet's folder for the pod. Fails unless this is the own container of a sandbox in one of k3d-gpu's pools.
    pub(super) fn pods_folder(&self) -> Result<PathBuf> {
        let mut sources = self.mounts().iter().map(|mount| Path::new(text(&mount["source"])));
        let uid = sources.find_map(|source| source.strip_prefix(KUBELET_PODS).ok()?.iter().next());
        let uid = uid.filter(|_| self.variable(keys::PROFILE_VARIABLE).is_some());
        Ok(Path::new(KUBELET_PODS).join(uid.context("it is no sandbox of k3d-gpu's")?))
    }

    /// It holds the `upperdir` and the `workdir` of what a sandbox writes over its image.
    pub(super) fn overlay_folder(&self) -> Result<PathBuf> {
        Ok(self.pods_folder()?.join("k3d-gpu-root"))
    }

    /// The empty folders that it writes in: where each is in the container, and where on the node. Parents come first.
    pub(super) fn work_folders(&self) -> Vec<(&Path, &Path)> {
        let mounts = self.mounts().iter().filter(|mount| is_work_folder(mount));
        let mut folders =
            Vec::from_iter(mounts.map(|it| (text(&it["destination"]).as_ref(), text(&it["source"]).as_ref())));
        folders.sort();
        folders
    }

    pub(super) fn has_user_namespace(&self) -> bool {
        items(&self.spec["linux"]["namespaces"]).iter().any(|namespace| namespace["type"] == "user")
    }

    /// Whom it runs as, by the container's own id.
    pub(super) fn user_id(&self) -> u32 {
        self.spec["process"]["user"]["uid"].as_u64().and_then(|id| id.try_into().ok()).unwrap_or(0)
    }

    /// The node's id for the container's root, which is not 0 in a user namespace. kubelet maps users and groups alike.
    pub(super) fn first_id(&self) -> u32 {
        self.spec["linux"]["uidMappings"][0]["hostID"].as_u64().and_then(|id| id.try_into().ok()).unwrap_or(0)
    }
}

pub(super) fn has_option(mount: &Value, option: &str) -> bool {
    items(&mount["options"]).iter().any(|it| it == option)
}

pub(super) fn is_work_folder(mount: &Value) -> bool {
    let source = text(&mount["source"]);
    let is_empty_dir = source.starts_with(KUBELET_PODS) && source.contains("/kubernetes.io~empty-dir/");
    is_empty_dir && !has_option(mount, "ro") && mount["destination"] != SHARED_MEMORY
}

/// A folder of the machine, or a persistent volume, as against what kubelet or containerd made for the pod.
pub(super) fn is_users_volume(mount: &Value) -> bool {
    let source = Path::new(text(&mount["source"]));
    has_option(mount, "rbind")
        && [KUBELET_PODS, "/var/lib/containerd", "/run"].iter().all(|own| !source.starts_with(own))
}
