//! The proxy that this process's environment variables choose for a server, as Go's programs read them.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use super::variables::variable;

pub(crate) const VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

pub(crate) fn from_environment(server: &Uri) -> Option<String> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let secure = server.scheme_str() == Some("https");
    let proxy = either_case(if secure { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
    (!is_this_machine(server.host()?) && !exempt(server, &either_case("NO_PROXY").unwrap_or_default())).then_some(proxy)
}

pub(crate) fn is_this_machine(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse();
    host == "localhost" || address.is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
}

fn exempt(server: &Uri, no_proxy: &str) -> bool {
    let port = format!(":{}", server.port_u16().unwrap_or(if server.scheme_str() == Some("https") { 443 } else { 80 }));
    // The matcher knows neither ports nor `*.`, and does not let `*` cover addresses.
    let entries: Vec<_> =
        no_proxy.split(',').map(str::trim).map(|entry| entry.strip_suffix(&port).unwrap_or(entry)).collect();
    let list = entries
        .iter()
        .map(|entry| entry.trim_start_matches('*').trim_matches(['[', ']']))
        .collect::<Vec<_>>()
        .join(",");
    entries.contains(&"*") || Matcher::builder().all("http://proxy").no(list).build().intercept(server).is_none()
}

#[test]
fn no_proxy_is_read_as_go_reads_it() {
    for (server, list, expected) in [
        ("https://10.1.2.3:6443", "10.0.0.0/8", true),
        ("https://10.1.2.3:6443", "a.test, 10.1.2.3:6443", true),
        ("https://10.1.2.3:6443", "10.1.2.3:443", false),
        ("https://10.1.2.3:6443", "*", true),
        ("https://api.corp.test", "*.corp.test", true),
        ("https://api.corp.test", "corp.test:443", true),
        ("https://api.notcorp.test", "corp.test", false),
        ("https://api.corp.test", "", false),
    ] {
        assert_eq!(exempt(&server.parse().unwrap(), list), expected, "{server} {list}");
    }
}
