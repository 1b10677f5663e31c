//! Requests to one API server, retried within a deadline, and their errors.

use std::{
    error::Error,
    fmt,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, header};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use kube::{Client, Config, core::Status};
use tokio::time::Instant;

use super::{kubeconfig::Kubeconfig, transport, transport::Protocol};
use crate::{
    finding::{Finding, Reason},
    sys::progress,
};

/// A 500 may be a passing fault or a webhook that is down for good.
const TRIES_ON_500: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// The name under which the server records our writes.
pub(crate) const FIELD_MANAGER: &str = "k3d-gpu";

#[derive(Clone)]
pub(crate) struct Connection {
    /// The kubeconfig context.
    pub(crate) name: String,
    pub(crate) client: Client,
    pub(crate) deadline: Instant,
    timeout: Duration,
    /// How long a server that does not answer at all is retried.
    outage: Duration,
    /// The kubeconfig that holds the context, for errors.
    file: Option<Arc<Path>>,
    config: Arc<Config>,
    upgradable: Arc<OnceLock<Client>>,
    seconds_behind_server: Arc<AtomicI64>,
}

impl Connection {
    pub(crate) fn new(name: String, config: Config, timeout: Duration, outage: Duration) -> Result<Self> {
        Self::from_file(None, name, config, timeout, outage)
    }

    /// For a daemon of ours in a pod, as its ServiceAccount. No command of the user's takes these credentials.
    pub(crate) fn in_cluster() -> Result<Self> {
        const TIMEOUT: Duration = Duration::from_secs(30);
        let config = Config::incluster().context("this command runs only in a pod")?;
        Self::new("in-cluster".into(), config, TIMEOUT, TIMEOUT)
    }

    pub(crate) fn from_file(
        file: Option<&Path>,
        name: String,
        config: Config,
        timeout: Duration,
        outage: Duration,
    ) -> Result<Self> {
        let client = transport::client(config.clone(), Protocol::Multiplexed, FIELD_MANAGER).map_err(|error| {
            let file = file.unwrap_or("the kubeconfig".as_ref()).display();
            let advice = format!("cannot use context {name}; check its cluster and user in {file}");
            // A credential plugin's failure says it all.
            if error.is::<Finding>() { error } else { error.context(advice) }
        })?;
        Ok(Self {
            name,
            client,
            deadline: Instant::now() + timeout,
            timeout,
            outage,
            file: file.map(Arc::from),
            config: Arc::new(config),
            upgradable: Arc::default(),
            seconds_behind_server: Arc::default(),
        })
    }

    /// To the current context of a kubeconfig that a driver made.
    pub(crate) fn of_kubeconfig(text: &str, timeout: Duration, outage: Duration) -> Result<Self> {
        let kubeconfig = Kubeconfig::of_text(text)?;
        let context = kubeconfig.current.clone().context("the cluster's kubeconfig has no current-context")?;
        let config = kubeconfig.config(&context)?;
        Self::new(context, config, timeout, outage)
    }

    /// The same connection with a new deadline.
    pub(crate) fn within(&self, timeout: Duration) -> Self {
        Self { deadline: Instant::now() + timeout, timeout, ..self.clone() }
    }

    /// The same connection with its whole timeout ahead.
    pub(crate) fn afresh(&self) -> Self {
        self.within(self.timeout)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn server(&self) -> String {
        let url = &self.config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{}{port}", url.scheme_str().unwrap_or("https"), url.host().unwrap_or_default())
    }

    /// The server, with the file that leads to it, which may be out of date.
    fn server_and_file(&self) -> String {
        match &self.file {
            Some(file) => format!("{} (context {} in {})", self.server(), self.name, file.display()),
            None => self.server(),
        }
    }

    /// The client for exec and port-forward.
    pub(crate) fn upgradable(&self) -> Result<Client> {
        if let Some(client) = self.upgradable.get() {
            return Ok(client.clone());
        }
        let client = transport::client(Config::clone(&self.config), Protocol::Upgradable, FIELD_MANAGER)?;
        Ok(self.upgradable.get_or_init(|| client).clone())
    }

    /// Opens the connection that the next exec takes, so that its handshake runs beside other work. If that fails, exec dials
    /// for itself.
    pub(crate) fn dial_for_exec(&self) {
        let Ok(client) = self.upgradable() else { return };
        // The pool dials only for a request.
        tokio::spawn(tokio::time::timeout_at(self.deadline, async move { client.apiserver_version().await }));
    }

    /// The time on the server's clock, as of its last answer.
    pub(crate) fn now(&self) -> Timestamp {
        let behind = SignedDuration::from_secs(self.seconds_behind_server.load(Ordering::Relaxed));
        Timestamp::now().checked_add(behind).unwrap_or_else(|_| Timestamp::now())
    }

    /// Every write of ours is conditional, so sending one twice is safe.
    pub(super) async fn request(&self, request: Request<Vec<u8>>) -> Result<Bytes, ApiError> {
        let began = Instant::now();
        let mut backoff = FIRST_BACKOFF;
        let mut tries = 0;
        loop {
            tries += 1;
            let Ok(attempt) = tokio::time::timeout_at(self.deadline, self.attempt(request.clone())).await else {
                let late =
                    format!("no answer from {} within {:?}; raise --timeout", self.server_and_file(), self.timeout);
                return Err(ApiError::unanswered(late));
            };
            let is_retriable;
            let error = match attempt {
                Ok(answer) if answer.status().is_success() => return Ok(answer.into_body()),
                Ok(answer) => {
                    let code = answer.status().as_u16();
                    is_retriable = matches!(code, 429 | 502..=504) || (code == 500 && tries < TRIES_ON_500);
                    backoff = backoff.max(retry_after(&answer));
                    let mut error = error_in(&answer);
                    if code == 401 {
                        error.message += &format!(" by {}; renew its credentials", self.server_and_file());
                    }
                    error
                }
                Err(error) => {
                    is_retriable = is_outage(&error) && began.elapsed() < self.outage;
                    self.no_answer(&error)
                }
            };
            if !is_retriable || Instant::now() + backoff >= self.deadline {
                return Err(error);
            }
            static TOLD: std::sync::Once = std::sync::Once::new();
            if tries > TRIES_ON_500 {
                TOLD.call_once(|| progress::say(format!("retrying: {error}")));
            }
            tokio::time::sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    async fn attempt(&self, request: Request<Vec<u8>>) -> Result<http::Response<Bytes>> {
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        let answer = http::Response::from_parts(head, body.collect().await?.to_bytes());
        let date = header_of(&answer, header::DATE).unwrap_or_default();
        if let Ok(date) = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date) {
            self.seconds_behind_server.store(date.as_second() - Timestamp::now().as_second(), Ordering::Relaxed);
        }
        Ok(answer)
    }

    fn no_answer(&self, error: &anyhow::Error) -> ApiError {
        let cause = error.root_cause();
        // A credential plugin's failure says it all.
        if cause.is::<Finding>() {
            return ApiError::unanswered(cause.to_string());
        }
        let server = self.server_and_file();
        if error.chain().any(is_about_certificate) {
            return ApiError::unanswered(format!("{server} cannot be trusted ({cause}); is the kubeconfig current?"));
        }
        ApiError::unanswered(format!("{server} does not answer ({cause}); is the cluster up?"))
    }
}

fn header_of(answer: &http::Response<Bytes>, name: header::HeaderName) -> Option<&str> {
    answer.headers().get(name)?.to_str().ok()
}

fn retry_after(answer: &http::Response<Bytes>) -> Duration {
    let seconds = header_of(answer, header::RETRY_AFTER).and_then(|seconds| seconds.parse::<u16>().ok());
    Duration::from_secs(seconds.unwrap_or(0).into())
}

fn error_in(answer: &http::Response<Bytes>) -> ApiError {
    let code = answer.status().as_u16();
    match serde_json::from_slice::<Status>(answer.body()) {
        Ok(status) if !status.message.is_empty() => ApiError::of(&Status { code, ..status }),
        _ => ApiError::new(code, format!("{} {:.200}", answer.status(), String::from_utf8_lossy(answer.body()).trim())),
    }
}

/// Certificate and credential errors do not pass with time.
fn is_outage(error: &anyhow::Error) -> bool {
    let is_of_network = error.chain().any(|it| it.is::<hyper::Error>() || it.is::<hyper_util::client::legacy::Error>());
    is_of_network && !error.root_cause().is::<Finding>() && !error.chain().any(is_about_certificate)
}

fn is_about_certificate(error: &(dyn Error + 'static)) -> bool {
    // An `io::Error` does not give what it wraps as its source.
    if let Some(wrapped) = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        return is_about_certificate(wrapped);
    }
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented))
}

/// A request that did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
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
