//! An error with its HTTP status, by which the SDKs choose their exception.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::{cluster::advice, sandbox::runner::ScriptFailed};

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

pub(super) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, message.into())
}

pub(super) fn not_found(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, message.into())
}

pub(super) fn unauthorized(message: &str) -> Refusal {
    Refusal(StatusCode::UNAUTHORIZED, message.into())
}

pub(super) fn unsupported(what: &str, our_way: &str) -> Refusal {
    Refusal(StatusCode::NOT_IMPLEMENTED, format!("k3d-gpu cannot {what}; {our_way}"))
}

pub(super) fn unknown_call(name: &str) -> Refusal {
    unsupported(&format!("serve {name:.200}"), "its manual lists what it serves")
}

pub(super) fn missing_cwd(folder: &str) -> Refusal {
    invalid(format!("cwd {folder} does not exist, or cannot be entered; make it first"))
}

/// The SDKs look for these words.
pub(super) fn gone(id: &str) -> Refusal {
    Refusal(StatusCode::BAD_GATEWAY, format!("sandbox {id:.80} was not found"))
}

impl Refusal {
    /// Any other error is a 500, which no SDK retries.
    pub(super) fn of(error: &anyhow::Error) -> Self {
        let of_script = error.downcast_ref().map(status_of_script);
        let status = error.downcast_ref().map(|Self(status, _)| *status).or(of_script);
        Self(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), advice::describe(error))
    }

    /// As Connect RPC has it.
    pub(super) fn for_rpc(&self) -> Value {
        let code = match self.0 {
            StatusCode::BAD_REQUEST => "invalid_argument",
            StatusCode::UNAUTHORIZED => "unauthenticated",
            StatusCode::FORBIDDEN => "permission_denied",
            StatusCode::NOT_FOUND => "not_found",
            StatusCode::CONFLICT => "already_exists",
            StatusCode::NOT_IMPLEMENTED => "unimplemented",
            StatusCode::BAD_GATEWAY => "unavailable",
            StatusCode::GATEWAY_TIMEOUT => "deadline_exceeded",
            _ => "internal",
        };
        json!({"code": code, "message": self.1})
    }

    pub(super) fn into_response(self, is_rpc: bool) -> Response {
        let body = if is_rpc { self.for_rpc() } else { json!({"code": self.0.as_u16(), "message": self.1}) };
        (self.0, Json(body)).into_response()
    }
}

/// A program tells why it failed only in words, with which its message ends.
fn status_of_script(failure: &ScriptFailed) -> StatusCode {
    match failure.said.rsplit(": ").next().unwrap_or_default() {
        "No space left on device" | "File too large" => StatusCode::INSUFFICIENT_STORAGE,
        "No such file or directory" => StatusCode::NOT_FOUND,
        "Permission denied" | "Operation not permitted" | "Read-only file system" => StatusCode::FORBIDDEN,
        "File exists" => StatusCode::CONFLICT,
        _ if failure.is_disk_full => StatusCode::INSUFFICIENT_STORAGE,
        _ => StatusCode::BAD_REQUEST,
    }
}
