//! Keeps requested paths inside the file root.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use axum::http::StatusCode;

use super::failure::Failure;

const MAX_SYMLINKS: u32 = 40;

/// The real path for a request. Unlike `canonicalize` it follows dangling links and allows a missing tail.
pub(super) fn resolve(root: &Path, requested: &str) -> Result<PathBuf, Failure> {
    let mut links = 0;
    walk(root.to_owned(), Path::new(requested.trim_start_matches('/')), &mut links)
        .filter(|path| path.starts_with(root))
        .ok_or_else(|| Failure(StatusCode::FORBIDDEN, format!("Access denied: the path leaves {}", root.display())))
}

fn walk(mut at: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
    for component in path.components() {
        match component {
            Component::ParentDir => drop(at.pop()),
            Component::Normal(name) => match at.join(name).read_link() {
                Ok(_) if *links == MAX_SYMLINKS => return None,
                Ok(target) => {
                    *links += 1;
                    at = walk(at, &target, links)?;
                }
                Err(_) => at.push(name),
            },
            Component::RootDir => at = "/".into(),
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Some(at)
}
