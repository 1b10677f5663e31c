//! Shell scripts that containerd runs in place of a program.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::Result;

pub(super) fn write(path: impl AsRef<Path>, body: &str) -> Result<()> {
    fs::write(&path, format!("#!/bin/sh\n{body}"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}
