//! Raw requests, and their error.

use std::fmt;

use bytes::Bytes;
use http::{Method, Request, header};
use serde_json::Value;

use crate::k8s::{connection::Connection, error::ApiError, write};

/// A request that did not succeed. `code` is 0 when there was no answer.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub code: u16,
    pub message: String,
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Rejection {}

impl Rejection {
    fn of(error: impl Into<ApiError>) -> Self {
        let ApiError { code, message, .. } = error.into();
        Self { code, message }
    }
}

impl Connection {
    /// Any request, with no regard to ownership. It may be sent more than once.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        media: &str,
        body: Option<&Value>,
    ) -> Result<Bytes, Rejection> {
        let header = if body.is_some() { header::CONTENT_TYPE } else { header::ACCEPT };
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = Request::builder().method(method).uri(path).header(header, media).body(body);
        write::unchecked(self, request.map_err(Rejection::of)?).await.map_err(Rejection::of)
    }
}
