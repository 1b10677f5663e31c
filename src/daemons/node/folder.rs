//! A local cluster's state folder, as the host and the node each see it.

use std::{
    fs,
    fs::File,
    io::ErrorKind,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
#[cfg(target_os = "linux")]
use nix::sys::statfs;

use super::{
    layout::{INSIDE, SERVICES_KUBECONFIG},
    record::{FORMAT, Process, Record},
};
use crate::{
    k8s::Connection,
    sys::{
        child,
        child::Limit,
        programs, state,
        state::{CLUSTERS, make_private_folder, read_text, state_folder, text_of, write_private},
    },
};

const RECORD: &str = "cluster.json";
const INIT: &str = "init.json";
pub(super) const API_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    /// Once the folder is checked, its files are reached through this. The folders above it may be a user's, who
    /// could put another in its place.
    opened: Option<Arc<File>>,
}

impl Folder {
    pub(crate) fn of(name: &str) -> Result<Self> {
        Ok(Self::under(state_folder()?, name))
    }

    pub fn under(state: PathBuf, name: &str) -> Self {
        Self::at(state.join(CLUSTERS).join(name))
    }

    pub(crate) fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), opened: None }
    }

    /// The names of this state folder's clusters.
    pub(crate) fn names() -> Result<Vec<String>> {
        let clusters = state_folder()?.join(CLUSTERS);
        let entries = match clusters.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", clusters.display()))?,
        };
        let folders = entries.flatten().filter(|entry| entry.path().is_dir());
        Ok(folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    }

    /// The same folder, shown to be one that no other user has written.
    pub(crate) fn open(&self) -> Result<Self> {
        if self.opened.is_some() {
            return Ok(self.clone());
        }
        self.trusting(File::open(&self.path).with_context(|| format!("cannot read {}", self.path.display()))?)
    }

    fn trusting(&self, opened: File) -> Result<Self> {
        let is_users_link = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.is_symlink() && it.uid() != 0);
        let is_planted = nix::unistd::geteuid().is_root() && self.path.ancestors().take(2).any(is_users_link);
        ensure!(
            state::is_trusted(&opened.metadata()?) && !is_planted,
            "another user than root can write {}, so root does not act on it; move it away, or name another --cluster",
            self.path.display()
        );
        Ok(Self { path: self.path.clone(), opened: Some(Arc::new(opened)) })
    }

    pub fn join(&self, name: &str) -> PathBuf {
        match &self.opened {
            Some(opened) => Path::new(&format!("/proc/{}/fd/{}", std::process::id(), opened.as_raw_fd())).join(name),
            None => self.path.join(name),
        }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.join("kubeconfig")
    }

    pub(crate) fn read_kubeconfig(&self) -> Result<String> {
        let shown = self.path.join("kubeconfig");
        let file = File::open(self.open()?.kubeconfig()).with_context(|| format!("cannot read {}", shown.display()))?;
        text_of(file, &shown)
    }

    pub(crate) fn log(&self, service: &str) -> PathBuf {
        self.join(&format!("log/{service}.log"))
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        match self.path.read_dir() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("cannot read {}; run this with sudo", self.path.display())
            }
            found => Ok(found.is_ok()),
        }
    }

    /// Fails if no command could use the folder.
    pub(crate) fn check(&self) -> Result<()> {
        self.open()?.record().map(drop)
    }

    pub(crate) fn was_ever_ready(&self) -> bool {
        self.open().and_then(|folder| folder.record()).is_ok_and(|record| record.is_some_and(|it| it.complete))
    }

    pub(crate) fn disk_bytes(&self) -> Result<u64> {
        let folder = self.open()?;
        let output = child::output(programs::command("du")?.arg("-skx").arg(folder.join(".")), Limit::Query)?;
        // du fails when a file goes while it counts, and still gives the sum.
        let sum = String::from_utf8_lossy(&output.stdout);
        let kibibytes: Option<u64> = sum.split_whitespace().next().and_then(|number| number.parse().ok());
        Ok(kibibytes.with_context(|| String::from_utf8_lossy(&output.stderr).trim().to_owned())? * 1024)
    }

    /// How containerd stores the files of containers. overlayfs cannot be stacked on itself, as it would be inside a
    /// container.
    pub(crate) fn snapshotter(&self) -> &'static str {
        #[cfg(target_os = "linux")]
        if statfs::statfs(&self.join(".")).is_ok_and(|it| it.filesystem_type() == statfs::OVERLAYFS_SUPER_MAGIC) {
            return "native";
        }
        "overlayfs"
    }

    /// `None` for a folder that holds nothing yet. One that holds others' files is an error, so it is never removed.
    pub(crate) fn record(&self) -> Result<Option<Record>> {
        let file = self.join(RECORD);
        if !file.exists() {
            let unfinished_write = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with(".tmp");
            let empty = self.join(".").read_dir().into_iter().flatten().flatten().all(unfinished_write);
            ensure!(
                empty,
                "{} has no {RECORD}, so it is not k3d-gpu's; move it away or name another --cluster",
                self.path.display()
            );
            return Ok(None);
        }
        let shown = self.path.join(RECORD);
        let damaged = || {
            format!("{} is damaged; restore it, or end the cluster's processes and delete the folder", shown.display())
        };
        let value: serde_json::Value = serde_json::from_str(&read_text(&file)?).with_context(damaged)?;
        let format = value["format"].as_u64().with_context(damaged)?;
        ensure!(format <= FORMAT, "{} has format {format}, from a newer k3d-gpu; upgrade k3d-gpu", shown.display());
        serde_json::from_value(value).map(Some).with_context(damaged)
    }

    pub(crate) fn save(&self, record: &Record) -> Result<()> {
        fs::set_permissions(self.join("."), fs::Permissions::from_mode(0o700))?;
        write_private(&self.join(RECORD), serde_json::to_vec_pretty(record)?)?;
        Ok(File::open(self.join(RECORD))?.sync_all()?)
    }

    /// The cluster's first process, if it runs.
    pub fn init(&self) -> Option<Process> {
        serde_json::from_slice(&fs::read(self.open().ok()?.join(INIT)).ok()?).ok().filter(Process::runs)
    }

    pub(super) fn save_init(&self, init: &Process) -> Result<()> {
        write_private(&self.join(INIT), serde_json::to_vec(init)?)
    }

    /// Makes the folder if need be, opens it, and holds it against other runs until the result is dropped.
    pub(crate) async fn lock(&self, timeout: Duration) -> Result<Self> {
        let open = || loop {
            make_private_folder(&self.path)?;
            match File::open(&self.path) {
                // A `down` has just removed it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => return opened.with_context(|| format!("cannot read {}", self.path.display())),
            }
        };
        self.trusting(state::lock(&self.path, timeout, open).await?)
    }

    /// The record goes last, so that an interrupted removal can be finished.
    pub(crate) fn remove(&self) -> Result<()> {
        let mut unsaved = self.record()?.map(|record| Record { complete: false, images: None, ..record });
        let mut entries = Vec::from_iter(self.join(".").read_dir()?.flatten().filter(|it| it.file_name() != RECORD));
        // On a full disk the record can be saved only once something has gone, and the logs are missed least.
        entries.sort_by_key(|entry| entry.file_name() != "log");
        for entry in entries {
            unsaved.take_if(|record| self.save(record).is_ok());
            let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
            let shown = self.path.join(entry.file_name());
            remove(entry.path()).with_context(|| format!("cannot remove {}", shown.display()))?;
        }
        state::remove_if_there(&self.join(RECORD))?;
        let remove = if self.path.is_symlink() { fs::remove_file } else { fs::remove_dir };
        remove(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))?;
        // Stays while it holds other clusters.
        let _ = self.path.parent().map(fs::remove_dir);
        Ok(())
    }
}

/// The state folder is the working directory of the launcher and of the cluster's services.
pub(super) fn record_here() -> Result<Record> {
    Folder::at(".").record()?.context("only `k3d-gpu up` runs this")
}

/// The kubeconfig of the node's own processes.
pub(super) fn services_kubeconfig() -> Result<String> {
    Ok(fs::read_to_string(Path::new(INSIDE).join(SERVICES_KUBECONFIG))?)
}

pub(super) fn connect_inside() -> Result<Connection> {
    Connection::of_kubeconfig(&services_kubeconfig()?, API_TIMEOUT, API_TIMEOUT)
}
