//! What a pool may reach. Pure.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{
    addresses::{Reach, reach_of},
    destination::{Destination, Host, MACHINE},
    entry::Entry,
};
use crate::{api::keys, k8s::Meta};

/// As JSON, this is the annotation `keys::NETWORK`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rules {
    pub(crate) allow: Vec<Entry>,
    pub(crate) host_ports: Vec<u16>,
    /// The endpoint's host and port, for people. The gateway reads the URL beside the key, so that the two change at once.
    pub(crate) model: Option<String>,
    /// What gets the key beside inference.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) model_paths: Vec<String>,
    /// `ModelEndpoint::id`, in a pod's own copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) model_id: Option<String>,
}

/// What one sandbox may reach: only what its pool allows now and allowed when the sandbox was made. Its user chose to
/// give it data or code under the rules of that time.
#[derive(Clone, Default)]
pub(crate) struct SandboxRules {
    pub(crate) now: Arc<Rules>,
    pub(crate) at_start: Arc<Rules>,
}

impl SandboxRules {
    pub(crate) fn check_name(&self, destination: &Destination) -> Result<(), Denial> {
        self.now.check_name(destination)?;
        self.at_start.check_name(destination).or(Err(Denial::AllowedLater))
    }

    /// Those of a name's addresses that may be tried.
    pub(crate) fn sift(&self, found: &[SocketAddr], cluster: &[IpNet]) -> Result<Vec<SocketAddr>, Denial> {
        self.at_start.sift(&self.now.sift(found, cluster)?, cluster).or(Err(Denial::AllowedLater))
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Denial {
    NotListed,
    /// The name is allowed, and leads there.
    Private(IpAddr),
    Loopback,
    /// The pool allows it, and did not when the sandbox was made.
    AllowedLater,
}

impl Rules {
    /// What cannot be read allows nothing.
    pub(crate) fn of(meta: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(meta.annotation(keys::NETWORK)?).ok()
    }

    /// What a pool allowed when version 0.2 last applied it, if it ever did.
    pub(crate) fn first_of(meta: &ObjectMeta) -> Self {
        let key = if meta.annotation(keys::APPLIED_BY).is_some() { keys::FIRST_NETWORK } else { keys::NETWORK };
        meta.annotation(key).and_then(|rules| serde_json::from_str(rules).ok()).unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn lists(&self, destination: &Destination) -> bool {
        self.allow.iter().any(|entry| entry.covers(destination))
    }

    /// Comes before any look-up, which could itself carry data out.
    pub(crate) fn check_name(&self, destination: &Destination) -> Result<(), Denial> {
        if destination.host.is(MACHINE) && self.host_ports.contains(&destination.port) {
            Ok(())
        } else if destination.host.is_this_machine() {
            Err(Denial::Loopback)
        } else if self.lists(destination) && !destination.host.is_reserved() {
            Ok(())
        } else {
            Err(Denial::NotListed)
        }
    }

    /// For an address of an allowed name. `cluster` has the cluster's own ranges, where those look public.
    pub(crate) fn check_address(&self, socket: SocketAddr, cluster: &[IpNet]) -> Result<(), Denial> {
        let address = socket.ip().to_canonical();
        match reach_of(address) {
            Reach::Loopback => Err(Denial::Loopback),
            Reach::Public if !cluster.iter().any(|range| range.contains(&address)) => Ok(()),
            _ if self.lists(&socket.into()) => Ok(()),
            _ => Err(Denial::Private(address)),
        }
    }

    /// Those of a name's addresses that may be tried. With none, why the first may not.
    pub(crate) fn sift(&self, found: &[SocketAddr], cluster: &[IpNet]) -> Result<Vec<SocketAddr>, Denial> {
        let usable = Vec::from_iter(found.iter().copied().filter(|it| self.check_address(*it, cluster).is_ok()));
        match found.first() {
            Some(first) if usable.is_empty() => self.check_address(*first, cluster).map(|()| usable),
            _ => Ok(usable),
        }
    }
}

impl Denial {
    /// Names the host, and the line that would let it through. `pool` is `None` for one that is not from a file.
    pub(crate) fn explain(&self, destination: &Destination, pool: Option<&str>) -> String {
        let port = destination.port;
        let allowing = |host: Host| format!("allow: [\"{}\"]", Entry::covering(&Destination { host, port }));
        let (why, line) = match self {
            Self::AllowedLater => {
                return format!("{destination} was allowed after this sandbox was made; claim a new one");
            }
            Self::NotListed => ("is not allowed".into(), allowing(destination.host.clone())),
            Self::Private(address) => {
                (format!("is at {address}, which is not a public address"), allowing(Host::Address(*address)))
            }
            Self::Loopback if destination.host.is(MACHINE) => ("is not allowed".into(), format!("hostPorts: [{port}]")),
            Self::Loopback => {
                (format!("is a loopback address; the machine's is {MACHINE}:{port}"), format!("hostPorts: [{port}]"))
            }
        };
        let place = pool.map_or("a pool in a pool file".into(), |name| format!("pool {name}"));
        format!("{destination} {why}; to reach it, add `{line}` to {place}")
    }
}
