//! Upload, download, list and exists.

use std::{
    fs::Permissions,
    os::unix::fs::{MetadataExt, PermissionsExt},
    sync::Arc,
};

use anyhow::Result;
use axum::{
    Json,
    body::Body,
    extract::{Multipart, Path, State, multipart::MultipartError},
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde_json::{Value, json};
use tokio::{fs, io::AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{failure::Failure, root::resolve, settings::Settings};

type Shared = State<Arc<Settings>>;

pub(super) async fn upload(State(settings): Shared, mut form: Multipart) -> Result<Json<Value>, Failure> {
    let refused = |error: MultipartError| match error.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Failure(status, format!("An upload is at most {} bytes (SANDBOX_MAX_UPLOAD_BYTES)", settings.upload_limit))
        }
        status => Failure(status, error.body_text()),
    };
    while let Some(mut part) = form.next_field().await.map_err(refused)? {
        let Some(name) = part.file_name().filter(|_| part.name() == Some("file")) else { continue };
        // Browsers and urllib3 write a quote in a file name this way.
        let name = name.replace("%22", "\"");
        let path = resolve(&settings.root, &name)?;
        let folder = path.parent().filter(|_| !path.is_dir());
        let folder = folder.ok_or_else(|| Failure(StatusCode::BAD_REQUEST, format!("{name:?} is a directory")))?;
        fs::create_dir_all(folder).await?;
        // Written aside, so that a broken upload leaves the old file whole.
        let (file, aside) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
        file.set_permissions(path.metadata().map_or(Permissions::from_mode(0o644), |old| old.permissions()))?;
        let mut file = fs::File::from_std(file);
        while let Some(chunk) = part.chunk().await.map_err(refused)? {
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        aside.persist(path).map_err(|failure| failure.error)?;
        return Ok(Json(json!({"message": format!("Uploaded {name}")})));
    }
    Err(Failure(StatusCode::BAD_REQUEST, "Send a multipart part named \"file\" whose filename is the path".into()))
}

pub(super) async fn download(State(settings): Shared, Path(name): Path<String>) -> Result<impl IntoResponse, Failure> {
    let path = resolve(&settings.root, &name)?;
    if !path.is_file() {
        return Err(Failure(StatusCode::NOT_FOUND, "File not found".into()));
    }
    let content = ReaderStream::with_capacity(fs::File::open(path).await?, 64 << 10);
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(content)))
}

pub(super) async fn list(State(settings): Shared, name: Option<Path<String>>) -> Result<Json<Vec<Value>>, Failure> {
    let mut entries = fs::read_dir(resolve(&settings.root, name.as_ref().map_or("", |name| name))?).await?;
    let mut listed = Vec::new();
    while let Some(entry) = entries.next_entry().await? {
        // A link tells of its target only where that lies inside the root.
        let target = entry.path().canonicalize().ok().filter(|target| target.starts_with(&settings.root));
        let Ok(facts) = target.unwrap_or_else(|| entry.path()).symlink_metadata() else { continue };
        listed.push(json!({
            "name": entry.file_name().to_string_lossy(),
            "size": facts.len(),
            "type": if facts.is_dir() { "directory" } else { "file" },
            "mod_time": facts.mtime() as f64 + facts.mtime_nsec() as f64 / 1e9,
        }));
    }
    listed.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    Ok(Json(listed))
}

pub(super) async fn exists(State(settings): Shared, name: Option<Path<String>>) -> Result<Json<Value>, Failure> {
    let name = name.map(|name| name.0).unwrap_or_default();
    Ok(Json(json!({"exists": resolve(&settings.root, &name)?.exists(), "path": name})))
}
