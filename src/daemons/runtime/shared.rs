//! What the handlers share: the settings, and the response to a failure.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) root: PathBuf,
    /// With none, the string of an `/execute` is only split into words.
    pub(crate) shell: Option<PathBuf>,
    pub(crate) time_limit: Duration,
    pub(crate) upload_limit: usize,
    /// In bytes, for one file and for all below the root.
    pub(crate) disk_limit: Option<u64>,
}

pub(super) type SharedSettings = State<Arc<Settings>>;

/// A response that is not a success.
#[derive(Debug)]
pub(super) struct Failure(pub(super) StatusCode, pub(super) String);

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
            StorageFull | QuotaExceeded | FileTooLarge => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}
