//! A model endpoint with its key, and the sandbox's paths on it.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::destination::Destination;

/// Keys of the Secret, and variables of a sandbox.
pub(crate) const URL: &str = "OPENAI_BASE_URL";
pub(crate) const KEY: &str = "OPENAI_API_KEY";
pub(crate) const MODEL: &str = "OPENAI_MODEL";
/// The path at the gateway that stands for the endpoint's.
pub(crate) const BASE_PATH: &str = "/v1";

#[derive(Clone, PartialEq)]
pub(crate) struct ModelEndpoint {
    pub(super) url: Url,
    pub(crate) destination: Destination,
    pub(super) key: Option<String>,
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
        ensure!(url.username().is_empty() && url.password().is_none(), "it holds a login; give the key by keyFrom");
        Ok(Self { destination: Destination::of_url(&url).context(SHAPE)?, url, key: None })
    }

    pub(crate) fn with_key(self, key: &str) -> Result<Self> {
        let key = key.trim();
        ensure!(!key.is_empty() && key.bytes().all(|byte| matches!(byte, b' '..=b'~')), "it is not one line of ASCII");
        Ok(Self { key: Some(key.into()), ..self })
    }

    pub(crate) fn secret_data(&self) -> BTreeMap<&'static str, String> {
        let values = [(URL, self.url.as_str())].into_iter().chain(self.key.as_deref().map(|key| (KEY, key)));
        values.map(|(name, value)| (name, BASE64_STANDARD.encode(value))).collect()
    }

    pub(crate) fn of_secret(data: &Value) -> Option<Self> {
        let text = |name: &str| String::from_utf8(BASE64_STANDARD.decode(data[name].as_str()?).ok()?).ok();
        let endpoint = Self::at(&text(URL)?).ok()?;
        match text(KEY) {
            Some(key) => endpoint.with_key(&key).ok(),
            None => Some(endpoint),
        }
    }

    pub(super) fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// The endpoint's URL for one that a sandbox asked for. `None` if a server might read it as outside the endpoint's path.
    pub(crate) fn url_for(&self, asked: &Uri) -> Option<Uri> {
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
