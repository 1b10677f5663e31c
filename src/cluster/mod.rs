//! Clusters: finding one, bringing one up with either driver, and reading what it can do.

mod abilities;
pub mod doctor;
pub mod gpu_test;
pub mod k3d;
mod kubeconfig;
pub mod local;
pub mod share;
mod target;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use abilities::{Abilities, GPU};
pub use kubeconfig::Kubeconfig;
pub use target::Target;

use crate::{
    apply::Report,
    host::{cpuset::CpuSet, variable},
    progress::say,
    signal::Stop,
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Driver {
    /// k3s in Docker
    K3d,
    /// Kubernetes straight on this machine, in namespaces of its own; needs root
    Local,
}

/// A cluster that exists on this machine.
pub enum Existing {
    Local(local::Folder),
    K3d(k3d::Listed),
}

pub fn state_folder() -> Result<PathBuf> {
    let base =
        || variable("XDG_STATE_HOME").map(PathBuf::from).or(std::env::home_dir().map(|home| home.join(".local/state")));
    let folder = variable("K3D_GPU_STATE_DIR").map(PathBuf::from).or_else(|| Some(base()?.join("k3d-gpu")));
    Ok(std::path::absolute(folder.context("there is no home folder; set K3D_GPU_STATE_DIR")?)?)
}

/// Replaces a file whole or not at all, readable by its owner alone.
fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
        std::io::Write::write_all(&mut file, content.as_ref())?;
        Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn make_private_folder(path: &Path) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create {}; set K3D_GPU_STATE_DIR to a writable folder", path.display()))
}

impl Existing {
    pub fn find(name: &str) -> Result<Option<Self>> {
        let folder = local::Folder::of(name)?;
        if folder.exists()? {
            return Ok(Some(Self::Local(folder)));
        }
        match k3d::find(name) {
            Ok(listed) => Ok(listed.map(Self::K3d)),
            Err(error) if k3d::kubeconfig_path(name)?.exists() => {
                let file = k3d::kubeconfig_path(name)?;
                Err(error.context(format!(
                    "cluster {name} was made with k3d; if it is gone for good, delete {}",
                    file.display()
                )))
            }
            Err(_) => Ok(None),
        }
    }

    pub fn require(name: &str) -> Result<Self> {
        Self::find(name)?.with_context(|| {
            format!("there is no cluster named {name}; `k3d-gpu up` makes it, and --cluster names another")
        })
    }

    pub fn kubeconfig(&self) -> Result<String> {
        match self {
            Self::Local(folder) => crate::yaml::read_text(&folder.kubeconfig()),
            Self::K3d(cluster) => k3d::kubeconfig(&cluster.name),
        }
    }

    pub fn logs(&self, service: Option<&str>, lines: usize) -> Result<String> {
        match self {
            Self::Local(folder) => local::logs(folder, service, lines),
            Self::K3d(cluster) => {
                ensure!(service.is_none(), "k3s has one log for all its services; leave the name out");
                k3d::logs(cluster, lines)
            }
        }
    }

    /// With no archive, the built-in images.
    pub async fn import(&self, target: &Target, archive: Option<&Path>) -> Result<Report> {
        if let Some(archive) = archive {
            ensure!(
                archive.is_file(),
                "{} is not a file; make one with `docker save -o FILE IMAGE`",
                archive.display()
            );
        }
        let names = match (self, archive) {
            (Self::Local(folder), Some(archive)) => local::import(folder, archive)?,
            (Self::Local(_), None) => bail!("a local cluster has the built-in images; `k3d-gpu up` renews them"),
            (Self::K3d(cluster), Some(archive)) => {
                k3d::import(&cluster.name, archive).map(|()| vec![archive.display().to_string()])?
            }
            (Self::K3d(_), None) => k3d::import_builtin(target).await?,
        };
        Ok(Report::saying(format!("imported {} into cluster {}", names.join(", "), target.cluster)))
    }
}

pub async fn up(target: &Target, asked: Option<Driver>, efficient: Option<CpuSet>, stop: &mut Stop) -> Result<Report> {
    let name = &target.cluster;
    let (driver, why) = match (Existing::find(name)?, asked) {
        (Some(Existing::Local(_)), None | Some(Driver::Local)) => (Driver::Local, "it exists"),
        (Some(Existing::K3d(_)), None | Some(Driver::K3d)) => (Driver::K3d, "it exists"),
        (Some(_), Some(_)) => {
            bail!("cluster {name} exists with the other driver; leave --driver out, or name another with --cluster")
        }
        (None, Some(driver)) => (driver, "as asked"),
        (None, None) if k3d::find(name).is_ok() => (Driver::K3d, "k3d and Docker answer"),
        (None, None) => (Driver::Local, "k3d with Docker is not available"),
    };
    let word = if driver == Driver::Local { "local" } else { "k3d" };
    say(format!("cluster {name}: {word} driver ({why})"));
    let report = match driver {
        Driver::Local => local::up(target, efficient, stop).await?,
        Driver::K3d => k3d::up(target, efficient, stop).await?,
    };
    Ok(report.with("driver", word))
}

pub async fn down(target: &Target) -> Result<Report> {
    let name = &target.cluster;
    match Existing::find(name)? {
        Some(Existing::Local(folder)) => local::down(target, &folder).await,
        Some(Existing::K3d(cluster)) => k3d::down(&cluster),
        None => {
            k3d::forget(name)?;
            Ok(Report::saying(format!("there is no cluster named {name}; nothing to do")))
        }
    }
}
