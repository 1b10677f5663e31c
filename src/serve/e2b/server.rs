//! Takes each request to E2B's API, to a sandbox's daemon or to one of its ports, if it has the right to go there.

use std::{convert::Infallible, net::SocketAddr, rc::Rc, time::Duration};

use anyhow::{Result, bail, ensure};
use axum::{
    body::Body,
    extract::Request,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use futures::future::join_all;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::{net::TcpStream, task::spawn_local};

use super::{
    call,
    call::{answer, header, parameter},
    entries, files,
    options::{NETWORK_WAY, VOLUMES_WAY},
    refusal::{Refusal, gone, invalid, unauthorized, unknown_call, unsupported},
    sandbox::Secret,
    sandboxes::{DEFAULT_TIMEOUT, Sandboxes, Served, TEMPLATES_WAY},
};
use crate::{
    api,
    k8s::Connection,
    serve::{
        listener::{Ends, Listener},
        relay::relay,
    },
};

/// The ports at which E2B has its two daemons in a sandbox.
const ENVD_PORT: u16 = 49983;
const INTERPRETER_PORT: u16 = 49999;
const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

pub(crate) struct Server {
    key: Secret,
    address: SocketAddr,
    sandboxes: Rc<Sandboxes>,
}

#[derive(Deserialize)]
struct Timeout {
    timeout: Option<u32>,
}

impl Server {
    /// E2B's default templates stand for the `pool`, or else for the one that `run` would take.
    pub(crate) fn new(cluster: Connection, pool: Option<String>, address: SocketAddr) -> Result<Rc<Self>> {
        Ok(Rc::new(Self { key: Secret::new("e2b_")?, address, sandboxes: Sandboxes::new(cluster, pool).into() }))
    }

    /// What leads an SDK here. With no domain of ours, an older one would send the key to E2B.
    pub(crate) fn variables(&self) -> [(&'static str, String); 4] {
        let url = format!("http://{}", self.address);
        let domain = format!("localhost:{}", self.address.port());
        [
            ("E2B_API_URL", url.clone()),
            ("E2B_SANDBOX_URL", url),
            ("E2B_DOMAIN", domain),
            ("E2B_API_KEY", self.key.0.clone()),
        ]
    }

    /// It needs a `LocalSet`.
    pub(crate) async fn serve(self: Rc<Self>, mut listener: Listener) -> Infallible {
        loop {
            spawn_local(self.clone().serve_caller(listener.accept().await));
        }
    }

    /// For a time in which this process will renew nothing.
    pub(crate) async fn extend_claims(&self, life: Duration) {
        // Where it fails, the last renewal still holds.
        join_all(self.sandboxes.all().iter().map(|it| it.sandbox.claimed.extend(life))).await;
    }

    /// Deletes every sandbox.
    pub(crate) async fn close(&self) {
        self.sandboxes.close().await;
    }

    /// A caller may go when it likes, so the end of its connection is no news.
    async fn serve_caller(self: Rc<Self>, stream: TcpStream) {
        let Ok(ends) = Ends::of(&stream) else { return };
        let answer = service_fn(|request: Request<Incoming>| {
            let is_rpc = ["/process.", "/filesystem."].iter().any(|it| request.uri().path().starts_with(it));
            let routing = self.route(request.map(Body::new), ends);
            async move {
                Ok::<_, Infallible>(routing.await.unwrap_or_else(|error| Refusal::of(&error).into_response(is_rpc)))
            }
        });
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), answer).with_upgrades().await;
    }

    async fn route(&self, request: Request, ends: Ends) -> Result<Response> {
        if let Some((id, port)) = named_by_host(&request).or_else(|| named_by_headers(&request)) {
            let served = self.sandboxes.get(&id).ok_or_else(|| gone(&id))?;
            let has_token = served.sandbox.token.is(header(&request, "x-access-token"));
            let has_traffic_token = served.traffic_token().is(header(&request, TRAFFIC_TOKEN));
            return match port {
                ENVD_PORT if has_token => while_it_lives(&served, to_envd(&served, request)).await,
                INTERPRETER_PORT if has_token || has_traffic_token => {
                    while_it_lives(&served, served.contexts.route(request)).await
                }
                ENVD_PORT | INTERPRETER_PORT => bail!(unauthorized("that is not the sandbox's access token")),
                _ => to_port(&served, port, request, ends).await,
            };
        }
        if request.uri().path() == "/files" {
            let served = self.signer_of(&request)?;
            return while_it_lives(&served, to_envd(&served, request)).await;
        }
        let advice = "use the E2B_API_KEY that `k3d-gpu e2b` sets, and none in the program";
        ensure!(self.key.is(header(&request, "x-api-key")), unauthorized(advice));
        self.to_api(request).await
    }

    /// A URL from `download_url` or `upload_url` names no sandbox.
    fn signer_of(&self, request: &Request) -> Result<Rc<Served>> {
        let [path, user] = ["path", "username"].map(|name| parameter(request, name).unwrap_or_default());
        let operation = if request.method() == "POST" { "write" } else { "read" };
        let expiry = parameter(request, "signature_expiration");
        let after = expiry.as_ref().map(|seconds| format!(":{seconds}")).unwrap_or_default();
        let signature = parameter(request, "signature");
        let has_signed = |it: &Rc<Served>| {
            it.sandbox.token.sign(&format!("{path}:{operation}:{user}:"), &after).is(signature.as_deref())
        };
        let served =
            self.sandboxes.all().into_iter().find(has_signed).ok_or_else(|| unauthorized("invalid signature"))?;
        let holds = expiry
            .is_none_or(|seconds| seconds.parse().is_ok_and(|seconds: i64| seconds >= Timestamp::now().as_second()));
        ensure!(holds, unauthorized("signature is already expired"));
        Ok(served)
    }

    async fn to_api(&self, request: Request) -> Result<Response> {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let mut segments = Vec::from_iter(path.split('/').skip(1));
        if segments.first().is_some_and(|first| ["v2", "v3"].contains(first)) {
            segments.remove(0);
        }
        let sandboxes = &self.sandboxes;
        match (method.as_str(), &segments[..]) {
            ("POST", ["sandboxes"]) => {
                let served = sandboxes.create(call::json(request).await?).await?;
                Ok((StatusCode::CREATED, answer(served.describe())).into_response())
            }
            ("GET", ["sandboxes"]) => sandboxes.list(&request),
            ("GET", ["sandboxes", id]) if *id != "metrics" => Ok(answer(sandboxes.require(id).await?.describe())),
            ("DELETE", ["sandboxes", id]) => {
                sandboxes.require(id).await?.kill().await;
                Ok(StatusCode::NO_CONTENT.into_response())
            }
            ("POST", ["sandboxes", id, "connect"]) => {
                let served = sandboxes.require(id).await?;
                served.extend_timeout(call::json::<Timeout>(request).await?.timeout.unwrap_or(DEFAULT_TIMEOUT));
                Ok(answer(served.describe()))
            }
            ("POST", ["sandboxes", id, "timeout"]) => {
                let seconds = call::json::<Timeout>(request).await?.timeout.ok_or_else(|| invalid("give a timeout"))?;
                sandboxes.require(id).await?.set_timeout(seconds);
                Ok(StatusCode::NO_CONTENT.into_response())
            }
            _ => bail!(refusal_of(&method, &segments)),
        }
    }
}

fn refusal_of(method: &Method, segments: &[&str]) -> Refusal {
    match segments {
        ["templates", ..] => unsupported("build or manage templates", TEMPLATES_WAY),
        ["volumes" | "volumecontent", ..] => unsupported("keep E2B's volumes", VOLUMES_WAY),
        [.., "pause" | "resume"] => unsupported(
            "pause a sandbox with its memory",
            "leave it running with a longer timeout, and connect to it again",
        ),
        [.., "snapshots" | "fork"] | ["snapshots", ..] => unsupported(
            "snapshot or fork a sandbox's memory",
            "prepare the files in a pool's `setup`, or copy them with `k3d-gpu sandbox run --from ID`",
        ),
        [.., "network"] => unsupported("change a sandbox's network", NETWORK_WAY),
        [.., "metrics" | "logs"] => unsupported("report metrics or logs", "run a command that reads /sys/fs/cgroup"),
        _ => unknown_call(&format!("{method} /{}", segments.join("/"))),
    }
}

/// An address from `get_host` is `PORT-ID.localhost:N`.
fn named_by_host(request: &Request) -> Option<(String, u16)> {
    let (port, id) = header(request, "host")?.split(':').next()?.strip_suffix(".localhost")?.split_once('-')?;
    Some((id.into(), port.parse().ok()?))
}

fn named_by_headers(request: &Request) -> Option<(String, u16)> {
    let port = header(request, "e2b-sandbox-port").map_or(Some(ENVD_PORT), |port| port.parse().ok())?;
    Some((header(request, "e2b-sandbox-id")?.into(), port))
}

/// A failure that is neither the program's nor a script's may mean that the sandbox is gone, and then says that.
async fn while_it_lives(served: &Served, work: impl Future<Output = Result<Response>>) -> Result<Response> {
    let sandbox = &served.sandbox;
    let outcome = sandbox.ended.run_until_cancelled(work).await;
    if matches!(&outcome, Some(Err(error)) if Refusal::of(error).0 == StatusCode::INTERNAL_SERVER_ERROR) {
        let _ = sandbox.find().await;
    }
    outcome.filter(|_| !sandbox.ended.is_cancelled()).ok_or_else(|| gone(&sandbox.claimed.name))?
}

async fn to_envd(served: &Served, request: Request) -> Result<Response> {
    let sandbox = &served.sandbox;
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    match (method.as_str(), &Vec::from_iter(path.split('/').skip(1))[..]) {
        ("GET", ["health"]) => sandbox.find().await.map(|_| StatusCode::NO_CONTENT.into_response()),
        ("GET", ["files"]) => files::download(sandbox, &request).await,
        ("POST", ["files"]) => files::upload(sandbox, request).await,
        ("POST", ["process.Process", name]) => served.processes.route(name, request).await,
        ("POST", ["filesystem.Filesystem", name]) if name.contains("Watch") => {
            served.watchers.route(name, request).await
        }
        ("POST", ["filesystem.Filesystem", name]) => entries::route(sandbox, name, request).await.map(answer),
        (_, segments) => bail!(refusal_of(&method, segments)),
    }
}

/// A browser sends no token, so without one the caller must be this user. The runtime's port runs commands for anyone.
async fn to_port(served: &Served, port: u16, mut request: Request, ends: Ends) -> Result<Response> {
    let forbidden = |why: String| Refusal(StatusCode::FORBIDDEN, why);
    if !served.traffic_token().is(header(&request, TRAFFIC_TOKEN)) {
        let is_public = !served.options.has_private_ports() && port != api::RUNTIME_PORT;
        ensure!(is_public, forbidden(format!("port {port} needs the sandbox's token in the header {TRAFFIC_TOKEN}")));
        ends.require_own_user().await.map_err(|error| forbidden(format!("{error:#}")))?;
    }
    request.headers_mut().remove(TRAFFIC_TOKEN);
    let relayed = async { relay(&served.sandbox.find().await?, port, request).await }.await;
    Ok(relayed.map_err(|error| Refusal(StatusCode::BAD_GATEWAY, format!("{error:#}")))?)
}
