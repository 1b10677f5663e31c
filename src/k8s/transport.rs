//! HTTP clients for the API server. kube's own lacks HTTP/2 and `TCP_NODELAY`, and retries where we must decide.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::header::{AUTHORIZATION, HeaderValue};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        self,
        connect::{HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::ExecConfig,
};
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceBuilder};

use super::credential;
use crate::finding::Finding;

const FIRST_DIAL: Duration = Duration::from_secs(1);
/// An exec is never sent twice, so it must not meet a connection that the other side is closing as idle.
const KEPT_FOR_EXEC: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    /// HTTP/2 where the server offers it, so that parallel requests share one connection.
    Multiplexed,
    /// HTTP/1.1, which exec and port-forward need for their WebSocket.
    Upgradable,
}

pub fn client(mut config: Config, protocol: Protocol, agent: &str) -> Result<Client> {
    let login = &mut config.auth_info;
    let has_own_login = login.token.is_some() || login.token_file.is_some() || login.password.is_some();
    let Some(plugin) = login.exec.take().filter(|_| !has_own_login) else { return build(config, protocol, agent) };
    let first = credential::of(&plugin)?;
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
                tokio::task::spawn_blocking(move || credential::of(&plugin)).await?.map_err(Finding::from)?;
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
        pool.pool_timer(TokioTimer::new()).pool_idle_timeout(KEPT_FOR_EXEC);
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
            let _ = tokio::time::timeout(FIRST_DIAL, self.over.cancelled()).await;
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
