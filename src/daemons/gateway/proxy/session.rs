//! One connection to the gateway: plain requests, requests to the model, or a tunnel.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Uri, header};
use hyper::{
    body::{Body as _, Incoming},
    server::conn::http1,
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::mpsc, time::timeout};

use super::{
    access::{Access, Caller, Gateway},
    failure::{Body, Failure, full_body},
    limits::{Activity, Limits, locked},
    redaction::{ask_for_plain_response, without_secrets},
    splice,
    splice::LargeResponse,
    targets::{Escaping, escaping, into_socket},
    upstream::{BUFFER, MOST_HEADERS, Protocols, Upstream, rewrite_request},
};
use crate::daemons::gateway::{
    destination::{Destination, Host},
    endpoint::{Api, METHOD_OVERRIDES, ModelEndpoint},
};

/// What a kept connection was opened for. It serves nothing else.
#[derive(PartialEq)]
enum Target {
    Host(Destination),
    /// The gateway opens TLS to it.
    TlsHost(Destination),
    Model(Arc<ModelEndpoint>),
}

struct Session {
    gateway: Arc<Gateway>,
    access: Access,
    activity: Activity,
    kept: Mutex<Option<(Target, Upstream)>>,
    /// It starts once hyper has sent the answer and given up the caller's socket.
    tunnel: Mutex<Option<Tunnel>>,
    /// The caller's socket is taken from hyper for an answer that is sent here.
    large_response: mpsc::Sender<LargeResponse>,
    /// Until then, hyper has sent each answer whole before it reads the next request, and so can give up the socket.
    has_uploaded: AtomicBool,
}

struct Tunnel {
    client: OnUpgrade,
    remote: TcpStream,
    /// What the server has sent right after its answer.
    from_remote: Bytes,
}

fn server(limits: &Limits) -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(limits.header_time)
        .max_header_size(limits.header_bytes)
        .max_headers(MOST_HEADERS)
        .max_buf_size(BUFFER);
    builder
}

/// A caller that goes away is no fault of the gateway's, so nothing is reported.
pub(super) async fn serve_connection(gateway: Arc<Gateway>, caller: Caller, stream: TcpStream) {
    let (large_response, large_responses) = mpsc::channel(1);
    let session = Session {
        access: Access::new(gateway.clone(), caller),
        gateway,
        activity: Activity::new(),
        kept: Mutex::default(),
        tunnel: Mutex::default(),
        large_response,
        has_uploaded: AtomicBool::new(false),
    };
    tokio::select! {
        biased;
        () = session.access.revoked() => {}
        () = session.activity.idle_for(session.gateway.settings.limits.idle_time) => {}
        _ = session.run(stream, large_responses) => {}
    }
}

/// For a connection that the node's firewall has turned to the gateway. It is in no protocol that the gateway knows, so a
/// refusal can only be a reset.
pub(super) async fn serve_tcp(gateway: Arc<Gateway>, caller: Caller, client: TcpStream, to: Destination) {
    let access = Access::new(gateway.clone(), caller);
    let activity = Activity::new();
    let carrying = async {
        match access.open(&to, "https").await {
            Ok(remote) => splice::join(client, remote, &activity).await,
            Err(_) => client.set_zero_linger(),
        }
    };
    tokio::select! {
        biased;
        () = access.revoked() => {}
        () = activity.idle_for(gateway.settings.limits.idle_time) => {}
        _ = carrying => {}
    }
}

/// Answers one request with a failure.
pub(super) async fn reject(stream: TcpStream, limits: &Limits, status: http::StatusCode, why: &str) {
    let service = service_fn(|_| async { Failure::Response(status, why.into()).into_response() });
    let _ = server(limits).serve_connection(TokioIo::new(stream), service).await;
}

fn destination_of(url: &Uri, usual_port: Option<u16>) -> Result<Destination, Failure> {
    let host = url.host().and_then(Host::parse);
    // `Uri` has no port where the text has one that is no port.
    let names_a_port = url.authority().zip(url.host()).is_some_and(|(whole, host)| !whole.as_str().ends_with(host));
    let port = if names_a_port { url.port_u16() } else { usual_port };
    let destination = host.zip(port).map(|(host, port)| Destination { host, port });
    destination.ok_or_else(|| Failure::bad_request("the request names no valid host and port"))
}

/// busybox's wget then closes its half of the connection. Any other caller that does so has gone, and its request is dropped.
async fn asks_for_https_url(stream: &TcpStream) -> std::io::Result<bool> {
    let mut start = [0; 16];
    let length = stream.peek(&mut start).await?;
    Ok(memchr::memmem::find(&start[..length], b" https://").is_some())
}

impl Session {
    async fn run(&self, stream: TcpStream, mut large_responses: mpsc::Receiver<LargeResponse>) -> anyhow::Result<()> {
        let service = service_fn(|request| async { self.respond(request).await.or_else(Failure::into_response) });
        let limits = &self.gateway.settings.limits;
        let mut server = server(limits);
        server.half_close(timeout(limits.header_time, asks_for_https_url(&stream)).await??);
        let mut connection = server.serve_connection(TokioIo::new(escaping(stream)), service).with_upgrades();
        tokio::select! {
            served = &mut connection => served?,
            Some(large_response) = large_responses.recv() => {
                let Some(parts) = connection.into_parts() else { return Ok(()) };
                let (client, _next_request) = into_socket(parts.io.into_inner())?;
                return Ok(large_response.carry(client, &self.activity, limits.header_time).await?);
            }
        }
        let Some(Tunnel { client, mut remote, from_remote }) = locked(&self.tunnel).take() else { return Ok(()) };
        let Ok(parts) = client.await?.downcast::<TokioIo<Escaping>>() else { return Ok(()) };
        let (mut client, unread) = into_socket(parts.io.into_inner())?;
        remote.write_all(&[parts.read_buf, unread.into()].concat()).await?;
        client.write_all(&{ from_remote }).await?;
        Ok(splice::join(client, remote, &self.activity).await?)
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        self.activity.touch();
        if !request.body().is_end_stream() {
            self.has_uploaded.store(true, Ordering::Relaxed);
        }
        if request.method() == Method::CONNECT {
            return self.connect(request).await;
        }
        match request.uri().scheme_str() {
            None => self.ask_model(request).await,
            Some("http") => match destination_of(request.uri(), Some(80))? {
                // From a program that ignores NO_PROXY.
                own if own == self.gateway.settings.address.into() => self.ask_model(request).await,
                destination if request.headers().contains_key(header::UPGRADE) => {
                    self.upgrade(destination, request).await
                }
                destination => self.pass_on(Target::Host(destination), request).await,
            },
            // busybox's wget and axios send no CONNECT.
            Some("https") => self.pass_on(Target::TlsHost(destination_of(request.uri(), Some(443))?), request).await,
            Some(_) => Err(Failure::bad_request("the gateway takes http and https URLs, and CONNECT")),
        }
    }

    async fn pass_on(&self, target: Target, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let url = request.uri().clone();
        self.exchange(target, rewrite_request(request, url, &self.activity)).await
    }

    async fn connect(&self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        locked(&self.kept).take();
        let remote = self.access.open(&destination_of(request.uri(), None)?, "https").await?;
        *locked(&self.tunnel) = Some(Tunnel { client: hyper::upgrade::on(request), remote, from_remote: Bytes::new() });
        Ok(Response::new(full_body("")))
    }

    /// A request for another protocol, such as a WebSocket. If the server agrees, the connection becomes a tunnel.
    async fn upgrade(&self, to: Destination, mut request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        locked(&self.kept).take();
        let client = hyper::upgrade::on(&mut request);
        let protocols = Protocols::of(request.headers());
        let url = request.uri().clone();
        let mut request = rewrite_request(request, url, &self.activity);
        protocols.add_to(request.headers_mut());
        let mut upstream = self.access.open_plain(&to).await?;
        let response = upstream.send(request, &self.activity).await?;
        if response.status() == http::StatusCode::SWITCHING_PROTOCOLS {
            let socket = upstream.into_socket().await?;
            *locked(&self.tunnel) =
                Some(Tunnel { client, remote: socket.io.into_inner(), from_remote: socket.read_buf });
        } else {
            *locked(&self.kept) = Some((Target::Host(to), upstream));
        }
        Ok(response)
    }

    /// A redirect goes back to the sandbox, which has no key to follow it with.
    async fn ask_model(&self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let (endpoint, url) = self.access.endpoint(request.method(), request.uri()).await?;
        let mut request = rewrite_request(request, url, &self.activity);
        let headers = request.headers_mut();
        for name in METHOD_OVERRIDES.into_iter().chain(Api::ALL.map(Api::key_header)) {
            headers.remove(name);
        }
        if let Some(login) = endpoint.login().and_then(|login| HeaderValue::try_from(login).ok()) {
            headers.insert(endpoint.api.key_header(), login);
        }
        ask_for_plain_response(headers);
        let response = self.exchange(Target::Model(endpoint.clone()), request).await?;
        without_secrets(response, &endpoint)
    }

    async fn exchange(&self, target: Target, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let mut upstream = match (self.kept_for(&target).await, &target) {
            (Some(upstream), _) => upstream,
            (None, Target::Host(destination)) => self.access.open_plain(destination).await?,
            (None, Target::TlsHost(destination)) => self.access.open_tls(destination).await?,
            (None, Target::Model(endpoint)) => self.access.open_model(endpoint).await?,
        };
        let response = upstream.send(request, &self.activity).await?;
        // A model's answer is searched for its key.
        let is_opaque = matches!(target, Target::Host(_));
        if is_opaque && splice::is_large(&response) && !self.has_uploaded.load(Ordering::Relaxed) {
            // `run` listens for as long as this runs, and ends it.
            let _ = self.large_response.try_send(LargeResponse::take_over(response, upstream).await?);
            return std::future::pending().await;
        }
        *locked(&self.kept) = Some((target, upstream));
        Ok(response)
    }

    async fn kept_for(&self, target: &Target) -> Option<Upstream> {
        let (opened_for, mut upstream) = locked(&self.kept).take()?;
        (opened_for == *target && upstream.is_reusable().await && self.access.is_still_allowed()).then_some(upstream)
    }
}
