//! A model endpoint with its key, and the sandbox's paths on it.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use super::destination::Destination;

/// Keys of the Secret, whatever the API.
const URL: &str = "OPENAI_BASE_URL";
const KEY: &str = "OPENAI_API_KEY";
const MODEL: &str = "OPENAI_MODEL";
const OWNER: &str = "OWNER";
const API: &str = "API";
/// The path at the gateway that stands for the endpoint's.
pub(crate) const BASE_PATH: &str = "/v1";
const AZURE_VERSION: &str = "2024-10-21";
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

/// Whose SDK an endpoint serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Api {
    #[default]
    OpenAi,
    Anthropic,
    Azure,
}

/// The environment variables that an SDK reads.
pub(crate) struct SdkVariables {
    pub(crate) url: &'static str,
    pub(crate) key: &'static str,
    pub(crate) model: &'static str,
}

impl Api {
    pub(crate) const ALL: [Self; 3] = [Self::OpenAi, Self::Anthropic, Self::Azure];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::Azure => "azure",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|api| api.name() == name)
    }

    pub(crate) fn is_openai(&self) -> bool {
        *self == Self::OpenAi
    }

    pub(crate) fn variables(self) -> SdkVariables {
        let (url, key, model) = match self {
            Self::OpenAi => (URL, KEY, MODEL),
            Self::Anthropic => ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_MODEL"),
            Self::Azure => ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", MODEL),
        };
        SdkVariables { url, key, model }
    }

    pub(super) fn key_header(self) -> &'static str {
        match self {
            Self::OpenAi => "authorization",
            Self::Anthropic => "x-api-key",
            Self::Azure => "api-key",
        }
    }

    /// What its SDK adds to the URL that it is given. People write their endpoint's URL with it, and without.
    fn sdk_prefix(self) -> &'static str {
        match self {
            Self::OpenAi => "",
            Self::Anthropic => "/v1",
            Self::Azure => "/openai",
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct ModelEndpoint {
    pub(crate) api: Api,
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
            api: Api::default(),
            destination: Destination::of_url(&url).context(SHAPE)?,
            url,
            key: None,
            owner: String::new(),
            name: None,
        })
    }

    pub(crate) fn with_api(self, api: Api) -> Result<Self> {
        let after_prefix = self.url.path().split_once("/openai/").map_or("", |(_, rest)| rest);
        ensure!(
            api != Api::Azure || after_prefix.is_empty(),
            "end the URL before /openai, as Azure's SDK adds the rest, and give the deployment as name"
        );
        Ok(Self { api, ..self })
    }

    /// Azure's SDK does not start without one.
    pub(crate) fn api_version(&self) -> Option<String> {
        let stated = self.url.query_pairs().find(|(name, _)| name == "api-version");
        (self.api == Api::Azure).then(|| stated.map_or(AZURE_VERSION.into(), |(_, version)| version.into()))
    }

    /// The value of its API's `key_header`.
    pub(super) fn login(&self) -> Option<String> {
        let scheme = if self.api.is_openai() { "Bearer " } else { "" };
        self.key.as_ref().map(|key| format!("{scheme}{key}"))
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
            (API, (!self.api.is_openai()).then(|| self.api.name())),
        ];
        values.into_iter().filter_map(|(name, value)| Some((name, BASE64_STANDARD.encode(value?)))).collect()
    }

    pub(crate) fn of_secret(data: &Value) -> Option<Self> {
        let text = |name: &str| String::from_utf8(BASE64_STANDARD.decode(data[name].as_str()?).ok()?).ok();
        let api = text(API).map_or(Some(Api::OpenAi), |name| Api::named(&name))?;
        let endpoint =
            Self { api, owner: text(OWNER).unwrap_or_default(), name: text(MODEL), ..Self::at(&text(URL)?).ok()? };
        match text(KEY) {
            Some(key) => endpoint.with_key(&key).ok(),
            None => Some(endpoint),
        }
    }

    pub(super) fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// What a sandbox asked for, as a path below the endpoint's URL.
    pub(super) fn path_for<'a>(&self, asked: &'a Uri) -> Option<&'a str> {
        let rest = below(asked.path(), BASE_PATH)?;
        let prefix = self.api.sdk_prefix();
        let has_prefix = self.url.path().trim_end_matches('/').ends_with(prefix);
        Some(below(rest, prefix).filter(|_| has_prefix).unwrap_or(rest))
    }

    /// The endpoint's URL for one that a sandbox asked for. `None` if a server might read it as outside the endpoint's path.
    pub(super) fn url_for(&self, asked: &Uri) -> Option<Uri> {
        let rest = self.path_for(asked)?;
        let decoded = percent_decode_str(rest).decode_utf8_lossy();
        // A second round of decoding would find more.
        if decoded.contains(['%', '\\']) || decoded.split('/').any(|segment| segment.starts_with("..")) {
            return None;
        }
        let is_set = |pair: &str| self.url.query_pairs().any(|(name, _)| pair.split('=').next() == Some(&name));
        let added = asked.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| !is_set(pair));
        let queries = Vec::from_iter(self.url.query().into_iter().chain(added));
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
    // Some vendors' base URLs leave the version to the caller, and Azure's the deployment too.
    let versioned = below(path, "/openai").unwrap_or(path);
    let of_deployment = versioned.strip_prefix("/deployments/").and_then(|rest| Some(&rest[rest.find('/')?..]));
    let unversioned = of_deployment.or(below(versioned, "/v1")).unwrap_or(versioned).trim_end_matches('/');
    let is_inference = match *method {
        Method::POST => INFERENCE.contains(&unversioned),
        Method::GET => below(unversioned, "/models").is_some(),
        _ => false,
    };
    is_inference || more.iter().any(|allowed| below(path, allowed).is_some())
}

/// The rest of a path that is at or below `folder`.
fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.strip_prefix(folder.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'))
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
    fn an_sdks_own_prefix_and_version_are_sent_once_however_the_url_is_written() {
        let url = |api, url: &str, asked: &str| {
            let endpoint = ModelEndpoint::at(&format!("https://example.com{url}")).unwrap().with_api(api).unwrap();
            endpoint.url_for(&asked.parse().unwrap()).unwrap().path_and_query().unwrap().to_string()
        };
        for written in ["", "/", "/v1", "/v1/"] {
            assert_eq!(url(Api::Anthropic, written, "/v1/v1/messages?beta=true"), "/v1/messages?beta=true");
        }
        for written in ["/?api-version=1", "/openai/?api-version=1"] {
            let sent = url(Api::Azure, written, "/v1/openai/deployments/a/embeddings?api-version=2&b");
            assert_eq!(sent, "/openai/deployments/a/embeddings?api-version=1&b");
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
            "POST /openai/deployments/small/chat/completions",
            "POST /openai/v1/responses",
            "GET /models",
            "GET /models/team/small",
            "DELETE /batches/1",
        ] {
            assert!(gets(request), "{request}");
        }
        for request in [
            "DELETE /files/1",
            "GET /files",
            "POST /openai/deployments/completions",
            "POST /openai/deployments/small/files",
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
