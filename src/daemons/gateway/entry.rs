//! One entry of a pool's `allow`.

use std::{
    fmt,
    net::{IpAddr, SocketAddrV4},
};

use serde::{Deserialize, Serialize};

use super::destination::{Destination, Host};

const USUAL_PORTS: [u16; 2] = [443, 80];
const SHAPE: &str = "write HOST, HOST:PORT or *.DOMAIN, such as example.com, with no scheme and no path";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Entry {
    host: Host,
    /// It stands for every name below `host`, and not for `host` itself.
    is_wildcard: bool,
    port: Option<u16>,
}

impl Entry {
    /// The narrowest that covers a destination.
    pub(super) fn covering(destination: &Destination) -> Self {
        let port = Some(destination.port).filter(|port| !USUAL_PORTS.contains(port));
        Self { host: destination.host.clone(), is_wildcard: false, port }
    }

    pub(super) fn covers(&self, destination: &Destination) -> bool {
        self.covers_host(&destination.host) && self.ports().contains(&destination.port)
    }

    pub(super) fn covers_host(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(domain), Host::Name(name)) if self.is_wildcard => {
                name.strip_suffix(domain).is_some_and(|start| start.ends_with('.'))
            }
            (own, other) => own == other,
        }
    }

    pub(super) fn ports(&self) -> &[u16] {
        self.port.as_ref().map_or(&USUAL_PORTS, std::slice::from_ref)
    }

    /// What it covers, if it is an IPv4 address.
    pub(crate) fn ipv4_sockets(&self) -> Vec<SocketAddrV4> {
        let Host::Address(IpAddr::V4(address)) = self.host else { return Vec::new() };
        self.ports().iter().map(|port| SocketAddrV4::new(address, *port)).collect()
    }

    /// Such an entry lets nothing through.
    pub(crate) fn is_this_machine(&self) -> bool {
        self.host.is_this_machine()
    }
}

impl TryFrom<String> for Entry {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self { host: Host::Address(address.to_canonical()), is_wildcard: false, port: None });
        }
        if text.contains(['/', '@', '%']) {
            return Err(SHAPE);
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => {
                let port = port.parse().ok().filter(|port| *port > 0);
                (host, Some(port.ok_or("write a port from 1 to 65535")?))
            }
            None => (text.as_str(), None),
        };
        let domain = host.strip_prefix("*.");
        let parsed = Host::parse(domain.unwrap_or(host)).ok_or(SHAPE)?;
        // `5432` would read as the address 0.0.21.56.
        if matches!(parsed, Host::Address(_)) && host.trim_matches(['[', ']']).parse::<IpAddr>().is_err() {
            return Err(SHAPE);
        }
        Ok(Self { host: parsed, is_wildcard: domain.is_some(), port })
    }
}

impl From<Entry> for String {
    fn from(entry: Entry) -> Self {
        entry.to_string()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let star = if self.is_wildcard { "*." } else { "" };
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        write!(formatter, "{star}{}{port}", self.host)
    }
}
