//! The router's protocol on loopback, carried to each sandbox by a port-forward: `sandbox proxy`, and the router's pod.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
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

use super::{
    listener::{Ends, Listener},
    relay::relay,
};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, SandboxClaim},
    k8s::{Connection, names::is_dns_label},
    sandbox::{
        find,
        find::{FilesGone, StillWarm},
        forward,
        handle::Handle,
    },
};

const DEFAULT_LIMIT: Duration = Duration::from_secs(180);
const REFUSE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// It has its user's rights, and serves only that user.
    Proxy,
    /// It has rights of its own, and serves whoever may forward a port to its pod. So it reaches only claimed sandboxes.
    Router,
}

#[derive(Debug, thiserror::Error)]
#[error("Sandbox {0} has no claim, so the router does not reach it; `k3d-gpu sandbox proxy` does")]
struct NotClaimed(String);

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"detail": self.1}))).into_response()
    }
}

pub(crate) async fn serve(cluster: Connection, mut listener: Listener, role: Role) -> Infallible {
    loop {
        tokio::spawn(serve_caller(cluster.clone(), listener.accept().await, role));
    }
}

/// A caller may go when it likes, so the end of its connection is no news.
async fn serve_caller(cluster: Connection, stream: TcpStream, role: Role) {
    let Ok(ends) = Ends::of(&stream) else { return };
    if role == Role::Proxy
        && let Err(error) = ends.require_own_user().await
    {
        let refuse = service_fn(|_| {
            let refusal = Refusal(StatusCode::FORBIDDEN, format!("{error:#}"));
            std::future::ready(Ok::<_, Infallible>(refusal.into_response()))
        });
        let refusing = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), refuse);
        let _ = tokio::time::timeout(REFUSE_WITHIN, refusing).await;
        return;
    }
    let answer = service_fn(move |request: Request<Incoming>| {
        let routing = route(cluster.clone(), request.map(Body::new), role);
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

async fn route(cluster: Connection, request: Request, role: Role) -> Result<Response, Refusal> {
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
    let passing = async {
        let sandbox = locate(&cluster, namespace.as_deref(), &name).await?;
        let is_served = role == Role::Proxy || forward::claim_of(&cluster, &sandbox).await?.is_some();
        ensure!(is_served, NotClaimed(name.clone()));
        relay(&sandbox, port, addressed_to(&name, port, request)?).await
    };
    match tokio::time::timeout(limit, passing).await {
        Ok(Err(error)) if error.is::<StillWarm>() || error.is::<NotClaimed>() => {
            Err(Refusal(StatusCode::FORBIDDEN, error.to_string()))
        }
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

fn addressed_to(name: &str, port: u16, mut request: Request) -> Result<Request> {
    let headers = request.headers_mut();
    headers.remove(header::AUTHORIZATION);
    // `is_local` has checked it, and a server may compare it with the host below.
    if headers.contains_key(header::ORIGIN) {
        headers.insert(header::ORIGIN, format!("http://{name}:{port}").parse()?);
    }
    headers.insert(header::HOST, format!("{name}:{port}").parse()?);
    Ok(request)
}
