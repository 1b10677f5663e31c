//! HTTP clients for the API server, and their credential plugins. kube's own client lacks HTTP/2 and `TCP_NODELAY`, and
//! retries where we must decide.

use std::{
    collections::HashMap,
    io::IsTerminal,
    process::{Command, Stdio},
    sync::{
        Arc, LazyLock, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::header::{AUTHORIZATION, HeaderValue};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy,
        legacy::connect::{HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioTimer},
};
use jiff::{SignedDuration, Timestamp};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::{ExecConfig, ExecInteractiveMode},
};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceBuilder};

use super::yaml;
use crate::{
    finding::Finding,
    sys::{child, child::Limit},
};

const FIRST_DIAL_TIMEOUT: Duration = Duration::from_secs(1);
/// An exec is never sent twice, so it must not meet a connection that the other side is closing as idle.
const EXEC_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A failure is remembered for this long. So is a credential that our clock shows as expired on arrival.
const BETWEEN_RUNS: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    /// HTTP/2 where the server offers it, so that parallel requests share one connection.
    Multiplexed,
    /// HTTP/1.1, which exec and port-forward need for their WebSocket.
    Upgradable,
}

pub fn client(mut config: Config, protocol: Protocol, agent: &str) -> Result<Client> {
    let login = &mut config.auth_info;
    let has_own_credential = login.token.is_some() || login.token_file.is_some() || login.password.is_some();
    let Some(plugin) = login.exec.take().filter(|_| !has_own_credential) else { return build(config, protocol, agent) };
    let first = credential_of(&plugin)?;
    if let Some((certificate, key)) = first.client_certificate_data.zip(first.client_key_data) {
        login.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        login.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    let client = build(config, protocol, agent)?;
    Ok(if first.token.is_some() { with_tokens_of(plugin, client) } else { client })
}

/// A command may outlast a token.
fn with_tokens_of(plugin: ExecConfig, client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let plugin = Arc::new(plugin);
    let service = tower::service_fn(move |mut request: http::Request<Body>| {
        let plugin = plugin.clone();
        let client = client.clone();
        async move {
            let credential =
                tokio::task::spawn_blocking(move || credential_of(&plugin)).await?.map_err(Finding::from)?;
            let mut header = HeaderValue::try_from(format!("Bearer {}", credential.token.unwrap_or_default()))?;
            header.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, header);
            Ok::<_, BoxError>(client.send(request).await?)
        }
    });
    Client::new(service, namespace)
}

fn build(mut config: Config, protocol: Protocol, agent: &str) -> Result<Client> {
    config.default_retry = false;
    config.headers.push((http::header::USER_AGENT, format!("{agent}/{}", crate::VERSION).parse()?));
    if config.proxy_url.is_some() {
        return Ok(Client::try_from(config)?);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let secure = config.cluster_url.scheme_str() == Some("https");
    if !secure {
        // Spares a machine with no CA bundle the search for one.
        config.root_cert.get_or_insert_default();
    }
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into().context("tls-server-name")?));
    }
    let tls = tls.enable_http1();
    let multiplexed = protocol == Protocol::Multiplexed && secure;
    let connector = if multiplexed { tls.enable_http2().wrap_connector(tcp) } else { tls.wrap_connector(tcp) };
    let mut pool = legacy::Client::builder(TokioExecutor::new());
    if protocol == Protocol::Upgradable {
        pool.pool_timer(TokioTimer::new()).pool_idle_timeout(EXEC_IDLE_TIMEOUT);
    }
    let pool = pool.timer(TokioTimer::new()).build(connector);
    let first_dial = FirstDial::default();
    let send = tower::service_fn(move |mut request: http::Request<Body>| {
        let pool = pool.clone();
        let first_dial = first_dial.clone();
        async move {
            if multiplexed {
                first_dial.lead_or_await(&mut request).await;
            }
            pool.request(request).await
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(send);
    Ok(Client::new(service, config.default_namespace))
}

/// Until a connection stands, the pool cannot know that requests may share it, and would pay a handshake for each.
#[derive(Clone, Default)]
struct FirstDial {
    has_begun: Arc<AtomicBool>,
    over: CancellationToken,
}

impl FirstDial {
    async fn lead_or_await(self, request: &mut http::Request<Body>) {
        if self.has_begun.swap(true, Ordering::Relaxed) {
            let _ = tokio::time::timeout(FIRST_DIAL_TIMEOUT, self.over.cancelled()).await;
            return;
        }
        let mut connection = capture_connection(request);
        tokio::spawn(async move {
            // This also ends when the request fails or is dropped.
            drop(connection.wait_for_connection_metadata().await);
            self.over.cancel();
        });
    }
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

struct Answer {
    credential: Result<Credential, Finding>,
    good_until: Timestamp,
}

/// The credential plugin's last answer, or a new one if that has expired. kube would run it for each client and each
/// layer of one, and it may prompt a person. This blocks while it runs.
fn credential_of(plugin: &ExecConfig) -> Result<Credential> {
    static ANSWERS: LazyLock<Mutex<HashMap<String, Answer>>> = LazyLock::new(Mutex::default);
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    let key = json!([plugin, plugin.cluster]).to_string();
    if let Some(answer) = answers.get(&key).filter(|answer| Timestamp::now() < answer.good_until) {
        return Ok(answer.credential.clone()?);
    }
    let credential = run_plugin(plugin).map_err(Finding::from);
    answers.insert(key, Answer { good_until: good_until(&credential), credential: credential.clone() });
    Ok(credential?)
}

fn good_until(credential: &Result<Credential, Finding>) -> Timestamp {
    let now = Timestamp::now();
    let soon = now + BETWEEN_RUNS;
    let Ok(credential) = credential else { return soon };
    match credential.expiration_timestamp.as_ref().and_then(|time| time.parse::<Timestamp>().ok()) {
        None => Timestamp::MAX,
        Some(expiry) if expiry <= now => soon,
        // The server's clock may be ahead.
        Some(expiry) => expiry - (expiry.duration_since(now) / 10).min(BETWEEN_RUNS),
    }
}

/// No error repeats its arguments or its output, which may hold a secret.
fn run_plugin(plugin: &ExecConfig) -> Result<Credential> {
    let program = plugin.command.as_deref().context("the kubeconfig's credential plugin has no command")?;
    let name = format!("the credential plugin {program}");
    // Any other stdin is a sandbox command's.
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let needs_terminal = plugin.interactive_mode == Some(ExecInteractiveMode::Always);
    ensure!(is_interactive || !needs_terminal, "{name} needs a terminal on stdin; use a login that does not prompt");

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    command.envs(plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))));
    let mut spec = json!({"interactive": is_interactive});
    json_patch::merge(&mut spec, &json!({"cluster": plugin.cluster}));
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });

    let output = match child::output_prompting(&mut command, &name, Limit::Work) {
        Err(error) if !child::was_cut_short(&error) => {
            bail!("{error:#}; {}", plugin.install_hint.as_deref().unwrap_or("install it, or correct the kubeconfig"))
        }
        outcome => outcome?,
    };
    if !output.status.success() {
        bail!("{name} failed ({}); log in to the cluster, and run the command again", output.status);
    }
    read_credential(&output.stdout)
        .ok_or_else(|| anyhow!("{name} printed no token or certificate; run it by hand to see why"))
}

fn read_credential(answer: &[u8]) -> Option<Credential> {
    let documents = yaml::documents(&String::from_utf8_lossy(answer), "").ok()?;
    let mut credential = Credential::deserialize(&documents.first()?["status"]).ok()?;
    for field in [&mut credential.token, &mut credential.client_certificate_data, &mut credential.client_key_data] {
        field.take_if(|text| text.is_empty());
    }
    let has_certificate = credential.client_certificate_data.is_some() && credential.client_key_data.is_some();
    (credential.token.is_some() || has_certificate).then_some(credential)
}
