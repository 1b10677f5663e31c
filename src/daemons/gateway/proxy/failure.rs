//! The gateway's own answers to what it does not carry.

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::ext::ReasonPhrase;

pub(super) type Body = UnsyncBoxBody<Bytes, hyper::Error>;

#[derive(Debug)]
pub(super) enum Failure {
    Response(StatusCode, String),
    /// A kept connection to the server was closed under a request. Closing the caller's too makes it try again, as it would
    /// with no gateway between them.
    Stale,
}

pub(super) fn full_body(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(|never| match never {}).boxed_unsync()
}

impl Failure {
    pub(super) fn forbidden(why: impl Into<String>) -> Self {
        Self::Response(StatusCode::FORBIDDEN, why.into())
    }

    pub(super) fn bad_request(why: impl Into<String>) -> Self {
        Self::Response(StatusCode::BAD_REQUEST, why.into())
    }

    pub(super) fn bad_gateway(why: impl Into<String>) -> Self {
        Self::Response(StatusCode::BAD_GATEWAY, why.into())
    }

    pub(super) fn into_response(self) -> Result<Response<Body>, &'static str> {
        let Self::Response(status, why) = self else { return Err("the server closed a kept connection") };
        let message = format!("k3d-gpu: {why}");
        let mut response = Response::new(full_body(format!("{message}\n")));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain"));
        response.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
        // Of a refused CONNECT, most programs show the status line alone.
        if let Ok(phrase) = ReasonPhrase::try_from(message) {
            response.extensions_mut().insert(phrase);
        }
        Ok(response)
    }
}
