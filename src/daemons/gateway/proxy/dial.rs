//! Opens connections, by themselves or through the user's own proxy.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Uri};
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use tokio::{
    net::TcpStream,
    sync::OwnedSemaphorePermit,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tower::ServiceExt;

use super::failure::Failure;
use crate::{
    daemons::gateway::destination::{Destination, Host},
    sys::proxy,
};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const MOST_ADDRESSES_TRIED: usize = 8;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(250);

/// Where the gateway finds the loopback of the machine that runs the cluster.
#[derive(Clone)]
pub(crate) enum Machine {
    Here,
    Named(String),
    OutOfReach,
}

/// The user's.
pub(super) struct Proxy(Intercept);

impl Proxy {
    /// `scheme` chooses between `HTTP_PROXY` and `HTTPS_PROXY`.
    pub(super) fn towards(destination: &Destination, scheme: &str) -> Result<Option<Self>, Failure> {
        let Ok(server) = format!("{scheme}://{destination}").parse::<Uri>() else { return Ok(None) };
        let Some(url) = proxy::from_environment(&server).filter(|_| !destination.host.is_this_machine()) else {
            return Ok(None);
        };
        match Matcher::builder().all(url).build().intercept(&server) {
            Some(proxy) if proxy.uri().scheme_str() == Some("http") => Ok(Some(Self(proxy))),
            _ => Err(Failure::bad_gateway("the proxy that `k3d-gpu up` was given is no http:// URL; run it with one")),
        }
    }

    pub(super) fn login(&self) -> Option<HeaderValue> {
        self.0.basic_auth().cloned()
    }

    /// For requests that it is to pass on itself.
    pub(super) async fn connect(&self) -> Result<TcpStream, Failure> {
        let host = self.0.uri().host().and_then(Host::parse).ok_or_else(|| Self::failed("it has no host"))?;
        direct(&Destination { host, port: self.0.uri().port_u16().unwrap_or(80) }).await
    }

    pub(super) async fn tunnel(&self, to: &Destination) -> Result<TcpStream, Failure> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut tunnel = Tunnel::new(self.0.uri().clone(), connector);
        if let Some(login) = self.login() {
            tunnel = tunnel.with_auth(login);
        }
        let target = format!("https://{to}").parse().map_err(Self::failed)?;
        let stream = timeout(CONNECT_WITHIN * 3, tunnel.oneshot(target)).await.map_err(Self::failed)?;
        Ok(stream.map_err(|error| Self::failed(format!("{to}: {error}")))?.into_inner())
    }

    fn failed(cause: impl std::fmt::Display) -> Failure {
        Failure::bad_gateway(format!("the proxy that `k3d-gpu up` was given does not connect: {cause}"))
    }
}

/// `permit` is held until the resolver has answered.
pub(super) async fn resolve(
    to: &Destination,
    permit: Option<OwnedSemaphorePermit>,
) -> Result<Vec<SocketAddr>, Failure> {
    let asked = (to.host.bare(), to.port);
    let found = spawn_blocking(move || {
        let _permit = permit;
        asked.to_socket_addrs()
    });
    let found = found.await.unwrap_or_else(|error| Err(error.into()));
    Ok(found.map_err(|error| Failure::bad_gateway(format!("cannot look up {}: {error}", to.host)))?.collect())
}

/// To the first of `sockets` that answers. As RFC 8305 has it, the families take turns, and an attempt that gets no answer
/// holds up the next one only briefly.
pub(super) async fn connect(sockets: &[SocketAddr], shown: &Destination) -> Result<TcpStream, Failure> {
    let mut waiting = by_turns(sockets).take(MOST_ADDRESSES_TRIED).peekable();
    let mut attempts = FuturesUnordered::new();
    let mut cause = io::Error::from(io::ErrorKind::AddrNotAvailable);
    while waiting.peek().is_some() || !attempts.is_empty() {
        attempts.extend(waiting.next().map(attempt));
        tokio::select! {
            Some(outcome) = attempts.next() => match outcome {
                Ok(stream) => return Ok(stream),
                Err(error) => cause = error,
            },
            () = sleep(BETWEEN_ATTEMPTS), if waiting.peek().is_some() => {}
        }
    }
    Err(Failure::bad_gateway(format!("cannot connect to {shown}: {cause}")))
}

/// The resolver's first choice stays first.
fn by_turns(sockets: &[SocketAddr]) -> impl Iterator<Item = SocketAddr> {
    let place = |index: usize| sockets[..index].iter().filter(|it| it.is_ipv6() == sockets[index].is_ipv6()).count();
    let mut order = Vec::from_iter(0..sockets.len());
    order.sort_by_cached_key(|index| place(*index));
    order.into_iter().map(|index| sockets[index])
}

async fn attempt(socket: SocketAddr) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_WITHIN, TcpStream::connect(socket)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// With no check of its addresses.
pub(super) async fn direct(destination: &Destination) -> Result<TcpStream, Failure> {
    connect(&resolve(destination, None).await?, destination).await
}

impl Machine {
    pub(super) async fn connect(&self, destination: &Destination) -> Result<TcpStream, Failure> {
        let port = destination.port;
        let sockets = match (self, &destination.host) {
            (Self::Here, Host::Address(address)) => vec![(*address, port).into()],
            (Self::Here, Host::Name(_)) => {
                vec![(std::net::Ipv4Addr::LOCALHOST, port).into(), (std::net::Ipv6Addr::LOCALHOST, port).into()]
            }
            (Self::Named(name), _) => resolve(&Destination { host: Host::Name(name.clone()), port }, None).await?,
            (Self::OutOfReach, _) => return Err(Failure::bad_gateway("this cluster has no way to your machine")),
        };
        connect(&sockets, destination).await
    }
}

#[tokio::test]
async fn addresses_that_never_answer_do_not_keep_a_later_one_from_being_tried() {
    let [six, four]: [SocketAddr; 2] = ["[::1]:1", "127.0.0.1:1"].map(|it| it.parse().unwrap());
    assert_eq!(Vec::from_iter(by_turns(&[six, six, six, four, four])), [six, four, six, four, six]);

    // With its queue full, a listener drops what comes.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let silent = socket.listen(0).unwrap();
    let nowhere = silent.local_addr().unwrap();
    let _queued = TcpStream::connect(nowhere).await.unwrap();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sockets = [nowhere, nowhere, four, server.local_addr().unwrap()];
    let connected = timeout(CONNECT_WITHIN, connect(&sockets, &nowhere.into())).await.unwrap();
    assert_eq!(connected.ok().unwrap().peer_addr().unwrap(), server.local_addr().unwrap());
}
