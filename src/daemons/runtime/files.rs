//! Download, list and exists.

use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use axum::{
    Json,
    body::Body,
    extract::{Path, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde_json::{Value, json};
use tokio::fs;
use tokio_util::io::ReaderStream;

use super::{failure::Failure, root::resolve, settings::SharedSettings};

pub(super) async fn download(
    State(settings): SharedSettings,
    Path(name): Path<String>,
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
    name: Option<Path<String>>,
) -> Result<Json<Vec<Value>>, Failure> {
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

pub(super) async fn exists(
    State(settings): SharedSettings,
    name: Option<Path<String>>,
) -> Result<Json<Value>, Failure> {
    let name = name.map(|name| name.0).unwrap_or_default();
    Ok(Json(json!({"exists": resolve(&settings.root, &name)?.exists(), "path": name})))
}
