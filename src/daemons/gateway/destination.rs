//! A host and a port in the one spelling by which the rules compare them.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use url::Url;

/// The name under which a sandbox reaches the loopback of the machine that runs the cluster.
pub(crate) const MACHINE: &str = "host.k3d-gpu.internal";
const OWN_DOMAIN: &str = ".k3d-gpu.internal";
/// No rule can allow it. `status` asks for it, and the traffic log leaves it out.
pub(crate) const PROBE: &str = "probe.k3d-gpu.internal";
const LONGEST_NAME: usize = 253;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Host {
    /// In lower-case ASCII, with no dot at its end.
    Name(String),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Host {
    /// Reads it as a browser would, so `0x7f.1` is an address and never reaches a resolver as a name.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let name = match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => return Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => return Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => name,
        };
        let name = name.strip_suffix('.').unwrap_or(&name);
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        (name.len() <= LONGEST_NAME && name.split('.').all(is_label)).then(|| Self::Name(name.into()))
    }

    pub(super) fn is(&self, name: &str) -> bool {
        matches!(self, Self::Name(own) if own == name)
    }

    /// Whether it stands for the loopback, with no need to look it up.
    pub(crate) fn is_this_machine(&self) -> bool {
        match self {
            Self::Name(name) => name == MACHINE || name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback() || address.is_unspecified(),
        }
    }

    pub(super) fn is_reserved(&self) -> bool {
        matches!(self, Self::Name(name) if name.ends_with(OWN_DOMAIN))
    }

    /// As a resolver or a certificate has it: an IPv6 address has no brackets.
    pub(crate) fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl Destination {
    pub(crate) fn of_url(url: &Url) -> Option<Self> {
        Some(Self { host: Host::parse(url.host_str()?)?, port: url.port_or_known_default()? })
    }
}

impl From<SocketAddr> for Destination {
    fn from(socket: SocketAddr) -> Self {
        Self { host: Host::Address(socket.ip().to_canonical()), port: socket.port() }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
            host => formatter.write_str(&host.bare()),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::daemons::gateway::addresses::{Reach, reach_of};

    #[test]
    fn no_spelling_makes_another_address_of_an_address() {
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..5000 {
            let address = Ipv4Addr::from_bits(random.u32(..));
            let [a, b, c, d] = address.octets();
            for spelling in [
                address.to_bits().to_string(),
                format!("{:#x}", address.to_bits()),
                format!("0{a:o}.{b:#x}.{c}.{d}."),
                format!("{a}.{}", address.to_bits() & 0xff_ffff),
                format!("[{}]", address.to_ipv6_mapped()),
            ] {
                assert_eq!(Host::parse(&spelling), Some(Host::Address(address.into())), "{spelling}");
            }
            let through_nat64: IpAddr = format!("64:ff9b::{address}").parse().unwrap();
            assert_eq!(reach_of(through_nat64) == Reach::Public, reach_of(address.into()) == Reach::Public);
        }
    }
}
