//! Keeps layers between runs. The folder can be deleted at any time, and a run that cannot use it goes without.

use std::{
    fs,
    fs::File,
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use tempfile::{NamedTempFile, TempDir};

use super::layer::{Layer, LayerWriter};
use crate::sys::{digest::sha256, state};

const DAY: Duration = Duration::from_secs(24 * 3600);
const UNUSED_FOR: Duration = Duration::from_secs(30 * DAY.as_secs());
const UNFINISHED: &str = "unfinished-";
/// Only one layer has this prefix, since the machine is only ever in one state.
pub(super) const SYSTEM: &str = "system-";
pub(super) const PACKAGES: &str = "packages-";
pub(super) const SETUP: &str = "setup-";

fn folder() -> Option<PathBuf> {
    let folder = state::cache_folder()?.join("layers");
    state::make_private_folder(&folder).ok()?;
    state::is_trusted(&folder.metadata().ok()?).then_some(folder)
}

/// Beside the cache, since `/tmp` may be in memory.
pub(crate) fn scratch() -> std::io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(UNFINISHED).permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.tempdir_in(folder().unwrap_or_else(std::env::temp_dir))
}

fn name_of(prefix: &str, key: &str) -> String {
    format!("{prefix}{:.32}", sha256(key))
}

pub(super) fn find(prefix: &str, key: &str) -> Option<Rc<Layer>> {
    let name = name_of(prefix, key);
    state::entries_of(&folder()?).iter().find_map(|file| open(file, &name)).map(Rc::new)
}

/// The layer for `key`, which `fill` writes unless it is cached. Its file is named `PREFIX-KEY.DIGEST.SIZE.tar`.
pub(super) fn layer(prefix: &str, key: &str, fill: impl FnOnce(&mut LayerWriter) -> Result<()>) -> Result<Rc<Layer>> {
    if let Some(layer) = find(prefix, key) {
        return Ok(layer);
    }
    let name = name_of(prefix, key);
    let folder = folder();
    let temporary = folder.as_ref().and_then(|folder| NamedTempFile::with_prefix_in(UNFINISHED, folder).ok());
    let mut writer = match &temporary {
        Some(temporary) => LayerWriter::to(temporary.reopen()?),
        None => LayerWriter::new()?,
    };
    fill(&mut writer)?;
    let layer = writer.finish()?;
    if let Some((folder, temporary)) = folder.zip(temporary) {
        prune(&folder, prefix);
        let size = layer.file.metadata()?.len();
        // If this fails, the next run makes it again.
        let _ = temporary.persist(folder.join(format!("{name}.{}.{size}.tar", layer.digest)));
    }
    Ok(layer)
}

/// `None` also for a file that a crash has cut short.
fn open(path: &Path, name: &str) -> Option<Layer> {
    let parts = Vec::from_iter(path.file_name()?.to_str()?.split('.'));
    let [key, digest, size, "tar"] = parts[..] else { return None };
    let file = File::open(path).ok().filter(|_| key == name)?;
    let metadata = file.metadata().ok()?;
    if metadata.len().to_string() != size || !state::is_trusted(&metadata) {
        return None;
    }
    // If this fails, it is only pruned sooner.
    let _ = file.set_modified(SystemTime::now());
    Some(Layer { file, digest: digest.into() })
}

/// Before a layer with this prefix is added.
fn prune(folder: &Path, prefix: &str) {
    for path in state::entries_of(folder) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let age =
            path.metadata().ok().and_then(|metadata| metadata.modified().ok()?.elapsed().ok()).unwrap_or_default();
        let is_outdated = if name.starts_with(UNFINISHED) {
            age > DAY
        } else if name.starts_with(SYSTEM) {
            prefix == SYSTEM
        } else {
            [PACKAGES, SETUP].iter().any(|it| name.starts_with(it)) && age > UNUSED_FOR
        };
        if is_outdated {
            // One that stays only takes room.
            let _ = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        }
    }
}
