//! The hidden command under which the gateway runs as a pod.

use std::{
    ffi::OsString,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
};

use anyhow::Result;
use clap::Parser;
use ipnet::IpNet;

use crate::{
    api::{BEACON_PORT, GATEWAY_PORT},
    daemons::gateway::proxy::{
        access::Settings,
        dial::Machine,
        limits::Limits,
        server::{Listeners, serve},
        upstream::system_tls,
    },
    k8s::Connection,
    sys::signal::Stop,
};

/// The sandboxes' way out
#[derive(Parser)]
#[command(name = "k3d-gpu gateway")]
struct Flags {
    /// Its Service's
    #[arg(long)]
    address: IpAddr,
    /// The name of the machine that runs the cluster
    #[arg(long)]
    machine: Option<String>,
    /// Addresses of the cluster's own that look public
    #[arg(long)]
    cluster_range: Vec<IpNet>,
}

pub(super) async fn run(arguments: &[OsString]) -> Result<()> {
    let Flags { address, machine, cluster_range } = Flags::parse_from(arguments);
    let anywhere: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let listeners = Listeners {
        sandboxes: TcpListener::bind((anywhere, GATEWAY_PORT))?,
        beacon: TcpListener::bind((anywhere, BEACON_PORT))?,
        node: None,
    };
    let settings = Settings {
        address: SocketAddr::new(address, GATEWAY_PORT),
        machine: machine.map_or(Machine::OutOfReach, Machine::Named),
        cluster_ranges: cluster_range,
        limits: Limits::DEFAULT,
        tls: system_tls()?,
    };
    let cluster = Connection::in_cluster()?;
    Stop::catch()?.or_signal(serve(listeners, settings, cluster)).await.unwrap_or(Ok(()))
}
