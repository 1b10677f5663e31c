//! Download, list, exists and upload, all below one root folder.

use std::{
    fs::Permissions,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Component, Path, PathBuf},
};

use anyhow::Result;
use axum::{
    Json,
    body::Body,
    extract,
    extract::{
        Multipart, State,
        multipart::{Field, MultipartError},
    },
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde_json::{Value, json};
use tokio::{fs, io::AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{
    disk,
    shared::{Failure, Settings, SharedSettings},
};

/// Counting the other files would take longer than a smaller upload does.
const COUNT_AT: u64 = 1 << 20;
const MAX_SYMLINKS: u32 = 40;

pub(super) async fn download(
    State(settings): SharedSettings,
    extract::Path(name): extract::Path<String>,
) -> Result<impl IntoResponse, Failure> {
    let path = resolve(&settings.root, &name)?;
    if !path.is_file() {
        return Err(Failure(StatusCode::NOT_FOUND, "File not found".into()));
    }
    let content = ReaderStream::with_capacity(fs::File::open(path).await?, 64 << 10);
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(content)))
}

pub(super) async fn list(
    State(settings): SharedSettings,
    name: Option<extract::Path<String>>,
) -> Result<Json<Vec<Value>>, Failure> {
    let mut entries = fs::read_dir(resolve(&settings.root, name.as_ref().map_or("", |name| name))?).await?;
    let mut listed = Vec::new();
    while let Some(entry) = entries.next_entry().await? {
        // A link tells of its target only where that lies inside the root.
        let target = entry.path().canonicalize().ok().filter(|target| target.starts_with(&settings.root));
        let Ok(metadata) = target.unwrap_or_else(|| entry.path()).symlink_metadata() else { continue };
        listed.push(json!({
            "name": entry.file_name().to_string_lossy(),
            "size": metadata.len(),
            "type": if metadata.is_dir() { "directory" } else { "file" },
            "mod_time": metadata.mtime() as f64 + metadata.mtime_nsec() as f64 / 1e9,
        }));
    }
    listed.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    Ok(Json(listed))
}

pub(super) async fn exists(
    State(settings): SharedSettings,
    name: Option<extract::Path<String>>,
) -> Result<Json<Value>, Failure> {
    let name = name.map(|name| name.0).unwrap_or_default();
    Ok(Json(json!({"exists": resolve(&settings.root, &name)?.exists(), "path": name})))
}

/// One that fails or is cut off leaves all as it was.
pub(super) async fn upload(State(settings): SharedSettings, mut form: Multipart) -> Result<Json<Value>, Failure> {
    while let Some(mut part) = form.next_field().await.map_err(|error| multipart_failure(&settings, error))? {
        let Some(name) = part.file_name().filter(|_| part.name() == Some("file")) else { continue };
        // Browsers and urllib3 write a quote in a file name this way.
        let name = name.replace("%22", "\"");
        let Err(Failure(status, mut why)) = store(&settings, &name, &mut part).await else {
            return Ok(Json(json!({"message": format!("Uploaded {name}")})));
        };
        // A client reads no answer until it has sent all.
        while let Ok(Some(_)) = part.chunk().await {}
        if status == StatusCode::INSUFFICIENT_STORAGE {
            let limit = settings.disk_limit.map(|bytes| format!(" of {bytes} bytes")).unwrap_or_default();
            why = format!(
                "{name:?} does not fit: the sandbox's disk limit{limit} is reached, or the disk is full. \
                 Nothing was changed; delete files, or raise the pool's `disk`"
            );
        }
        return Err(Failure(status, why));
    }
    Err(Failure(StatusCode::BAD_REQUEST, "Send a multipart part named \"file\" whose filename is the path".into()))
}

fn multipart_failure(settings: &Settings, error: MultipartError) -> Failure {
    match error.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Failure(status, format!("An upload is at most {} bytes (SANDBOX_MAX_UPLOAD_BYTES)", settings.upload_limit))
        }
        status => Failure(status, error.body_text()),
    }
}

async fn store(settings: &Settings, name: &str, part: &mut Field<'_>) -> Result<(), Failure> {
    let path = resolve(&settings.root, name)?;
    let folder = path.parent().filter(|_| !path.is_dir());
    let folder = folder.ok_or_else(|| Failure(StatusCode::BAD_REQUEST, format!("{name:?} is a directory")))?;
    let nearest = folder.ancestors().find(|it| it.is_dir()).unwrap_or(folder);
    disk::await_count().await;
    let (file, temporary) = tempfile::NamedTempFile::new_in(nearest)?.into_parts();
    file.set_permissions(path.metadata().map_or(Permissions::from_mode(0o644), |old| old.permissions()))?;
    let mut file = fs::File::from_std(file);
    let mut size = 0;
    let mut largest = None;
    while let Some(chunk) = part.chunk().await.map_err(|error| multipart_failure(settings, error))? {
        if size >= COUNT_AT && largest.is_none() {
            file.flush().await?;
            largest = Some(free_bytes(settings).await.saturating_add(size));
        }
        size += chunk.len() as u64;
        if largest.is_some_and(|largest| size > largest) {
            return Err(std::io::Error::from(std::io::ErrorKind::QuotaExceeded).into());
        }
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    fs::create_dir_all(folder).await?;
    Ok(temporary.persist(&path).map_err(|failure| failure.error)?)
}

/// Off a local cluster, kubelet ends a sandbox whose files together pass the limit.
async fn free_bytes(settings: &Settings) -> u64 {
    let Some(limit) = settings.disk_limit else { return u64::MAX };
    let root = settings.root.clone();
    limit.saturating_sub(tokio::task::spawn_blocking(|| disk::used_below(root)).await.unwrap_or(0))
}

/// The real path for a request, which must lie inside `root`. Unlike `canonicalize` it follows dangling links and
/// allows a missing tail.
fn resolve(root: &Path, requested: &str) -> Result<PathBuf, Failure> {
    let mut links = 0;
    follow_links(root.to_owned(), Path::new(requested.trim_start_matches('/')), &mut links)
        .filter(|path| path.starts_with(root))
        .ok_or_else(|| Failure(StatusCode::FORBIDDEN, format!("Access denied: the path leaves {}", root.display())))
}

fn follow_links(mut at: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
    for component in path.components() {
        match component {
            Component::ParentDir => drop(at.pop()),
            Component::Normal(name) => match at.join(name).read_link() {
                Ok(_) if *links == MAX_SYMLINKS => return None,
                Ok(target) => {
                    *links += 1;
                    at = follow_links(at, &target, links)?;
                }
                Err(_) => at.push(name),
            },
            Component::RootDir => at = "/".into(),
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Some(at)
}
