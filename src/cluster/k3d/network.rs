//! How a k3d node reaches this machine and its user's proxy.

use std::{
    net::{IpAddr, Ipv4Addr, TcpStream},
    time::Duration,
};

use anyhow::{Result, ensure};
use http::Uri;
use serde_json::json;

use super::docker::{Engine, docker};
use crate::{
    api::abilities::MACHINE_ADDRESS,
    cluster::abilities::Abilities,
    k8s::Connection,
    sys::{child, child::Limit, invocation, proxy, variables::variable},
};

/// k3d gives the node and the cluster's DNS this name for Docker's host, each time that it starts them.
pub(crate) const MACHINE_IN_K3D: &str = "host.k3d.internal";
/// The API server would reach kubelet through the proxy (k3s-io/k3s#6705). Docker has yet to choose the node's address,
/// from the private ranges. A range exempts no host that is given by its name.
const NOT_BY_PROXY: &str = "localhost,127.0.0.0/8,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,host.k3d.internal";

/// The proxy variables of a new node.
pub(super) fn proxy_variables(engine: &Engine) -> Result<Vec<(&'static str, String)>> {
    let mut variables = Vec::new();
    for name in proxy::VARIABLES.into_iter().filter(|name| !name.eq_ignore_ascii_case("NO_PROXY")) {
        if let Some(url) = variable(name) {
            variables.push((name, seen_from_node(name, &url, engine)?));
        }
    }
    if !variables.is_empty() {
        let of_user = variable("NO_PROXY").or_else(|| variable("no_proxy"));
        variables.push(("NO_PROXY", of_user.map_or(NOT_BY_PROXY.into(), |list| format!("{list},{NOT_BY_PROXY}"))));
    }
    Ok(variables)
}

/// The node has a loopback of its own.
fn seen_from_node(name: &str, url: &str, engine: &Engine) -> Result<String> {
    let parsed: Uri = url.parse().unwrap_or_default();
    let Some(host) = parsed.host().filter(|host| proxy::is_this_machine(host)) else { return Ok(url.into()) };
    // Only a server that listens on every address answers on this one.
    let elsewhere = (Ipv4Addr::new(127, 0, 0, 2), parsed.port_u16().unwrap_or(80));
    ensure!(
        !engine.shares_this_kernel() || TcpStream::connect_timeout(&elsewhere.into(), Duration::from_secs(1)).is_ok(),
        "{name} names a proxy that answers only on this machine's loopback, which a k3d node cannot reach, so nothing was \
         started; let the proxy listen on every address, unset {name}, or give --driver local"
    );
    let (before, after) = url.rsplit_once(host).unwrap_or_default();
    Ok(format!("{before}{MACHINE_IN_K3D}{after}"))
}

/// The name is lost when Docker restarts the node by itself (k3d-io/k3d#1221). So its address is recorded for the gateway,
/// and the name is put back for the node's own proxy. Returns a warning if it was lost before it could be recorded.
pub(super) async fn keep_machine_address(name: &str, cluster: &Connection) -> Result<Option<String>> {
    let node = format!("k3d-{name}-server-0");
    let hosts = match docker(&["exec", &node, "cat", "/etc/hosts"], Limit::Query) {
        Ok(hosts) => hosts,
        Err(error) if child::was_cut_short(&error) => return Err(error),
        // k3d works without the `docker` program.
        Err(_) => return Ok(None),
    };
    let known = Abilities::read(cluster).await?;
    if let Some(address) = machine_in(&hosts) {
        known.mark_nodes(cluster, &json!({"annotations": {MACHINE_ADDRESS: address}})).await?;
    } else if let Some(address) = known.machine_address() {
        let line = format!("{address} {MACHINE_IN_K3D}");
        docker(&["exec", &node, "sh", "-c", r#"echo "$1" >>/etc/hosts"#, "sh", &line], Limit::Query)?;
    } else {
        let [stop, up] = ["stop", "up"].map(|verb| invocation::as_now(verb, name));
        return Ok(Some(format!(
            "the node has lost {MACHINE_IN_K3D}, so hostPorts fail; `{stop} && {up}` restores it"
        )));
    }
    Ok(None)
}

fn machine_in(hosts: &str) -> Option<IpAddr> {
    let line = hosts.lines().find(|line| line.split_whitespace().any(|word| word == MACHINE_IN_K3D))?;
    line.split_whitespace().next()?.parse().ok()
}
