//! A request that did not succeed.

use std::fmt;

use kube::core::Status;

use crate::finding::{Finding, Reason};

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    /// 0 when there was no answer.
    pub(crate) code: u16,
    pub(crate) message: String,
    pub(crate) fault: Fault,
}

/// What the server's codes tell beyond the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    NamespaceIsTerminating,
    /// The object would be rejected anywhere, whoever sent it. Admission has not been asked or has no objection.
    InvalidObject,
    Other,
}

impl ApiError {
    pub(crate) fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), fault: Fault::Other }
    }

    pub(super) fn unanswered(message: String) -> Self {
        Self::new(0, message)
    }

    pub(super) fn of(status: &Status) -> Self {
        let causes = Vec::from_iter(status.details.iter().flat_map(|it| &it.causes).map(|cause| cause.reason.as_str()));
        let fault = match (status.code, status.reason.as_str()) {
            _ if causes.contains(&"NamespaceTerminating") => Fault::NamespaceIsTerminating,
            // A policy's denial is a 422 too, but its cause has no code.
            (422, _) if causes.iter().any(|cause| !cause.is_empty()) => Fault::InvalidObject,
            // An apply that does not fit the schema is a bare 500. A webhook's denial is a bare 400.
            (400, "BadRequest") | (500, "") => Fault::InvalidObject,
            _ => Fault::Other,
        };
        Self { fault, ..Self::new(status.code, &status.message) }
    }

    pub(crate) fn finding(&self, reason: Reason, doing: impl fmt::Display) -> Finding {
        let reason = if matches!(self.code, 401 | 403) { Reason::Forbidden } else { reason };
        Finding::new(reason, format!("cannot {doing}: {}", self.message))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::unanswered(error.to_string())
    }
}

impl From<http::Error> for ApiError {
    fn from(error: http::Error) -> Self {
        Self::unanswered(error.to_string())
    }
}
