//! What a pool may reach. Pure.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{
    addresses::{Reach, reach_of},
    destination::{Destination, Host, MACHINE},
    endpoint::Api,
    entry::Entry,
};
use crate::{
    api::{keys, own_container},
    k8s::{ContainerExt, Meta, PodExt},
};

/// As JSON, this is the annotation `keys::NETWORK`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rules {
    pub(crate) allow: Vec<Entry>,
    pub(crate) host_ports: Vec<u16>,
    /// The endpoint's host and port, for people. The gateway reads the URL beside the key, so that the two change at once.
    pub(crate) model: Option<String>,
    /// For people too.
    #[serde(skip_serializing_if = "Api::is_openai")]
    pub(crate) model_api: Api,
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
pub(super) struct SandboxRules {
    pub(super) now: Arc<Rules>,
    pub(super) at_start: Arc<Rules>,
}

impl SandboxRules {
    pub(super) fn check_name(&self, destination: &Destination) -> Result<(), Denial> {
        self.now.check_name(destination)?;
        self.at_start.check_name(destination).or(Err(Denial::AllowedLater))
    }

    /// Whether the sandbox may reach it on any port.
    pub(super) fn has_a_port_of(&self, host: &Host) -> bool {
        let listed = self.now.allow.iter().chain(&self.at_start.allow).filter(|entry| entry.covers_host(host));
        let mut ports = listed.flat_map(Entry::ports).chain(&self.now.host_ports);
        ports.any(|port| self.check_name(&Destination { host: host.clone(), port: *port }).is_ok())
    }

    /// Those of a name's addresses that may be tried.
    pub(super) fn filter_addresses(&self, found: &[SocketAddr], cluster: &[IpNet]) -> Result<Vec<SocketAddr>, Denial> {
        self.at_start
            .filter_addresses(&self.now.filter_addresses(found, cluster)?, cluster)
            .or(Err(Denial::AllowedLater))
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Denial {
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

    /// What a sandbox's pool allowed when it was made. A pod of version 0.2 has no record of that.
    pub(crate) fn of_pod(pod: &Pod) -> Option<Self> {
        let record = own_container(pod.containers())?.variable(keys::NETWORK_VARIABLE)?;
        Some(record.value.as_ref().and_then(|rules| serde_json::from_str(rules).ok()).unwrap_or_default())
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn lists(&self, destination: &Destination) -> bool {
        self.allow.iter().any(|entry| entry.covers(destination))
    }

    /// Comes before any look-up, which could itself carry data out.
    pub(super) fn check_name(&self, destination: &Destination) -> Result<(), Denial> {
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
    fn check_address(&self, socket: SocketAddr, cluster: &[IpNet]) -> Result<(), Denial> {
        let address = socket.ip().to_canonical();
        match reach_of(address) {
            Reach::Loopback => Err(Denial::Loopback),
            Reach::Public if !cluster.iter().any(|range| range.contains(&address)) => Ok(()),
            _ if self.lists(&socket.into()) => Ok(()),
            _ => Err(Denial::Private(address)),
        }
    }

    /// Those of a name's addresses that may be tried. With none, why the first may not.
    pub(super) fn filter_addresses(&self, found: &[SocketAddr], cluster: &[IpNet]) -> Result<Vec<SocketAddr>, Denial> {
        let usable = Vec::from_iter(found.iter().copied().filter(|it| self.check_address(*it, cluster).is_ok()));
        match found.first() {
            Some(first) if usable.is_empty() => self.check_address(*first, cluster).map(|()| usable),
            _ => Ok(usable),
        }
    }
}

impl Denial {
    /// Names the host, and the line that would let it through. `pool` is `None` for one that is not from a file.
    pub(super) fn explain(&self, destination: &Destination, pool: Option<&str>) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(entries: &[&str]) -> Rules {
        let allow = entries.iter().map(|entry| Entry::try_from(entry.to_string()).unwrap()).collect();
        Rules { allow, ..Rules::default() }
    }

    fn to(text: &str) -> Destination {
        let (host, port) = text.rsplit_once(':').unwrap();
        Destination { host: Host::parse(host).unwrap(), port: port.parse().unwrap() }
    }

    #[test]
    fn an_entry_covers_its_own_host_and_ports_and_no_lookalike() {
        let rules =
            allowing(&["Example.COM.", "*.example.org", "api.example.net:8443", "bücher.example", "2001:db8::1"]);
        for allowed in [
            "example.com:443",
            "EXAMPLE.com.:80",
            "a.example.org:443",
            "a.b.example.org:80",
            "api.example.net:8443",
            "xn--bcher-kva.example:443",
            "[2001:DB8:0::1]:443",
        ] {
            assert_eq!(rules.check_name(&to(allowed)), Ok(()), "{allowed}");
        }
        for refused in [
            "example.com:22",
            "www.example.com:443",
            "notexample.com:443",
            "example.com.example.net:443",
            "example.org:443",
            "notexample.org:443",
            "a.example.org:8443",
            "api.example.net:443",
            "203.0.113.7:443",
        ] {
            assert_eq!(rules.check_name(&to(refused)), Err(Denial::NotListed), "{refused}");
        }
        assert_eq!(Rules::default().check_name(&to("example.com:443")), Err(Denial::NotListed));
        for no_host in
            ["", ".example.org", "a..example.org", "*.example.org", "a b", "a\u{1b}[2J", "a$(id).example.org"]
        {
            assert_eq!(Host::parse(no_host), None, "{no_host:?}");
        }
    }

    #[test]
    fn only_host_ports_lead_to_the_loopback_however_it_is_spelt() {
        let listed = ["localhost", "*.localhost", "127.0.0.1", "0.0.0.0", "::1", "host.k3d-gpu.internal", "*.internal"];
        let rules = Rules { host_ports: vec![5432], ..allowing(&listed) };
        assert_eq!(rules.check_name(&to("HOST.k3d-gpu.internal.:5432")), Ok(()));
        let spellings = "localhost LOCALHOST. a.localhost 127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 127.0.0.1. 0 [::1] [::] \
                     [::ffff:127.0.0.1] [::ffff:7f00:1] １２７.0.0.1";
        for spelling in spellings.split(' ') {
            for port in [80, 5432] {
                assert_eq!(rules.check_name(&to(&format!("{spelling}:{port}"))), Err(Denial::Loopback), "{spelling}");
            }
        }
        assert_eq!(rules.check_name(&to("host.k3d-gpu.internal:80")), Err(Denial::Loopback));
        assert_eq!(rules.check_name(&to("probe.k3d-gpu.internal:443")), Err(Denial::NotListed));
        assert_eq!(rules.check_address("127.0.0.1:80".parse().unwrap(), &[]), Err(Denial::Loopback));
    }

    #[test]
    fn of_a_names_addresses_only_public_and_listed_ones_are_tried() {
        let rules = allowing(&["example.com", "10.1.2.3:443"]);
        let sockets = |list: &str| Vec::from_iter(list.split(' ').map(|it| SocketAddr::new(it.parse().unwrap(), 443)));
        let filter_addresses =
            |list: &str| rules.filter_addresses(&sockets(list), &["198.51.100.0/24".parse().unwrap()]);
        assert_eq!(filter_addresses("127.0.0.1 203.0.113.7 10.0.0.1 10.1.2.3"), Ok(sockets("203.0.113.7 10.1.2.3")));
        assert_eq!(filter_addresses("::ffff:10.0.0.1"), Err(Denial::Private("10.0.0.1".parse().unwrap())));
        assert_eq!(filter_addresses("198.51.100.9"), Err(Denial::Private("198.51.100.9".parse().unwrap())));
        assert_eq!(filter_addresses("::1"), Err(Denial::Loopback));
        assert!(rules.check_address("10.1.2.3:80".parse().unwrap(), &[]).is_err());
    }

    #[test]
    fn the_line_that_a_refusal_offers_lifts_it() {
        for (target, denial, line) in [
            ("example.com:443", Denial::NotListed, r#"allow: ["example.com"]"#),
            ("[2001:db8::1]:22", Denial::NotListed, r#"allow: ["[2001:db8::1]:22"]"#),
            ("db.example.com:5432", Denial::Private("10.1.2.3".parse().unwrap()), r#"allow: ["10.1.2.3:5432"]"#),
            ("host.k3d-gpu.internal:5432", Denial::Loopback, "hostPorts: [5432]"),
        ] {
            let message = denial.explain(&to(target), Some("data"));
            assert!(
                message.starts_with(target) && message.ends_with(&format!("add `{line}` to pool data")),
                "{message}"
            );
            let rules: Rules = serde_json::from_value(crate::fixtures::yaml(line).remove(0)).unwrap();
            let lifted = match denial {
                Denial::Private(address) => rules.check_address((address, 5432).into(), &[]),
                _ => rules.check_name(&to(target)),
            };
            assert_eq!(lifted, Ok(()), "{line}");
        }
    }

    #[test]
    fn a_sandbox_reaches_only_what_its_pool_allows_now_and_allowed_at_its_start() {
        let rules = SandboxRules {
            now: allowing(&["*.example.com", "10.1.2.3"]).into(),
            at_start: allowing(&["a.example.com", "example.org"]).into(),
        };
        assert_eq!(rules.check_name(&to("a.example.com:443")), Ok(()));
        assert_eq!(rules.check_name(&to("b.example.com:443")), Err(Denial::AllowedLater));
        assert_eq!(rules.check_name(&to("example.org:443")), Err(Denial::NotListed));
        assert_eq!(rules.filter_addresses(&["10.1.2.3:443".parse().unwrap()], &[]), Err(Denial::AllowedLater));
    }
}
