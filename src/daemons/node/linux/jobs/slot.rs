//! Where one job after another runs: a new overlay on the sandbox's image, and a copy of its container's spec.

use std::{
    fs,
    fs::File,
    io::Write,
    os::unix::fs::{OpenOptionsExt, fchown},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    sys::{signal::Signal, statvfs::statvfs},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::network::Network;
use crate::{
    api::keys,
    daemons::node::{
        cgroups::groups,
        linux::{
            bundle::{Bundle, SHARED_MEMORY, has_option, is_users_volume, is_work_folder},
            create::{mount_overlay, prepare_root},
            disk::enforce::signal_all,
            pods::Container,
            snapshots,
            snapshots::Snapshot,
        },
        requests::Start,
    },
    k8s::{items, names::random_suffix, text},
};

/// Each server has a file system of its own here, which goes with it.
const BUNDLE: &str = "/run/k3d-gpu-job";

pub(super) struct Slot {
    sandbox: Bundle,
    runtime: PathBuf,
    /// The job's.
    bundle: Bundle,
    /// In the pod's folder, so that kubelet removes what a killed server leaves.
    folder: TempDir,
    /// What every job finds over the image.
    layer: PathBuf,
    _snapshot: Option<Snapshot>,
    network: Network,
    shared_memory_options: String,
    has_had_job: bool,
}

fn mount_tmpfs(target: &Path, flags: MsFlags, options: &str) -> Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount(Some("tmpfs"), target, Some("tmpfs"), flags, Some(options))?)
}

impl Slot {
    pub(super) fn new(sandbox: Bundle, runtime: PathBuf, snapshot: Option<&str>) -> Result<Self> {
        let folder = TempDir::with_prefix_in("k3d-gpu-jobs-", sandbox.pods_folder()?)?;
        let snapshot = snapshot.map(Snapshot::open).transpose()?;
        let mut layer = folder.path().join("layer");
        match &snapshot {
            Some(shared) if sandbox.first_id() == 0 => layer = shared.layer.clone(),
            Some(shared) => shared.copy_for(&sandbox, &layer)?,
            // A new sandbox's work folders hold what its image has there.
            None => snapshots::write_layer(&sandbox, &layer, sandbox.first_id())?,
        }
        let shared_memory = statvfs(&sandbox.init()?.join("root/dev/shm"))?;
        let (size, root) = (shared_memory.blocks() * shared_memory.fragment_size(), sandbox.first_id());
        let shared_memory_options = format!("mode=1777,size={size},uid={root},gid={root}");

        // Its mounts go when it ends, however it ends. It holds none that the node has removed.
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?;
        // Below the sandbox's own overlay lies its image.
        umount2(&sandbox.root(), MntFlags::MNT_DETACH)?;
        mount_tmpfs(BUNDLE.as_ref(), MsFlags::empty(), "mode=755")?;
        let bundle = Bundle { folder: BUNDLE.into(), spec: spec_for_jobs(&sandbox) };
        fs::create_dir(bundle.root())?;
        let network = Network::beside(&sandbox).context("cannot give the jobs a network")?;
        Ok(Self {
            sandbox,
            runtime,
            bundle,
            folder,
            layer,
            _snapshot: snapshot,
            network,
            shared_memory_options,
            has_had_job: false,
        })
    }

    fn overlay_folder(&self) -> PathBuf {
        self.folder.path().join("job")
    }

    /// What the job has written.
    pub(super) fn files(&self) -> PathBuf {
        self.overlay_folder().join("upperdir")
    }

    /// In bytes.
    pub(super) fn disk_limit(&self) -> Option<u64> {
        self.sandbox.variable(keys::DISK_VARIABLE)?.parse().ok()
    }

    /// Below the top of each hierarchy.
    pub(super) fn cgroup(&self) -> &Path {
        text(&self.bundle.spec["linux"]["cgroupsPath"]).trim_start_matches('/').as_ref()
    }

    pub(super) fn container(&self) -> Container {
        let cgroup = groups::version().top().join(self.cgroup());
        Container { name: String::new(), root: self.bundle.root(), shared_memory: None, cgroup }
    }

    /// The kernel ends the others with the first process.
    pub(super) fn kill(&self) {
        signal_all(&self.container().processes(), Signal::SIGKILL);
    }

    /// Returns the command that runs the container.
    pub(super) fn prepare(&mut self, start: &Start) -> Result<Command> {
        if start.is_new_job {
            self.renew()?;
        }
        if let Some((name, script)) = &start.script {
            let name = Path::new(name).file_name().context("the script has no name")?;
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(shared_memory().join(name))?;
            let owner =
                self.sandbox.first_id().checked_add(self.bundle.user_id()).context("the user has no id on the node")?;
            fchown(&file, Some(owner), None)?;
            file.write_all(script.as_bytes())?;
        }
        let name = format!("job-{}", random_suffix(10));
        let spec = &mut self.bundle.spec;
        spec["process"]["args"] = json!(start.words);
        spec["linux"]["cgroupsPath"] = json!(Path::new(text(&spec["linux"]["cgroupsPath"])).with_file_name(&name));
        for namespace in spec["linux"]["namespaces"].as_array_mut().into_iter().flatten() {
            if namespace["type"] == "network" {
                namespace["path"] = json!(self.network.path());
            }
        }
        self.bundle.save()?;
        let mut runtime = Command::new(&self.runtime);
        runtime.arg("--root").arg(Path::new(BUNDLE).join("state")).args(["run", "--bundle", BUNDLE, &name]);
        Ok(runtime)
    }

    fn renew(&mut self) -> Result<()> {
        let root = self.bundle.root();
        if std::mem::replace(&mut self.has_had_job, true) {
            umount2(&root, MntFlags::MNT_DETACH)?;
            umount2(&shared_memory(), MntFlags::MNT_DETACH)?;
            fs::remove_dir_all(self.overlay_folder())?;
            self.network.renew_if_used()?;
        }
        // Unless it is volatile, which needs Linux 5.10, unmounting it writes out the whole disk.
        let mount =
            |options| mount_overlay(&[&self.layer, &self.sandbox.root()], &self.overlay_folder(), &root, options);
        mount(",volatile").or_else(|_| mount(""))?;
        prepare_root(&self.sandbox, &root)?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        mount_tmpfs(&shared_memory(), flags, &self.shared_memory_options)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.kill();
    }
}

fn shared_memory() -> PathBuf {
    Path::new(BUNDLE).join("shm")
}

/// A job shares nothing that it can write with the sandbox or with another job, but for the pool's volumes.
fn spec_for_jobs(sandbox: &Bundle) -> Value {
    let mut mounts = sandbox.mounts().to_vec();
    mounts.retain(|mount| !is_work_folder(mount));
    for mount in &mut mounts {
        if mount["destination"] == SHARED_MEMORY {
            *mount =
                json!({"destination": SHARED_MEMORY, "type": "bind", "source": shared_memory(), "options": ["bind"]});
        } else if has_option(mount, "rbind") && !is_users_volume(mount) {
            let others = items(&mount["options"]).iter().filter(|option| *option != "rw").cloned();
            mount["options"] = others.chain(["ro".into()]).collect();
        }
    }
    let is_new = |namespace: &Value| ["pid", "ipc", "uts"].iter().any(|kind| namespace["type"] == *kind);
    let own =
        |namespace: &Value| if is_new(namespace) { json!({"type": namespace["type"]}) } else { namespace.clone() };
    let mut spec = sandbox.spec.clone();
    let changes = json!({
        "hostname": sandbox.variable("HOSTNAME"),
        "root": {"path": "rootfs", "readonly": false},
        "mounts": mounts,
        // At the pod's memory limit the kernel then ends the job, and not the sandbox.
        "process": {"terminal": false, "oomScoreAdj": 1000},
        "linux": {
            "namespaces": Value::from_iter(items(&spec["linux"]["namespaces"]).iter().map(own)),
            "cgroupsPath": Path::new(text(&spec["linux"]["cgroupsPath"])).with_file_name("job"),
            // It joins any user namespace of the pod's. With these too, runc would warn on the job's stderr.
            "uidMappings": null,
            "gidMappings": null,
        },
    });
    json_patch::merge(&mut spec, &changes);
    spec
}
