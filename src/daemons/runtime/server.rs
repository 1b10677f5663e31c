//! The HTTP server inside a sandbox, compatible with upstream's python-runtime.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    routing::{get, post},
    serve::ListenerExt,
};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{execute, failure::Failure, files, settings::Settings, upload};
use crate::sys::{progress, signal::Stop};

pub(crate) async fn serve(mut settings: Settings, stop: &mut Stop) -> Result<()> {
    settings.root =
        std::fs::create_dir_all(&settings.root).and_then(|()| settings.root.canonicalize()).with_context(|| {
            format!("cannot use {}; set SANDBOX_BASE_DIR to a writable folder", settings.root.display())
        })?;
    // Caught, so that a write past the limit on a file only fails. Commands would inherit a signal that is ignored.
    let _caught = signal(SignalKind::from_raw(Signal::SIGXFSZ as i32))?;
    let listener = tokio::net::TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("cannot listen on {}", settings.listen))?;
    progress::say(format!("listening on {}", listener.local_addr()?));
    let routes = Router::new()
        .route("/", get(async || Json(json!({"status": "ok", "message": "The sandbox runtime is up."}))))
        .route("/execute", post(execute::execute))
        .route("/upload", post(upload::upload).layer(DefaultBodyLimit::max(settings.upload_limit)))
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
