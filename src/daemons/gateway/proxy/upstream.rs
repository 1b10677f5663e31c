//! Passes HTTP requests on to one server.

use std::{any::Any, future::ready, io::ErrorKind, sync::Arc};

use futures::StreamExt;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri, Version, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::{
    io,
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::oneshot,
};
use tokio_rustls::TlsConnector;
use tokio_util::{
    io::{ReaderStream, StreamReader},
    task::AbortOnDropHandle,
};

use super::{
    dial::Proxy,
    failure::{Body, Failure},
    limits::Activity,
};
use crate::daemons::gateway::destination::Destination;

/// For each connection, so 200 downloads at once hold 200 of them.
pub(super) const BUFFER: usize = 64 << 10;
pub(super) const MOST_HEADERS: usize = 1000;
/// These are about one hop, and so are those that `Connection` names.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(super) struct Upstream {
    destination: Destination,
    sender: http1::SendRequest<Body>,
    /// The other end, where that is not the server itself.
    proxy: Option<Proxy>,
    was_used: bool,
    /// It ends with hyper's parts of the connection, once that has ended or it is told to `release`.
    driver: AbortOnDropHandle<Box<dyn Any + Send>>,
    release: oneshot::Sender<()>,
}

/// An extension of an answer whose body is compressed. The header that says so may be about one hop, and be removed.
#[derive(Clone)]
pub(super) struct Encoded;

/// It trusts this machine's authorities, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub(crate) fn system_tls() -> anyhow::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube's TLS is built on it already")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(Arc::new(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
        .into())
}

fn broken(destination: &Destination, cause: impl std::fmt::Display) -> Failure {
    Failure::bad_gateway(format!("no answer from {destination}: {cause}"))
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named = lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse::<HeaderName>().ok());
    for name in Vec::from_iter(named).into_iter().chain(HOP_BY_HOP.map(HeaderName::from_static)) {
        headers.remove(name);
    }
}

/// The values of `Upgrade`, which is about one hop unless the gateway is to carry that protocol.
pub(super) struct Protocols(Vec<HeaderValue>);

impl Protocols {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        Self(headers.get_all(header::UPGRADE).iter().cloned().collect())
    }

    pub(super) fn add_to(self, headers: &mut HeaderMap) {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.extend(self.0.into_iter().map(|protocol| (header::UPGRADE, protocol)));
    }
}

fn is_encoded(headers: &HeaderMap) -> bool {
    let has_other_than = |name, plain: &[u8]| {
        let codings = headers.get_all(name).iter().map(|list| list.as_bytes().trim_ascii());
        codings.filter(|it| !it.is_empty()).any(|it| !it.eq_ignore_ascii_case(plain))
    };
    has_other_than(header::CONTENT_ENCODING, b"identity") || has_other_than(header::TRANSFER_ENCODING, b"chunked")
}

fn tracking_activity(body: Incoming, activity: &Activity) -> Body {
    let activity = activity.clone();
    body.inspect_frame(move |_| activity.touch()).boxed_unsync()
}

/// Readies a caller's request for `url`. Its own `Host` could name another site on the same server.
pub(super) fn rewrite_request(request: Request<Incoming>, url: Uri, activity: &Activity) -> Request<Body> {
    let is_chunked = request.headers().contains_key(header::TRANSFER_ENCODING);
    let mut request = request.map(|body| tracking_activity(body, activity));
    remove_hop_headers(request.headers_mut());
    // Unless it is told, hyper takes a GET to have no body.
    if is_chunked {
        request.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let host_and_port = url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
    request.headers_mut().remove(header::HOST);
    request.headers_mut().extend(HeaderValue::from_str(host_and_port).ok().map(|host| (header::HOST, host)));
    *request.uri_mut() = url;
    *request.version_mut() = Version::HTTP_11;
    request
}

impl Upstream {
    pub(super) async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        destination: &Destination,
    ) -> Result<Self, Failure> {
        let handshake = http1::Builder::new()
            .max_buf_size(BUFFER)
            .max_headers(MOST_HEADERS)
            // As curl and browsers do.
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(stream))
            .await;
        let (sender, mut connection) = handshake.map_err(|error| broken(destination, error))?;
        let (release, is_told) = oneshot::channel();
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::select! {
                _ = &mut connection => {}
                _ = is_told => {}
            }
            Box::new(connection.into_parts()) as Box<dyn Any + Send>
        }));
        Ok(Self { destination: destination.clone(), sender, proxy: None, was_used: false, driver, release })
    }

    pub(super) async fn secure(stream: TcpStream, to: &Destination, tls: &TlsConnector) -> Result<Self, Failure> {
        let name = ServerName::try_from(to.host.bare()).map_err(|error| broken(to, error))?;
        let (from_server, to_server) = io::split(tls.connect(name, stream).await.map_err(|error| broken(to, error))?);
        // Many servers close with no TLS farewell. hyper still sees an answer that is cut short of its length.
        let pieces = ReaderStream::new(from_server)
            .take_while(|piece| ready(!piece.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof)));
        Self::over(io::join(StreamReader::new(pieces), to_server), to).await
    }

    pub(super) async fn behind(proxy: Proxy, destination: &Destination) -> Result<Self, Failure> {
        let upstream = Self::over(proxy.connect().await?, destination).await?;
        Ok(Self { proxy: Some(proxy), ..upstream })
    }

    /// The socket of a connection with no TLS, and what hyper has read from it and not passed on.
    pub(super) async fn into_socket(self) -> Result<http1::Parts<TokioIo<TcpStream>>, Failure> {
        // If nobody listens, hyper has let go of it already.
        let _ = self.release.send(());
        let socket = self.driver.await.ok().and_then(|parts| parts.downcast().ok());
        socket.map(|socket| *socket).ok_or_else(|| broken(&self.destination, "it closed the connection"))
    }

    pub(super) async fn is_reusable(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    /// `request` comes from `rewrite_request`.
    pub(super) async fn send(
        &mut self,
        mut request: Request<Body>,
        activity: &Activity,
    ) -> Result<Response<Body>, Failure> {
        match &self.proxy {
            Some(proxy) => request.headers_mut().extend(proxy.login().map(|it| (header::PROXY_AUTHORIZATION, it))),
            None => {
                let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
                *request.uri_mut() = format!("{}{query}", request.uri().path()).parse().unwrap_or_default();
            }
        }
        let was_used = std::mem::replace(&mut self.was_used, true);
        let mut response = match self.sender.send_request(request).await {
            Ok(response) => response.map(|body| tracking_activity(body, activity)),
            Err(_) if was_used => return Err(Failure::Stale),
            Err(error) => return Err(broken(&self.destination, error)),
        };
        if is_encoded(response.headers()) {
            response.extensions_mut().insert(Encoded);
        }
        let protocols = Protocols::of(response.headers());
        remove_hop_headers(response.headers_mut());
        if response.status() == http::StatusCode::SWITCHING_PROTOCOLS {
            protocols.add_to(response.headers_mut());
        }
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }
}
