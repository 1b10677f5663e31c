//! A local cluster's state folder. `docs/clusters.md` describes its format.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::process::Process;
use crate::{
    cluster::{make_private_folder, state_folder, write_private},
    host::cpuset::CpuSet,
    progress::Step,
};

const FORMAT: u64 = 1;
const RECORD: &str = "cluster.json";
const INIT: &str = "init.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u64,
    pub name: String,
    /// The API's port on the host's loopback.
    pub port: u16,
    pub cgroups: Vec<PathBuf>,
    pub efficient_cpus: Option<String>,
    pub gpus: usize,
    /// The runtime image that was last loaded.
    pub images: Option<String>,
    /// It has been ready once, so it may hold someone's objects.
    pub complete: bool,
}

impl Record {
    pub fn new(name: &str) -> Self {
        Self { format: FORMAT, name: name.into(), ..Self::default() }
    }

    pub fn efficient(&self) -> Option<CpuSet> {
        self.efficient_cpus.as_ref()?.parse().ok()
    }

    pub fn node(&self) -> String {
        format!("k3d-{}-local", self.name.to_lowercase())
    }
}

#[derive(Clone)]
pub struct Folder(pub(super) PathBuf);

impl Folder {
    pub fn of(name: &str) -> Result<Self> {
        Ok(Self::under(state_folder()?, name))
    }

    pub fn under(state: PathBuf, name: &str) -> Self {
        Self(state.join("clusters").join(name))
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.join("kubeconfig")
    }

    pub fn log(&self, service: &str) -> PathBuf {
        self.join(&format!("log/{service}.log"))
    }

    pub fn exists(&self) -> Result<bool> {
        match self.0.read_dir() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("cannot read {}; run this with sudo", self.0.display())
            }
            found => Ok(found.is_ok()),
        }
    }

    /// `None` for a folder that holds nothing yet. One that holds others' files is an error, so it is never removed.
    pub(super) fn record(&self) -> Result<Option<Record>> {
        let file = self.join(RECORD);
        if !file.exists() {
            let unfinished_write = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with(".tmp");
            let empty = self.0.read_dir().into_iter().flatten().flatten().all(unfinished_write);
            ensure!(
                empty,
                "{} has no {RECORD}, so it is not k3d-gpu's; move it away or name another --cluster",
                self.0.display()
            );
            return Ok(None);
        }
        let damaged = || {
            format!("{} is damaged; restore it, or end the cluster's processes and delete the folder", file.display())
        };
        let value: serde_json::Value = serde_json::from_str(&crate::yaml::read_text(&file)?).with_context(damaged)?;
        let format = value["format"].as_u64().with_context(damaged)?;
        ensure!(format <= FORMAT, "{} has format {format}, from a newer k3d-gpu; upgrade k3d-gpu", file.display());
        serde_json::from_value(value).map(Some).with_context(damaged)
    }

    pub(super) fn save(&self, record: &Record) -> Result<()> {
        fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700))?;
        write_private(&self.join(RECORD), serde_json::to_vec_pretty(record)?)?;
        Ok(File::open(self.join(RECORD))?.sync_all()?)
    }

    /// The cluster's first process, if it runs.
    pub fn init(&self) -> Option<Process> {
        serde_json::from_slice(&fs::read(self.join(INIT)).ok()?).ok().filter(Process::runs)
    }

    pub(super) fn save_init(&self, init: &Process) -> Result<()> {
        write_private(&self.join(INIT), serde_json::to_vec(init)?)
    }

    /// Makes the folder if need be, and holds it against other runs until the result is dropped.
    pub(super) async fn lock(&self, timeout: Duration) -> Result<File> {
        let (step, began) = (Step::start("taking the lock"), Instant::now());
        while began.elapsed() < timeout {
            make_private_folder(&self.0)?;
            // A `down` may have removed the folder since it was opened.
            let current =
                |held: &File| held.metadata().ok().map(|it| it.ino()) == self.0.metadata().ok().map(|it| it.ino());
            if let Some(held) = File::open(&self.0).ok().filter(|folder| folder.try_lock().is_ok() && current(folder)) {
                return Ok(held);
            }
            step.detail("another k3d-gpu run is changing this cluster");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        bail!("another k3d-gpu run is changing this cluster; let it end, or raise --timeout")
    }

    /// The record goes last, so that an interrupted removal can be finished.
    pub(super) fn remove(&self) -> Result<()> {
        if let Some(record) = self.record()? {
            self.save(&Record { complete: false, images: None, ..record })?;
        }
        for entry in self.0.read_dir()?.flatten().filter(|entry| entry.file_name() != RECORD) {
            let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(entry.path()).with_context(|| format!("cannot remove {}", entry.path().display()))?;
        }
        fs::remove_dir_all(&self.0)?;
        // Stays while it holds other clusters.
        let _ = self.0.parent().map(fs::remove_dir);
        Ok(())
    }
}
