//! The router's protocol on loopback, carried to each sandbox by a port-forward.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::net::TcpListener;

use super::{
    find::{self, StillWarm},
    handle::Handle,
};
use crate::{
    api,
    k8s::{connection::Connection, names::is_dns_label, typed::Typed},
};

const DEFAULT_LIMIT: Duration = Duration::from_secs(180);
const NOT_PASSED_ON: [&str; 7] =
    ["host", "authorization", "proxy-authorization", "connection", "keep-alive", "upgrade", "expect"];

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"detail": self.1}))).into_response()
    }
}

pub async fn serve(cluster: Connection, listener: TcpListener) -> Result<()> {
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, Router::new().fallback(route).with_state(cluster)).await?)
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

async fn route(State(cluster): State<Connection>, request: Request) -> Result<Response, Refusal> {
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
    let namespace = field(headers, "Namespace", Some("default".into()), label)?;
    let port = field(headers, "Port", Some(api::RUNTIME_PORT), |text| text.parse().ok().filter(|port| *port > 0))?;
    let limit =
        field(headers, "Timeout", Some(DEFAULT_LIMIT), |text| Duration::try_from_secs_f64(text.parse().ok()?).ok())?;
    let cluster = cluster.within(cluster.timeout());
    match tokio::time::timeout(limit, forward(&cluster, &namespace, &name, port, request)).await {
        Ok(Err(error)) if error.is::<StillWarm>() => Err(Refusal(StatusCode::FORBIDDEN, error.to_string())),
        Ok(answer) => answer.map_err(|error| Refusal(StatusCode::BAD_GATEWAY, format!("{error:#}"))),
        Err(_) => Err(Refusal(StatusCode::GATEWAY_TIMEOUT, format!("sandbox {name} did not answer within {limit:?}"))),
    }
}

async fn forward(
    cluster: &Connection,
    namespace: &str,
    name: &str,
    port: u16,
    mut request: Request,
) -> Result<Response> {
    let pod = find::of_sandbox(cluster, namespace, name).await?;
    let Handle { pod, .. } = pod.with_context(|| format!("there is no Sandbox {name} in namespace {namespace}"))?;
    ensure!(
        pod.spec.as_ref().is_none_or(|spec| spec.host_network != Some(true)),
        "sandbox {name} shares its node's network, so its ports are the node's"
    );
    let mut tunnel =
        kube::Api::<Pod>::namespaced(cluster.upgradable()?, namespace).portforward(pod.name(), &[port]).await?;
    let stream = tunnel.take_stream(port).context("the port-forward has no stream")?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(async move {
        // A failure here also fails the request or its body, where the caller sees it.
        let _ = connection.await;
        tunnel.abort();
    });
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
    for name in NOT_PASSED_ON {
        request.headers_mut().remove(name);
    }
    request.headers_mut().insert(header::HOST, format!("{name}:{port}").parse()?);
    let answer =
        sender.send_request(request).await.with_context(|| format!("sandbox {name} does not answer on port {port}"))?;
    Ok(answer.map(Body::new))
}
