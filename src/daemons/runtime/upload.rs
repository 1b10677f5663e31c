//! `POST /upload`. One that fails or is cut off leaves all as it was.

use std::{fs::Permissions, os::unix::fs::PermissionsExt};

use anyhow::Result;
use axum::{
    Json,
    extract::{
        Multipart, State,
        multipart::{Field, MultipartError},
    },
    http::StatusCode,
};
use serde_json::{Value, json};
use tokio::{fs, io::AsyncWriteExt};

use super::{
    disk,
    failure::Failure,
    root::resolve,
    settings::{Settings, SharedSettings},
};

/// Counting the other files would take longer than a smaller upload does.
const COUNT_AT: u64 = 1 << 20;

pub(super) async fn upload(State(settings): SharedSettings, mut form: Multipart) -> Result<Json<Value>, Failure> {
    while let Some(mut part) = form.next_field().await.map_err(|error| refused(&settings, error))? {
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

fn refused(settings: &Settings, error: MultipartError) -> Failure {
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
    let (file, aside) = tempfile::NamedTempFile::new_in(nearest)?.into_parts();
    file.set_permissions(path.metadata().map_or(Permissions::from_mode(0o644), |old| old.permissions()))?;
    let mut file = fs::File::from_std(file);
    let mut size = 0;
    let mut largest = None;
    while let Some(chunk) = part.chunk().await.map_err(|error| refused(settings, error))? {
        if size >= COUNT_AT && largest.is_none() {
            file.flush().await?;
            largest = Some(room(settings).await.saturating_add(size));
        }
        size += chunk.len() as u64;
        if largest.is_some_and(|largest| size > largest) {
            return Err(std::io::Error::from(std::io::ErrorKind::QuotaExceeded).into());
        }
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    fs::create_dir_all(folder).await?;
    Ok(aside.persist(&path).map_err(|failure| failure.error)?)
}

/// Off a local cluster, kubelet ends a sandbox whose files together pass the limit.
async fn room(settings: &Settings) -> u64 {
    let Some(limit) = settings.disk_limit else { return u64::MAX };
    let root = settings.root.clone();
    limit.saturating_sub(tokio::task::spawn_blocking(|| disk::used_below(root)).await.unwrap_or(0))
}
