//! Raw requests to an API server, as someone other than k3d-gpu.

use std::fmt;

use http::{Method, Request, header};
use http_body_util::BodyExt;
use k3d_gpu::testing::{Protocol, client};

use super::*;

const JSON: &str = "application/json";
const RETRY_FOR: Duration = Duration::from_secs(150);
/// A 500 may pass, or may be the server's last word.
const TRIES_ON_500: u32 = 4;

#[derive(Clone)]
pub struct ApiClient {
    pub client: kube::Client,
}

#[derive(Debug)]
pub struct ApiError {
    /// `None` when there was no answer.
    pub code: Option<u16>,
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl ApiError {
    fn unanswered(error: impl fmt::Debug) -> Self {
        Self { code: None, message: format!("no answer: {error:?}") }
    }
}

impl ApiClient {
    pub fn new(config: kube::Config) -> Self {
        let _inside = runtime().enter();
        Self { client: client(config, Protocol::Multiplexed, "someone-else").unwrap() }
    }

    /// `media` is the type of the body or, with no body, of the answer. A request is sent again while the server is busy
    /// or does not answer.
    pub async fn send(&self, method: Method, path: &str, media: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        let header = if body.is_some() { header::CONTENT_TYPE } else { header::ACCEPT };
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = Request::builder().method(method).uri(path).header(header, media).body(body).unwrap();
        let began = Instant::now();
        let mut tries = 0;
        loop {
            tries += 1;
            let attempt = tokio::time::timeout(RETRY_FOR, self.attempt(request.clone()));
            let error = match attempt.await.map_err(ApiError::unanswered)? {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let may_pass = match error.code {
                None | Some(429 | 502..=504) => true,
                Some(500) => tries < TRIES_ON_500,
                Some(_) => false,
            };
            if !may_pass || began.elapsed() > RETRY_FOR {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(100) * tries.min(10)).await;
        }
    }

    async fn attempt(&self, request: Request<Vec<u8>>) -> Result<Value, ApiError> {
        let answer = self.client.send(request.map(Into::into)).await.map_err(ApiError::unanswered)?;
        let status = answer.status();
        let body = answer.into_body().collect().await.map_err(ApiError::unanswered)?.to_bytes();
        let value: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            return Ok(value);
        }
        let message = value["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body), Into::into);
        Err(ApiError { code: Some(status.as_u16()), message: message.into_owned() })
    }

    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        self.send(method, path, JSON, body).await
    }

    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        self.send(Method::PATCH, path, "application/merge-patch+json", Some(patch)).await
    }

    /// For an object in a namespace, whose kind has a regular plural.
    pub async fn create(&self, object: &Value) -> Result<Value, ApiError> {
        let version = text(&object["apiVersion"]);
        let root = if version == "v1" { "api" } else { "apis" };
        let namespace = text(&object["metadata"]["namespace"]);
        let kind = text(&object["kind"]).to_lowercase();
        let ending = if kind.ends_with('x') { "es" } else { "s" };
        self.request(Method::POST, &format!("/{root}/{version}/namespaces/{namespace}/{kind}{ending}"), Some(object))
            .await
    }
}
