//! The server's routes, and the check that comes before it listens.

use std::{
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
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

use super::{
    execute, files,
    shared::{Failure, Settings},
};
use crate::sys::{progress, signal::Stop, variables::variable};

/// Kubernetes shows this file's text as the reason why a container ended.
const TERMINATION_LOG: &str = "/dev/termination-log";
const NOT_CONFINED: &str = "the node's firewall does not hold: a sandbox reached the API server. Restart the cluster with \
                    `k3d-gpu stop` and `up`; or run without confinement: k3d-gpu sandbox up --allow-open-network";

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

/// Runs before the server answers, and so before the sandbox is ready. The API server always listens, and no pool allows it.
pub(crate) fn check_confinement() -> Result<()> {
    let address = || {
        let host = variable("KUBERNETES_SERVICE_HOST")?.parse().ok()?;
        Some(SocketAddr::new(host, variable("KUBERNETES_SERVICE_PORT")?.parse().ok()?))
    };
    let address = address().context("cannot check the network: kubelet gave no address of the API server")?;
    if TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok() {
        // The error says the same in the log.
        let _ = std::fs::write(TERMINATION_LOG, NOT_CONFINED);
        bail!(NOT_CONFINED);
    }
    Ok(())
}
