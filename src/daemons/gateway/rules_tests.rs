//! The gateway's rules, as pure functions. Nothing here connects.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::daemons::gateway::{
    addresses::{Reach, reach_of},
    destination::{Destination, Host},
    endpoint::{ModelEndpoint, gets_key},
    entry::Entry,
    rules::{Denial, Rules, SandboxRules},
};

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
    let rules = allowing(&["Example.COM.", "*.example.org", "api.example.net:8443", "bücher.example", "2001:db8::1"]);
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
    for no_host in ["", ".example.org", "a..example.org", "*.example.org", "a b", "a\u{1b}[2J", "a$(id).example.org"] {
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
fn an_address_is_public_only_if_nothing_of_ones_own_can_be_behind_it() {
    let private = "10.42.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 100.100.100.200 169.254.169.254 168.63.129.16 \
                   192.0.0.192 224.0.0.1 255.255.255.255 fd00:ec2::254 fe80::1 fec0::1 ff02::1 ::10.0.0.1 ::ffff:10.0.0.1 \
                   64:ff9b::a00:1 64:ff9b::7f00:1 64:ff9b:1::1 2002:a9fe:a9fe::1 2001:0:1::1";
    let public = "203.0.113.7 172.32.0.1 100.128.0.1 223.255.255.255 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::cb00:7107";
    let loopback = "127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 ::1 :: ::ffff:127.0.0.1";
    for (addresses, reach) in [(private, Reach::Private), (public, Reach::Public), (loopback, Reach::Loopback)] {
        for address in addresses.split(' ') {
            assert_eq!(reach_of(address.parse().unwrap()), reach, "{address}");
        }
    }
}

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

#[test]
fn of_a_names_addresses_only_public_and_listed_ones_are_tried() {
    let rules = allowing(&["example.com", "10.1.2.3:443"]);
    let sockets = |list: &str| Vec::from_iter(list.split(' ').map(|it| SocketAddr::new(it.parse().unwrap(), 443)));
    let sift = |list: &str| rules.sift(&sockets(list), &["198.51.100.0/24".parse().unwrap()]);
    assert_eq!(sift("127.0.0.1 203.0.113.7 10.0.0.1 10.1.2.3"), Ok(sockets("203.0.113.7 10.1.2.3")));
    assert_eq!(sift("::ffff:10.0.0.1"), Err(Denial::Private("10.0.0.1".parse().unwrap())));
    assert_eq!(sift("198.51.100.9"), Err(Denial::Private("198.51.100.9".parse().unwrap())));
    assert_eq!(sift("::1"), Err(Denial::Loopback));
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
        assert!(message.starts_with(target) && message.ends_with(&format!("add `{line}` to pool data")), "{message}");
        let rules: Rules = serde_json::from_value(crate::fixtures::yaml(line).remove(0)).unwrap();
        let lifted = match denial {
            Denial::Private(address) => rules.check_address((address, 5432).into(), &[]),
            _ => rules.check_name(&to(target)),
        };
        assert_eq!(lifted, Ok(()), "{line}");
    }
}

#[test]
fn a_request_to_the_model_stays_below_the_endpoints_path() {
    let endpoint = ModelEndpoint::at("https://api.example.com:8443/team/v2/?version=1#part").unwrap();
    let url = |asked: &str| endpoint.url_for(&asked.parse().unwrap()).map(|url| url.to_string());
    assert_eq!(url("/v1/chat?n=2").unwrap(), "https://api.example.com:8443/team/v2/chat?version=1&n=2");
    assert_eq!(url("/v1/models/a%2Fb").unwrap(), "https://api.example.com:8443/team/v2/models/a%2Fb?version=1");
    for outside in
        ["/", "/v1x", "/v1@example.org/", "/v1/../a", "/v1/%2e%2E/a", "/v1/..;/a", "/v1/%252e%252e/", "/v1/a%5c"]
    {
        assert_eq!(url(outside), None, "{outside}");
    }
}

#[test]
fn only_inference_and_named_paths_get_the_key() {
    let more = ["/batches".to_owned()];
    let gets = |request: &str| {
        let (method, path) = request.split_once(' ').unwrap();
        gets_key(&method.parse().unwrap(), path, &more)
    };
    for request in [
        "POST /chat/completions",
        "POST /v1/messages/count_tokens",
        "POST /responses/",
        "POST /embeddings",
        "GET /models",
        "GET /models/team/small",
        "DELETE /batches/1",
    ] {
        assert!(gets(request), "{request}");
    }
    for request in [
        "DELETE /files/1",
        "GET /files",
        "GET /chat/completions",
        "POST /chat/completions/1",
        "GET /responses/1",
        "DELETE /models/tuned",
        "POST /messages/batches",
        "POST /fine_tuning/jobs",
        "GET /modelsx",
        "GET /batchesx",
        "TRACE /batches",
        "GET ",
    ] {
        assert!(!gets(request), "{request}");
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
    assert_eq!(rules.sift(&["10.1.2.3:443".parse().unwrap()], &[]), Err(Denial::AllowedLater));
}
