//! Authorizes what one connection asks for, connects there, and remembers on what grounds.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use http::{Method, Uri};
use ipnet::IpNet;
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::TlsConnector;

use super::{
    dial,
    dial::{Machine, Proxy},
    directory::{Directory, SandboxPod},
    failure::Failure,
    limits::{Limits, Quota, locked},
    resolver::Names,
    traffic_log::TrafficLog,
    upstream::Upstream,
};
use crate::daemons::gateway::{
    destination::{Destination, MACHINE},
    endpoint::{BASE_PATH, ModelEndpoint, gets_key},
    rules::Denial,
};

pub(crate) struct Settings {
    /// The gateway's, as sandboxes have it.
    pub(crate) address: SocketAddr,
    pub(crate) machine: Machine,
    /// The cluster's own addresses, where they look public.
    pub(crate) cluster_ranges: Vec<IpNet>,
    pub(crate) limits: Limits,
    pub(crate) tls: TlsConnector,
}

/// What all connections have in common.
pub(super) struct Gateway {
    pub(super) settings: Settings,
    pub(super) directory: watch::Receiver<Directory>,
    pub(super) traffic_log: TrafficLog,
    pub(super) names: Names,
}

pub(super) enum Caller {
    /// It pulls images, from anywhere.
    Node,
    Sandbox(SandboxPod, Quota),
}

/// What a sandbox's connection is in use for.
enum Grant {
    /// With the addresses that were authorized, unless it is the machine.
    Host(Destination, Vec<SocketAddr>),
    Model,
}

pub(super) struct Access {
    gateway: Arc<Gateway>,
    caller: Caller,
    grant: Mutex<Option<Grant>>,
}

impl Access {
    pub(super) fn new(gateway: Arc<Gateway>, caller: Caller) -> Self {
        Self { gateway, caller, grant: Mutex::default() }
    }

    /// Ends when the rules no longer allow what the connection is in use for.
    pub(super) async fn revoked(&self) {
        let mut directory = self.gateway.directory.clone();
        // With no directory left, nothing is allowed.
        let _ = directory.wait_for(|directory| !self.is_allowed_by(directory)).await;
    }

    fn is_allowed_by(&self, directory: &Directory) -> bool {
        let Caller::Sandbox(pod, _) = &self.caller else { return true };
        let rules = directory.rules_of(pod);
        match &*locked(&self.grant) {
            None => true,
            Some(Grant::Model) => directory.endpoint_of(pod).is_ok(),
            Some(Grant::Host(destination, sockets)) => {
                let ranges = &self.gateway.settings.cluster_ranges;
                rules.check_name(destination).is_ok() && rules.filter_addresses(sockets, ranges).as_ref() == Ok(sockets)
            }
        }
    }

    /// Whether a connection that is open may carry another request.
    pub(super) fn is_still_allowed(&self) -> bool {
        self.is_allowed_by(&self.gateway.directory.borrow())
    }

    /// `scheme` is what the bytes are taken to be, which chooses among the user's proxies.
    pub(super) async fn open(&self, to: &Destination, scheme: &str) -> Result<TcpStream, Failure> {
        let Caller::Sandbox(pod, quota) = &self.caller else { return self.open_unchecked(to, scheme).await };
        let sockets = self.authorize(pod, quota, to).await?;
        if to.host.is(MACHINE) {
            return self.gateway.settings.machine.connect(to).await;
        }
        match (Proxy::towards(to, scheme)?, sockets.iter().min_by_key(|socket| socket.is_ipv6())) {
            // Given the name, the proxy would look it up again, and might get another answer.
            (Some(proxy), Some(socket)) => proxy.tunnel(&(*socket).into()).await,
            _ => dial::connect(&sockets, to).await,
        }
    }

    /// Looks the name up once. The connection goes to the addresses that this returns.
    async fn authorize(&self, pod: &SandboxPod, quota: &Quota, to: &Destination) -> Result<Vec<SocketAddr>, Failure> {
        let Gateway { settings, directory, traffic_log, .. } = &*self.gateway;
        let rules = || directory.borrow().rules_of(pod);
        let mut verdict: Result<Vec<SocketAddr>, Denial> = rules().check_name(to).map(|()| Vec::new());
        if verdict.is_ok() && !to.host.is(MACHINE) {
            let found = dial::resolve(to, quota.lookup_permit().await).await;
            if found.is_err() {
                traffic_log.write(pod, to, true).await;
            }
            let found = found?;
            // They may have changed meanwhile.
            let rules = rules();
            verdict = rules.check_name(to).and_then(|()| rules.filter_addresses(&found, &settings.cluster_ranges));
        }
        *locked(&self.grant) = verdict.as_ref().ok().map(|sockets| Grant::Host(to.clone(), sockets.clone()));
        traffic_log.write(pod, to, verdict.is_ok()).await;
        let pool = Some(pod.pool.as_str()).filter(|_| pod.is_from_file);
        verdict.map_err(|denial| Failure::forbidden(denial.explain(to, pool)))
    }

    /// For a place that the user chose, and not a sandbox.
    async fn open_unchecked(&self, to: &Destination, scheme: &str) -> Result<TcpStream, Failure> {
        match Proxy::towards(to, scheme)? {
            Some(proxy) => proxy.tunnel(to).await,
            None if to.host.is_this_machine() => self.gateway.settings.machine.connect(to).await,
            None => dial::direct(to).await,
        }
    }

    /// Many proxies tunnel only to port 443, so plain HTTP is handed to them as it is.
    async fn plain_unchecked(&self, to: &Destination) -> Result<Upstream, Failure> {
        match Proxy::towards(to, "http")? {
            Some(proxy) => Upstream::behind(proxy, to).await,
            None => Upstream::over(self.open_unchecked(to, "http").await?, to).await,
        }
    }

    pub(super) async fn open_plain(&self, to: &Destination) -> Result<Upstream, Failure> {
        match self.caller {
            Caller::Node => self.plain_unchecked(to).await,
            Caller::Sandbox(..) => Upstream::over(self.open(to, "http").await?, to).await,
        }
    }

    pub(super) async fn open_tls(&self, to: &Destination) -> Result<Upstream, Failure> {
        Upstream::secure(self.open(to, "https").await?, to, &self.gateway.settings.tls).await
    }

    /// The model, and its URL for a request that may have its key.
    pub(super) async fn endpoint(&self, method: &Method, asked: &Uri) -> Result<(Arc<ModelEndpoint>, Uri), Failure> {
        let Caller::Sandbox(pod, _) = &self.caller else { return Err(Failure::bad_request("this is a proxy")) };
        let verdict = authorize_model_request(&self.gateway.directory.borrow(), pod, method, asked);
        if verdict.is_err() {
            self.gateway.traffic_log.write(pod, &self.gateway.settings.address.into(), false).await;
        }
        verdict.map_err(Failure::forbidden)
    }

    pub(super) async fn open_model(&self, endpoint: &ModelEndpoint) -> Result<Upstream, Failure> {
        let to = &endpoint.destination;
        *locked(&self.grant) = Some(Grant::Model);
        if let Caller::Sandbox(pod, _) = &self.caller {
            self.gateway.traffic_log.write(pod, to, true).await;
        }
        if !endpoint.is_secure() {
            return self.plain_unchecked(to).await;
        }
        Upstream::secure(self.open_unchecked(to, "https").await?, to, &self.gateway.settings.tls).await
    }
}

fn authorize_model_request(
    directory: &Directory,
    pod: &SandboxPod,
    method: &Method,
    asked: &Uri,
) -> Result<(Arc<ModelEndpoint>, Uri), String> {
    let endpoint = directory.endpoint_of(pod)?;
    let url = endpoint.url_for(asked).ok_or_else(|| format!("the model takes requests below {BASE_PATH}/ alone"))?;
    let path = endpoint.path_for(asked).unwrap_or_default();
    let rules = directory.rules_of(pod);
    if !gets_key(method, path, &rules.now.model_paths) {
        return Err(format!(
            "{method} {path:.200} is not inference; to allow it, add it to `model.paths` in a pool file"
        ));
    }
    if !gets_key(method, path, &rules.at_start.model_paths) {
        return Err(format!("{path:.200} was allowed after this sandbox was made; claim a new one"));
    }
    Ok((endpoint, url))
}
