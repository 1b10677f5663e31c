//! The HTTP server inside a sandbox, compatible with upstream's python-runtime.

mod execute;
mod files;
mod init;
mod root;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use serde_json::json;

use crate::signal::Stop;
pub use init::supervise;

pub struct Settings {
    pub listen: SocketAddr,
    pub root: PathBuf,
    pub time_limit: Duration,
    pub upload_limit: usize,
}

pub async fn serve(mut settings: Settings) -> Result<()> {
    let mut stop = Stop::catch()?;
    settings.root =
        std::fs::create_dir_all(&settings.root).and_then(|()| settings.root.canonicalize()).with_context(|| {
            format!("cannot use {}; set SANDBOX_BASE_DIR to a writable folder", settings.root.display())
        })?;
    let listener = tokio::net::TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("cannot listen on {}", settings.listen))?;
    crate::progress::say(format!("listening on {}", listener.local_addr()?));
    let routes = Router::new()
        .route("/", get(async || Json(json!({"status": "ok", "message": "The sandbox runtime is up."}))))
        .route("/execute", post(execute::execute))
        .route("/upload", post(files::upload).layer(DefaultBodyLimit::max(settings.upload_limit)))
        .route("/download/{*path}", get(files::download))
        .route("/list/", get(files::list))
        .route("/list/{*path}", get(files::list))
        .route("/exists/", get(files::exists))
        .route("/exists/{*path}", get(files::exists))
        .fallback(async || Failure(StatusCode::NOT_FOUND, "Not found".into()))
        .with_state(Arc::new(settings));
    tokio::select! {
        served = axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes) => Ok(served?),
        _ = stop.received() => Ok(()),
    }
}

#[derive(Debug)]
struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"message": self.1}))).into_response()
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        // The SDK retries a 500, so only what might pass gets one.
        let status = match error.kind() {
            NotFound | NotADirectory => StatusCode::NOT_FOUND,
            PermissionDenied | ReadOnlyFilesystem => StatusCode::FORBIDDEN,
            IsADirectory | AlreadyExists | InvalidInput | InvalidFilename => StatusCode::BAD_REQUEST,
            StorageFull | QuotaExceeded => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}
