//! Judges what one connection asks for, opens the way, and remembers on what grounds.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::net::TcpStream;

use super::{
    destination::{Destination, MACHINE},
    dial::{self, Proxy},
    directory::{Directory, Member},
    endpoint::ModelEndpoint,
    failure::Failure,
    limits::{Share, locked},
    rules::Denial,
    shared::Gateway,
    upstream::Upstream,
};

pub(super) enum Caller {
    /// It pulls images, from anywhere.
    Node,
    Sandbox(Member, Share),
}

/// What a sandbox's connection is in use for.
enum Grant {
    /// With the addresses that were judged, unless it is the machine.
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
        let _ = directory.wait_for(|directory| !self.holds_in(directory)).await;
    }

    fn holds_in(&self, directory: &Directory) -> bool {
        let Caller::Sandbox(member, _) = &self.caller else { return true };
        let rules = directory.rules_of(member);
        match &*locked(&self.grant) {
            None => true,
            Some(Grant::Model) => rules.model.is_some(),
            Some(Grant::Host(destination, sockets)) => {
                let ranges = &self.gateway.settings.cluster_ranges;
                rules.check_name(destination).is_ok()
                    && sockets.iter().all(|socket| rules.check_address(*socket, ranges).is_ok())
            }
        }
    }

    /// Whether a connection that is open may carry another request.
    pub(super) fn still_holds(&self) -> bool {
        self.holds_in(&self.gateway.directory.borrow())
    }

    /// `scheme` is what the bytes are taken to be, which chooses among the user's proxies.
    pub(super) async fn open(&self, to: &Destination, scheme: &str) -> Result<TcpStream, Failure> {
        let Caller::Sandbox(member, share) = &self.caller else { return self.open_unjudged(to, scheme).await };
        let sockets = self.judge(member, share, to).await?;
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
    async fn judge(&self, member: &Member, share: &Share, to: &Destination) -> Result<Vec<SocketAddr>, Failure> {
        let Gateway { settings, directory, journal } = &*self.gateway;
        let rules = || directory.borrow().rules_of(member);
        let mut verdict: Result<Vec<SocketAddr>, Denial> = rules().check_name(to).map(|()| Vec::new());
        if verdict.is_ok() && !to.host.is(MACHINE) {
            let found = dial::resolve(to, share.turn_to_look_up().await).await;
            if found.is_err() {
                journal.write(member, to, true).await;
            }
            let found = found?;
            // They may have changed meanwhile.
            let rules = rules();
            verdict = rules.check_name(to).and_then(|()| rules.sift(&found, &settings.cluster_ranges));
        }
        *locked(&self.grant) = verdict.as_ref().ok().map(|sockets| Grant::Host(to.clone(), sockets.clone()));
        journal.write(member, to, verdict.is_ok()).await;
        let pool = Some(member.pool.as_str()).filter(|_| member.is_from_file);
        verdict.map_err(|denial| Failure::forbidden(denial.explain(to, pool)))
    }

    /// For a place that the user chose, and not a sandbox.
    async fn open_unjudged(&self, to: &Destination, scheme: &str) -> Result<TcpStream, Failure> {
        match Proxy::towards(to, scheme)? {
            Some(proxy) => proxy.tunnel(to).await,
            None if to.host.is_this_machine() => self.gateway.settings.machine.connect(to).await,
            None => dial::direct(to).await,
        }
    }

    /// Many proxies tunnel only to port 443, so plain HTTP is handed to them as it is.
    async fn plain_unjudged(&self, to: &Destination) -> Result<Upstream, Failure> {
        match Proxy::towards(to, "http")? {
            Some(proxy) => Upstream::behind(proxy, to).await,
            None => Upstream::plain(self.open_unjudged(to, "http").await?, to).await,
        }
    }

    pub(super) async fn open_plain(&self, to: &Destination) -> Result<Upstream, Failure> {
        match self.caller {
            Caller::Node => self.plain_unjudged(to).await,
            Caller::Sandbox(..) => Upstream::plain(self.open(to, "http").await?, to).await,
        }
    }

    pub(super) async fn endpoint(&self) -> Result<Arc<ModelEndpoint>, Failure> {
        let Caller::Sandbox(member, _) = &self.caller else { return Err(Failure::malformed("this is a proxy")) };
        let endpoint = self.gateway.directory.borrow().endpoint_of(member);
        if endpoint.is_none() {
            self.gateway.journal.write(member, &self.gateway.settings.address.into(), false).await;
        }
        let way = if member.is_from_file { "add `model` to it" } else { "`k3d-gpu sandbox up --remote` gives it one" };
        endpoint.ok_or_else(|| Failure::forbidden(format!("pool {} has no model; {way}", member.pool)))
    }

    pub(super) async fn open_model(&self, endpoint: &ModelEndpoint) -> Result<Upstream, Failure> {
        let to = &endpoint.destination;
        *locked(&self.grant) = Some(Grant::Model);
        if let Caller::Sandbox(member, _) = &self.caller {
            self.gateway.journal.write(member, to, true).await;
        }
        if !endpoint.is_secure() {
            return self.plain_unjudged(to).await;
        }
        Upstream::secure(self.open_unjudged(to, "https").await?, to, &self.gateway.settings.tls).await
    }
}
