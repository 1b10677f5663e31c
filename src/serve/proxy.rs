//! The router's protocol on loopback, carried to each sandbox by a port-forward.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Json,
    body::Body,
    extract::Request,
    http::{HeaderMap, StatusCode, header, uri::Authority},
    response::{IntoResponse, Response},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpStream;

use super::listener::{Listener, require_own_user};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, SandboxClaim},
    k8s::{Connection, names::is_dns_label},
    sandbox::{find, find::StillWarm, forward, forward::FilesGone, handle::Handle},
};

const DEFAULT_LIMIT: Duration = Duration::from_secs(180);
const REFUSE_WITHIN: Duration = Duration::from_secs(2);
const NOT_PASSED_ON: [&str; 6] = ["host", "authorization", "proxy-authorization", "connection", "keep-alive", "expect"];

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"detail": self.1}))).into_response()
    }
}

pub(crate) async fn serve(cluster: Connection, mut listener: Listener) -> Infallible {
    loop {
        tokio::spawn(serve_caller(cluster.clone(), listener.accept().await));
    }
}

/// A caller may go when it likes, so the end of its connection is no news.
async fn serve_caller(cluster: Connection, stream: TcpStream) {
    if let Err(error) = require_own_user(&stream).await {
        let refuse = service_fn(|_| {
            let refusal = Refusal(StatusCode::FORBIDDEN, format!("{error:#}"));
            std::future::ready(Ok::<_, Infallible>(refusal.into_response()))
        });
        let refusing = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), refuse);
        let _ = tokio::time::timeout(REFUSE_WITHIN, refusing).await;
        return;
    }
    let answer = service_fn(move |request: Request<Incoming>| {
        let routing = route(cluster.clone(), request.map(Body::new));
        async { Ok::<_, Infallible>(routing.await.into_response()) }
    });
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), answer).with_upgrades().await;
}

/// A web page can reach loopback too, by its own name rebound or by ours, but it cannot hide which.
fn is_local(headers: &HeaderMap) -> bool {
    let value = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = value(header::HOST).unwrap_or_default();
    let loopback = host.parse().is_ok_and(|it: Authority| ["127.0.0.1", "localhost", "[::1]"].contains(&it.host()));
    loopback && value(header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
}

fn field<T>(
    headers: &HeaderMap,
    name: &str,
    default: Option<T>,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, Refusal> {
    let value = headers.get(format!("X-Sandbox-{name}")).map_or(default, |value| parse(value.to_str().ok()?));
    value
        .ok_or_else(|| Refusal(StatusCode::BAD_REQUEST, format!("the header X-Sandbox-{name} is missing or malformed")))
}

async fn route(cluster: Connection, request: Request) -> Result<Response, Refusal> {
    let headers = request.headers();
    if !is_local(headers) {
        return Err(Refusal(
            StatusCode::FORBIDDEN,
            "only programs on this machine may call; use http://127.0.0.1".into(),
        ));
    } else if request.uri().path() == "/healthz" {
        return Ok(Json(json!({"status": "ok"})).into_response());
    }
    // X-Sandbox-Pod-IP is not read: the pod is always the one that the Sandbox owns.
    let label = |text: &str| is_dns_label(text).then(|| text.to_owned());
    let name = field(headers, "ID", None, label)?;
    let namespace = field(headers, "Namespace", Some(None), |text| label(text).map(Some))?;
    let port = field(headers, "Port", Some(api::RUNTIME_PORT), |text| text.parse().ok().filter(|port| *port > 0))?;
    let limit =
        field(headers, "Timeout", Some(DEFAULT_LIMIT), |text| Duration::try_from_secs_f64(text.parse().ok()?).ok())?;
    let cluster = cluster.afresh();
    match tokio::time::timeout(limit, pass_on(&cluster, namespace.as_deref(), &name, port, request)).await {
        Ok(Err(error)) if error.is::<StillWarm>() => Err(Refusal(StatusCode::FORBIDDEN, error.to_string())),
        Ok(Err(error)) if error.is::<FilesGone>() => Err(Refusal(StatusCode::GONE, error.to_string())),
        Ok(answer) => answer.map_err(|error| Refusal(StatusCode::BAD_GATEWAY, format!("{error:#}"))),
        Err(_) => Err(Refusal(StatusCode::GATEWAY_TIMEOUT, format!("sandbox {name} did not answer within {limit:?}"))),
    }
}

/// By its Sandbox's name, or by its claim's, as `sandbox ls` shows it. With no namespace, the router's default comes first.
async fn locate(cluster: &Connection, namespace: Option<&str>, name: &str) -> Result<Handle> {
    let namespaces = namespace.map_or(vec!["default", PROFILE_NAMESPACE], |namespace| vec![namespace]);
    for namespace in &namespaces {
        if let Some(sandbox) = find::of_sandbox(cluster, namespace, name).await? {
            return Ok(sandbox);
        }
        let claim = cluster.get_as::<SandboxClaim>(&api::CLAIM.at(namespace, name)).await?;
        if let Some(name) = claim.as_ref().and_then(SandboxClaim::sandbox_name)
            && let Some(sandbox) = find::of_sandbox(cluster, namespace, name).await?
        {
            return Ok(sandbox);
        }
    }
    anyhow::bail!("there is no Sandbox {name} in namespace {}", namespaces.join(" or "))
}

async fn pass_on(
    cluster: &Connection,
    namespace: Option<&str>,
    name: &str,
    port: u16,
    mut request: Request,
) -> Result<Response> {
    let (forward, stream) = forward::open(cluster, &locate(cluster, namespace, name).await?, port).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // A failure here also fails the request or its body, where the caller sees it.
    let driver = tokio::spawn(connection.with_upgrades());
    let callers_end = hyper::upgrade::on(&mut request);
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
    let headers = request.headers_mut();
    for name in NOT_PASSED_ON {
        headers.remove(name);
    }
    if headers.contains_key(header::UPGRADE) {
        headers.insert(header::CONNECTION, "upgrade".parse()?);
    }
    // `is_local` has checked it, and a server may compare it with the host below.
    if headers.contains_key(header::ORIGIN) {
        headers.insert(header::ORIGIN, format!("http://{name}:{port}").parse()?);
    }
    headers.insert(header::HOST, format!("{name}:{port}").parse()?);
    let mut answer =
        sender.send_request(request).await.with_context(|| format!("sandbox {name} does not answer on port {port}"))?;
    let sandboxs_end = hyper::upgrade::on(&mut answer);
    tokio::spawn(async move {
        if let Ok((near, far)) = tokio::try_join!(callers_end, sandboxs_end) {
            // Either side may go when it likes.
            let _ = forward::join(TokioIo::new(near), TokioIo::new(far)).await;
        }
        let _ = driver.await;
        drop(forward);
    });
    Ok(answer.map(Body::new))
}
