//! The files of this machine that each of its users may read. No other goes into an image, where any sandbox could.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::layer::{LayerWriter, files_below};

const OTHERS_READ: u32 = 0o004;
const OTHERS_ENTER: u32 = 0o001;

fn allows(path: &Path, bits: u32) -> bool {
    path.metadata().is_ok_and(|facts| facts.mode() & bits == bits)
}

fn is_open(path: &Path) -> bool {
    allows(path, if path.is_dir() { OTHERS_READ | OTHERS_ENTER } else { OTHERS_READ })
}

/// Of a link, whether its target is.
pub(super) fn is_public(path: &Path) -> bool {
    let Ok(real) = path.canonicalize() else { return false };
    is_open(&real) && real.ancestors().skip(1).all(|folder| allows(folder, OTHERS_ENTER))
}

pub(super) fn is_public_file(path: &Path) -> bool {
    path.is_file() && is_public(path)
}

/// For what no image can do without.
pub(super) fn require_public(path: &Path) -> Result<()> {
    ensure!(
        is_public(path),
        "the built-in image needs {}, but takes only what every user of this machine may read; install it from your \
         distribution, or open it and its folders with `chmod o+rX`",
        path.display()
    );
    Ok(())
}

/// As `files_below`.
pub(super) fn public_files(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    if !is_public(folder) {
        return Ok(Vec::new());
    }
    // The walk has seen the folders above an entry, but not those above a link's target.
    files_below(folder, |path| is_wanted(path) && if path.is_symlink() { is_public(path) } else { is_open(path) })
}

/// Each goes where it lies on this machine.
pub(super) fn copy_all(layer: &mut LayerWriter, files: &[PathBuf]) -> Result<()> {
    files.iter().try_for_each(|file| layer.copy(file, file))
}
