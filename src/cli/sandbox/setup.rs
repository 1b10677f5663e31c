//! The flags that say what is installed, and whether for real.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    apply::converge::Mode,
    install::{manifest::Manifest, setup::Install},
    k8s::connection::Connection,
    profile::definition::Profile,
};

#[derive(clap::Args)]
pub(crate) struct ManifestFlag {
    /// The controller's manifest, instead of the built-in one [env: K3D_GPU_SANDBOX]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

impl ManifestFlag {
    /// Files are read before the cluster is, so that a bad one stops the command with no request made.
    pub(super) fn install(&self, connect: impl FnOnce() -> Result<Connection>) -> Result<Install> {
        self.install_with(None, connect)
    }

    /// With a `pool_file`, its pools are the profile.
    pub(super) fn install_with(
        &self,
        pool_file: Option<&Path>,
        connect: impl FnOnce() -> Result<Connection>,
    ) -> Result<Install> {
        Ok(Install {
            manifest: Manifest::load(self.manifest.as_deref())?,
            profile: pool_file.map_or_else(Profile::load, Profile::of_file)?,
            cluster: connect()?,
        })
    }
}

pub(super) fn mode(dry_run: bool) -> Mode {
    if dry_run { Mode::DryRun } else { Mode::Execute }
}
