//! A model endpoint with its key, and the sandbox's paths on it.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use super::destination::Destination;

/// Keys of the Secret, and variables of a sandbox.
pub(crate) const URL: &str = "OPENAI_BASE_URL";
pub(crate) const KEY: &str = "OPENAI_API_KEY";
pub(crate) const MODEL: &str = "OPENAI_MODEL";
/// The path at the gateway that stands for the endpoint's.
pub(crate) const BASE_PATH: &str = "/v1";
/// In the Secret alone.
const OWNER: &str = "OWNER";
/// They take a POST. Any other method there lists, reads or deletes what the account has stored.
const INFERENCE: [&str; 8] = [
    "/chat/completions",
    "/completions",
    "/embeddings",
    "/messages",
    "/messages/count_tokens",
    "/responses",
    "/responses/compact",
    "/responses/input_tokens",
];
/// Some servers take the method from these.
pub(super) const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

#[derive(Clone, PartialEq)]
pub(crate) struct ModelEndpoint {
    pub(super) url: Url,
    pub(crate) destination: Destination,
    pub(super) key: Option<String>,
    /// The project whose key it is, or for `--remote` the user.
    pub(crate) owner: String,
    /// What sandboxes see as the model's name.
    pub(crate) name: Option<String>,
}

/// The URL may hold a secret of its own.
impl fmt::Debug for ModelEndpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.destination)
    }
}

impl ModelEndpoint {
    /// No error repeats the URL.
    pub(crate) fn at(url: &str) -> Result<Self> {
        const SHAPE: &str = "write an http or https URL, such as https://api.example.com/v1";
        let url = Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme())).context(SHAPE)?;
        ensure!(url.username().is_empty() && url.password().is_none(), "it holds a login; give the key in a variable");
        Ok(Self {
            destination: Destination::of_url(&url).context(SHAPE)?,
            url,
            key: None,
            owner: String::new(),
            name: None,
        })
    }

    pub(crate) fn with_key(self, key: &str) -> Result<Self> {
        let key = key.trim();
        ensure!(!key.is_empty() && key.bytes().all(|byte| matches!(byte, b' '..=b'~')), "it is not one line of ASCII");
        Ok(Self { key: Some(key.into()), ..self })
    }

    /// The same while only the key or the model's name changes. It leaves out the query, which may hold a secret.
    pub(crate) fn id(&self) -> String {
        let hash = Sha256::digest(format!("{} {}", &self.url[..url::Position::AfterPath], self.owner));
        BASE64_STANDARD.encode(&hash[..9])
    }

    pub(crate) fn secret_data(&self) -> BTreeMap<&'static str, String> {
        let values = [
            (URL, Some(self.url.as_str())),
            (KEY, self.key.as_deref()),
            (MODEL, self.name.as_deref()),
            (OWNER, Some(&self.owner)),
        ];
        values.into_iter().filter_map(|(name, value)| Some((name, BASE64_STANDARD.encode(value?)))).collect()
    }

    pub(crate) fn of_secret(data: &Value) -> Option<Self> {
        let text = |name: &str| String::from_utf8(BASE64_STANDARD.decode(data[name].as_str()?).ok()?).ok();
        let endpoint =
            Self { owner: text(OWNER).unwrap_or_default(), name: text(MODEL), ..Self::at(&text(URL)?).ok()? };
        match text(KEY) {
            Some(key) => endpoint.with_key(&key).ok(),
            None => Some(endpoint),
        }
    }

    pub(super) fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// The endpoint's URL for one that a sandbox asked for. `None` if a server might read it as outside the endpoint's path.
    pub(super) fn url_for(&self, asked: &Uri) -> Option<Uri> {
        let rest = asked.path().strip_prefix(BASE_PATH).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        let decoded = percent_decode_str(rest).decode_utf8_lossy();
        // A second round of decoding would find more.
        if decoded.contains(['%', '\\']) || decoded.split('/').any(|segment| segment.starts_with("..")) {
            return None;
        }
        let queries = Vec::from_iter(self.url.query().into_iter().chain(asked.query()));
        let query = if queries.is_empty() { String::new() } else { format!("?{}", queries.join("&")) };
        let base = self.url[..url::Position::AfterPath].trim_end_matches('/');
        format!("{base}{rest}{query}").parse().ok()
    }
}

/// Whether a request for `path`, below the endpoint's URL, is inference or lies at or below one of `more`.
pub(super) fn gets_key(method: &Method, path: &str, more: &[String]) -> bool {
    // TRACE would send the key back.
    if method == Method::TRACE {
        return false;
    }
    // Some vendors' base URLs leave the version to the caller.
    let unversioned = path.strip_prefix("/v1").unwrap_or(path).trim_end_matches('/');
    let is_inference = match *method {
        Method::POST => INFERENCE.contains(&unversioned),
        Method::GET => is_within(unversioned, "/models"),
        _ => false,
    };
    is_inference || more.iter().any(|allowed| is_within(path, allowed))
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_to_the_model_stays_below_the_endpoints_path() {
        let endpoint = ModelEndpoint::at("https://api.example.com:8443/team/v2/?version=1#part").unwrap();
        let url = |asked: &str| endpoint.url_for(&asked.parse().unwrap()).map(|url| url.to_string());
        assert_eq!(url("/v1/chat?n=2").unwrap(), "https://api.example.com:8443/team/v2/chat?version=1&n=2");
        assert_eq!(url("/v1/models/a%2Fb").unwrap(), "https://api.example.com:8443/team/v2/models/a%2Fb?version=1");
        for outside in
            ["/", "/v1x", "/v1@example.org/", "/v1/../a", "/v1/%2e%2E/a", "/v1/..;/a", "/v1/%252e%252e/", "/v1/a%5c"]
        {
            assert_eq!(url(outside), None, "{outside}");
        }
    }

    #[test]
    fn only_inference_and_named_paths_get_the_key() {
        let more = ["/batches".to_owned()];
        let gets = |request: &str| {
            let (method, path) = request.split_once(' ').unwrap();
            gets_key(&method.parse().unwrap(), path, &more)
        };
        for request in [
            "POST /chat/completions",
            "POST /v1/messages/count_tokens",
            "POST /responses/",
            "POST /embeddings",
            "GET /models",
            "GET /models/team/small",
            "DELETE /batches/1",
        ] {
            assert!(gets(request), "{request}");
        }
        for request in [
            "DELETE /files/1",
            "GET /files",
            "GET /chat/completions",
            "POST /chat/completions/1",
            "GET /responses/1",
            "DELETE /models/tuned",
            "POST /messages/batches",
            "POST /fine_tuning/jobs",
            "GET /modelsx",
            "GET /batchesx",
            "TRACE /batches",
            "GET ",
        ] {
            assert!(!gets(request), "{request}");
        }
    }
}
