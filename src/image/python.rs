//! This machine's Python, which the built-in image gets a copy of.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{
    host_files::{copy_all, is_public, public_files, require_public},
    layer::LayerWriter,
};
use crate::sys::programs;

/// Of no use in a sandbox, or not part of the standard library. With the last, pip would refuse to install.
const LEFT_OUT: [&str; 8] =
    ["test", "idlelib", "tkinter", "turtledemo", "lib2to3", "site-packages", "dist-packages", "EXTERNALLY-MANAGED"];
const LEFT_OUT_PREFIXES: [&str; 3] = ["config-", "_tkinter", "sitecustomize"];
/// Where Debian and Fedora keep what `venv` installs.
const WHEELS_FOR_VENV: &str = "/usr/share/python-wheels";
const ASK: &str = "import importlib.util, json, os, sys, sysconfig
pip = importlib.util.find_spec('pip')
print(json.dumps(dict(
    version='%d.%d' % sys.version_info[:2], interpreter=os.path.realpath(sys.executable),
    library=os.path.dirname(os.__file__), packages=sysconfig.get_path('purelib'),
    prefix=sys.prefix, data=sysconfig.get_path('data'), pip=pip and os.path.dirname(pip.origin))))";
const RUN_PIP: &str = "#!/bin/sh\nexec /usr/bin/python3 -m pip \"$@\"\n";

/// The system's own comes first: one on PATH may be a shim or a virtual environment.
fn python() -> Option<PathBuf> {
    Some(PathBuf::from("/usr/bin/python3")).filter(|python| python.exists()).or_else(|| programs::find("python3"))
}

#[derive(Deserialize)]
pub(super) struct Python {
    pub(super) version: String,
    pub(super) interpreter: PathBuf,
    pub(super) prefix: PathBuf,
    library: PathBuf,
    /// Where it looks for installed packages.
    pub(super) packages: PathBuf,
    /// Where pip puts a wheel's other files.
    pub(super) data: PathBuf,
    pub(super) pip: Option<PathBuf>,
}

impl Python {
    pub(super) fn of_host() -> Result<Self> {
        // Through a link it may be a virtual environment's, whose folders the image will not have.
        let program = python().context("python3 is not installed")?.canonicalize()?;
        let answer = programs::output(Command::new(program).args(["-I", "-c", ASK]))?;
        serde_json::from_str(&answer).context("python3 did not say where it is")
    }

    /// The interpreter, the standard library and pip, as far as `is_wanted` holds for them and their folders.
    pub(super) fn files(&self, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
        let mut files = vec![self.interpreter.clone()];
        for folder in [&*self.library, WHEELS_FOR_VENV.as_ref()].into_iter().chain(self.pip.as_deref()) {
            files.extend(public_files(folder, |path| is_of_use(path) && is_wanted(path))?);
        }
        Ok(files)
    }

    /// Returns the files that load shared libraries.
    pub(super) fn add_to(&self, layer: &mut LayerWriter) -> Result<Vec<PathBuf>> {
        require_public(&self.interpreter)?;
        require_public(&self.library)?;
        let mut files = self.files(|_| true)?;
        copy_all(layer, &files)?;
        for name in ["/usr/bin/python3", "/usr/bin/python"] {
            layer.link(name, &self.interpreter)?;
        }
        if self.pip.as_deref().is_some_and(is_public) {
            for name in ["/usr/bin/pip", "/usr/bin/pip3"] {
                layer.text(name, 0o755, RUN_PIP)?;
            }
        }
        files.retain(|file| *file == self.interpreter || file.extension() == Some("so".as_ref()));
        Ok(files)
    }
}

fn is_of_use(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !LEFT_OUT.contains(&&*name) && !LEFT_OUT_PREFIXES.iter().any(|it| name.starts_with(it)) && !name.contains(".opt-")
}
