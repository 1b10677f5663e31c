//! Requests to one cluster, retried within a deadline. A failed read is an error and never "none".

use std::{
    error::Error,
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    finding::{Finding, Reason},
    object::{Id, Kind, Object, escape, kinds},
    ownership::US,
    progress,
    transport::{self, Protocol},
};

const JSON: &str = "application/json";
const PAGE: usize = 500;
/// A 500 may be a passing fault or a webhook that is down for good.
const TRIES_ON_500: u32 = 4;

#[derive(Clone)]
pub struct Connection {
    /// The kubeconfig context.
    pub name: String,
    pub client: Client,
    pub deadline: Instant,
    timeout: Duration,
    /// How long a server that does not answer at all is retried.
    outage: Duration,
    config: Arc<Config>,
    upgradable: Arc<OnceLock<Client>>,
    seconds_behind_server: Arc<AtomicI64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Whole,
    Metadata,
}

/// A collection to list or watch.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
}

impl Source {
    pub fn all(kind: &Kind) -> Self {
        Self { kind: kind.clone(), namespace: None, labels: String::new(), fields: String::new() }
    }

    pub fn within(kind: &Kind, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..Self::all(kind) }
    }

    pub fn one(id: &Id) -> Self {
        let name = id.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { namespace: id.namespace.clone(), fields: format!("metadata.name={name}"), ..Self::all(&id.kind) }
    }
}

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

impl Error for Rejection {}

impl Rejection {
    pub fn finding(&self, reason: Reason, doing: impl fmt::Display) -> Finding {
        let reason = if matches!(self.code, 401 | 403) { Reason::Forbidden } else { reason };
        Finding::new(reason, format!("cannot {doing}: {}", self.message))
    }
}

/// Certificate and credential errors do not pass with time.
fn is_outage(error: &(dyn Error + 'static)) -> bool {
    let mut chain = std::iter::successors(Some(error), |error| (*error).source());
    let tls = |error: &(dyn Error + 'static)| error.to_string().contains("certificate");
    !chain.clone().any(tls)
        && chain.any(|error| error.is::<hyper::Error>() || error.is::<hyper_util::client::legacy::Error>())
}

impl Connection {
    pub fn new(name: String, config: Config, timeout: Duration, outage: Duration) -> Result<Self> {
        let client = transport::client(config.clone(), Protocol::Multiplexed, US).map_err(|error| {
            let advice = format!("cannot use context {name}; check its cluster and user in the kubeconfig");
            // A credential plugin's failure says it all.
            if error.is::<Finding>() { error } else { error.context(advice) }
        })?;
        let (config, upgradable, seconds_behind_server) = (Arc::new(config), Arc::default(), Arc::default());
        Ok(Self {
            name,
            client,
            deadline: Instant::now() + timeout,
            timeout,
            outage,
            config,
            upgradable,
            seconds_behind_server,
        })
    }

    /// The same connection with a new deadline.
    pub fn within(&self, timeout: Duration) -> Self {
        Self { deadline: Instant::now() + timeout, timeout, ..self.clone() }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn server(&self) -> String {
        let url = &self.config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{}{port}", url.scheme_str().unwrap_or("https"), url.host().unwrap_or_default())
    }

    /// The client for exec and port-forward.
    pub fn upgradable(&self) -> Result<Client> {
        if let Some(client) = self.upgradable.get() {
            return Ok(client.clone());
        }
        let client = transport::client(Config::clone(&self.config), Protocol::Upgradable, US)?;
        Ok(self.upgradable.get_or_init(|| client).clone())
    }

    /// The time on the server's clock, as of its last answer.
    pub fn now(&self) -> Timestamp {
        let behind = SignedDuration::from_secs(self.seconds_behind_server.load(Ordering::Relaxed));
        Timestamp::now().checked_add(behind).unwrap_or_else(|_| Timestamp::now())
    }

    /// Every write of ours is conditional, so sending one twice is safe.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        media: &str,
        body: Option<&Value>,
    ) -> Result<Bytes, Rejection> {
        let (began, mut pause, mut tries) = (Instant::now(), Duration::from_millis(50), 0);
        loop {
            tries += 1;
            let attempt = tokio::time::timeout_at(self.deadline, self.attempt(&method, path, media, body)).await;
            let late = |_| Rejection {
                code: 0,
                message: format!("no answer from {} within {:?}; raise --timeout", self.server(), self.timeout),
            };
            let (rejection, again) = match attempt.map_err(late)? {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err((rejection, retry_after))) => {
                    pause = pause.max(retry_after);
                    let again =
                        matches!(rejection.code, 429 | 502..=504) || (rejection.code == 500 && tries < TRIES_ON_500);
                    (rejection, again)
                }
                Err(error) if error.root_cause().is::<Finding>() => {
                    (Rejection { code: 0, message: error.root_cause().to_string() }, false)
                }
                Err(error) => {
                    let message =
                        format!("{} does not answer ({}); is the cluster up?", self.server(), error.root_cause());
                    (Rejection { code: 0, message }, is_outage(error.as_ref()) && began.elapsed() < self.outage)
                }
            };
            if !again || Instant::now() + pause >= self.deadline {
                return Err(rejection);
            }
            static TOLD: std::sync::Once = std::sync::Once::new();
            if tries > TRIES_ON_500 {
                TOLD.call_once(|| progress::say(format!("retrying: {rejection}")));
            }
            tokio::time::sleep(pause).await;
            pause = Duration::from_secs(1).min(pause * 2);
        }
    }

    async fn attempt(
        &self,
        method: &Method,
        path: &str,
        media: &str,
        body: Option<&Value>,
    ) -> Result<Result<Bytes, (Rejection, Duration)>> {
        let header = if body.is_some() { header::CONTENT_TYPE } else { header::ACCEPT };
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let request = Request::builder().method(method).uri(path).header(header, media).body(body.into())?;
        let (head, body) = self.client.send(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(date) =
            header(header::DATE).and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok())
        {
            self.seconds_behind_server.store(date.as_second() - Timestamp::now().as_second(), Ordering::Relaxed);
        }
        if head.status.is_success() {
            return Ok(Ok(body));
        }
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = status["message"]
            .as_str()
            .map_or_else(|| format!("{} {:.200}", head.status, String::from_utf8_lossy(&body).trim()), Into::into);
        let retry_after = header(header::RETRY_AFTER).and_then(|seconds| seconds.parse::<u16>().ok()).unwrap_or(0);
        Ok(Err((Rejection { code: head.status.as_u16(), message }, Duration::from_secs(retry_after.into()))))
    }

    pub async fn read(&self, path: &str, accept: &str) -> Result<Bytes, Rejection> {
        self.send(Method::GET, path, accept, None).await
    }

    pub async fn get(&self, id: &Id, detail: Detail) -> Result<Option<Object>> {
        match self.read(&id.path(), &accept(detail, "")).await {
            Err(Rejection { code: 404, .. }) => Ok(None),
            Err(rejection) => {
                Err(Finding { object: Some(id.clone()), ..rejection.finding(Reason::ReadFailed, "read it") }.into())
            }
            Ok(answer) => parse(&id.kind, &answer).map(Some),
        }
    }

    /// Reads every page, and holds on only to what `keep` returns.
    pub async fn list<T>(
        &self,
        source: &Source,
        detail: Detail,
        mut keep: impl FnMut(Object) -> Option<T>,
    ) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a serde_json::value::RawValue>>,
        }
        let Source { kind, namespace, labels, fields } = source;
        let what = format!("list {} in {}", kind.resource(), namespace.as_deref().unwrap_or("the cluster"));
        let path = format!(
            "{}?limit={PAGE}&labelSelector={}&fieldSelector={}",
            kind.path(namespace.as_deref()),
            escape(labels),
            escape(fields)
        );
        let (mut kept, mut next) = (Vec::new(), String::new());
        loop {
            let answer = self.read(&format!("{path}&continue={}", escape(&next)), &accept(detail, "List")).await;
            let answer = answer.map_err(|rejection| rejection.finding(Reason::ReadFailed, &what))?;
            let page: Page =
                serde_json::from_slice(&answer).with_context(|| format!("cannot {what}: the answer is not a list"))?;
            for item in page.items.into_iter().flatten() {
                kept.extend(keep(parse(kind, item.get().as_bytes())?));
            }
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(kept);
            }
        }
    }

    pub async fn list_whole(&self, source: &Source) -> Result<Vec<Object>> {
        self.list(source, Detail::Whole, Some).await
    }

    /// For a custom kind, of which there is none if its CRD is missing.
    pub(crate) async fn list_if_defined(&self, source: &Source) -> Result<Vec<Object>> {
        let objects = self.list_whole(source).await;
        let crd = kinds::CRD.named(&source.kind.resource());
        if objects.is_err() && matches!(self.get(&crd, Detail::Metadata).await, Ok(None)) {
            return Ok(Vec::new());
        }
        objects
    }
}

fn accept(detail: Detail, suffix: &str) -> String {
    match detail {
        Detail::Whole => JSON.into(),
        Detail::Metadata => format!("{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{JSON}"),
    }
}

pub(super) fn parse(kind: &Kind, answer: &[u8]) -> Result<Object> {
    let object = serde_json::from_slice(answer).map_err(Into::into).and_then(|value| Object::of_kind(kind, value));
    object.with_context(|| format!("the server's answer is not a {}; check the kubeconfig's server", kind.name))
}
