//! An answer that is not a success.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;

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
