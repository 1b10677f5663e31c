//! Someone who is not root.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
};

use super::*;

/// A user with no account, and a copy of the program that this user can reach.
pub struct User {
    pub id: u32,
    pub home: tempfile::TempDir,
}

impl User {
    pub fn new() -> Self {
        let user = Self { id: fastrand::u32(40_000..60_000), home: tempfile::tempdir().unwrap() };
        run(Command::new("install").arg(BINARY).arg(user.home.path())).ok();
        chown(user.home.path(), Some(user.id), Some(user.id)).unwrap();
        user
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, line: &str) -> Command {
        let mut command = isolated(program, self.home.path(), line);
        command.env_remove("K3D_GPU_STATE_DIR").env_remove("K3D_GPU_CACHE_DIR").uid(self.id).gid(self.id);
        command
    }

    pub fn k3d(&self, cluster: &str, line: &str) -> Ran {
        run(self.command(self.home.path().join("k3d-gpu"), line).env("K3D_GPU_CLUSTER", cluster))
    }

    pub fn sudo(&self, command: &mut Command) -> Ran {
        run(command.env("SUDO_UID", self.id.to_string()).env("SUDO_GID", self.id.to_string()))
    }

    pub fn grants(&self) -> PathBuf {
        Path::new("/var/lib/k3d-gpu/users").join(self.id.to_string())
    }
}
