//! The cluster's one way out: the gateway listens on the node's network, and connects from the machine's. So the
//! machine needs no interface, route or firewall rule for it.

use std::{
    collections::BTreeMap,
    fs,
    fs::File,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

use anyhow::{Context, Result};
use nix::{
    sched::{CloneFlags, setns},
    sys::socket::{setsockopt, sockopt::TcpCongestion},
    unistd::{Gid, Uid, setgid, setgroups, setuid},
};

use crate::{
    api::{BEACON_PORT, GATEWAY_PORT},
    daemons::{
        gateway::proxy::{
            access::Settings,
            dial::Machine,
            limits::Limits,
            server,
            server::{Listeners, NodeListeners},
            upstream::system_tls,
        },
        node::{
            folder::{API_TIMEOUT, record_here, services_kubeconfig},
            layout::{
                API_PORT, DNS_PORT, NODE_ADDRESS, POD_RANGE, PROXY_SETTINGS, PULL_PORT, PULLING_GROUP,
                REDIRECTED_PULL_PORT, SERVICE_RANGE, TCP_PORT,
            },
            record::Record,
        },
    },
    k8s::Connection,
};

const NOBODY: u32 = 65534;

/// The machine's namespaces, which the first process holds on to as it leaves them.
pub(super) struct HostNamespaces {
    network: File,
    /// The resolver's settings are often under `/run`, which the node has one of its own of.
    mounts: File,
}

impl HostNamespaces {
    pub(super) fn of_this_process() -> Result<Self> {
        Ok(Self { network: File::open("/proc/self/ns/net")?, mounts: File::open("/proc/self/ns/mnt")? })
    }

    /// Adds to a service's command what it needs to get out.
    pub(super) fn add_host_access(&self, service: &str, command: &mut Command, record: &Record) -> Result<()> {
        // Also offline, since a pod's shim answers only to a containerd of the group that started it.
        if service == "containerd" {
            command.gid(PULLING_GROUP);
        }
        if !record.online || !["gateway", "containerd"].contains(&service) {
            return Ok(());
        }
        let of_user: BTreeMap<String, String> = serde_json::from_slice(&fs::read(PROXY_SETTINGS)?)?;
        if service == "gateway" {
            let held = [&self.network, &self.mounts].map(|file| format!("/proc/1/fd/{}", file.as_raw_fd()));
            command.args(held).envs(of_user);
            return Ok(());
        }
        let proxy = format!("http://127.0.0.1:{PULL_PORT}");
        command
            .envs(of_user.into_iter().filter(|(name, _)| name.starts_with("SSL_")))
            .envs([("HTTP_PROXY", &proxy), ("HTTPS_PROXY", &proxy)])
            .env("NO_PROXY", format!("{POD_RANGE},{SERVICE_RANGE}"));
        Ok(())
    }
}

/// Moves this process into the machine's namespaces, as a user with no rights, and returns its work. `held` are the
/// arguments that `add_host_access` gave it. Must run with one thread.
pub(crate) fn enter_host(held: &[std::ffi::OsString]) -> Result<impl Future<Output = Result<()>>> {
    let [network, mounts] = held else { anyhow::bail!("only `k3d-gpu up` runs this") };
    let host = HostNamespaces { network: File::open(network)?, mounts: File::open(mounts)? };
    // Read while this process still may. On the machine's network the API server has another port.
    let port = record_here()?.port;
    let kubeconfig = services_kubeconfig()?.replace(&format!("127.0.0.1:{API_PORT}"), &format!("127.0.0.1:{port}"));
    let address = SocketAddr::new(NODE_ADDRESS.parse()?, GATEWAY_PORT);
    let on_loopback = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let node = NodeListeners {
        proxy: on_loopback(PULL_PORT)?,
        loopback: on_loopback(REDIRECTED_PULL_PORT)?,
        tcp: TcpListener::bind((address.ip(), TCP_PORT))?,
        dns: std::net::UdpSocket::bind((address.ip(), DNS_PORT))?,
    };
    let sandboxes = TcpListener::bind(address)?;
    // Nothing is lost or queued on the way to a sandbox, and the timers by which BBR paces would cost a sixth of the rate.
    for listener in [&sandboxes, &node.tcp] {
        setsockopt(listener, TcpCongestion, &"reno".into())?;
    }
    let listeners = Listeners { sandboxes, beacon: TcpListener::bind((address.ip(), BEACON_PORT))?, node: Some(node) };

    setns(host.network, CloneFlags::CLONE_NEWNET).context("cannot enter the machine's network")?;
    setns(host.mounts, CloneFlags::CLONE_NEWNS).context("cannot enter the machine's mounts")?;
    let tls = system_tls()?;
    setgroups(&[])?;
    setgid(Gid::from_raw(NOBODY))?;
    setuid(Uid::from_raw(NOBODY))?;

    let settings =
        Settings { address, machine: Machine::Here, cluster_ranges: Vec::new(), limits: Limits::DEFAULT, tls };
    Ok(async move {
        let cluster = Connection::of_kubeconfig(&kubeconfig, API_TIMEOUT, API_TIMEOUT)?;
        server::serve(listeners, settings, cluster).await
    })
}
