//! Accepts connections, and tells whose each is.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::future::OptionFuture;
use http::StatusCode;
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    socket::{getsockopt, sockopt::OriginalDst},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    sync::watch,
    time::timeout,
};

use super::{
    access::{Caller, Gateway, Settings},
    directory::{Directory, SandboxPod, watch_cluster},
    limits::{Activity, Quota},
    resolver::Names,
    session::{reject, serve_connection, serve_tcp},
    splice,
    traffic_log::TrafficLog,
};
use crate::{
    daemons::gateway::{destination::Destination, record::LOOKUP},
    k8s::Connection,
    sys::progress::say,
};

/// A pod may run a moment before its address is reported.
const KNOWN_WITHIN: Duration = Duration::from_secs(3);
const LONGEST_QUERY: usize = 512;
const BEACON_WAITS: Duration = Duration::from_secs(2);

pub(crate) struct Listeners {
    pub(crate) sandboxes: std::net::TcpListener,
    /// It answers whoever gets there. A sandbox that does shows that nothing confines it.
    pub(crate) beacon: std::net::TcpListener,
    pub(crate) node: Option<NodeListeners>,
}

/// Those that only a local node has.
pub(crate) struct NodeListeners {
    /// Only the node itself can reach it.
    pub(crate) proxy: std::net::TcpListener,
    /// The firewall sends here what the node meant for a registry on the machine's loopback.
    pub(crate) loopback: std::net::TcpListener,
    /// The firewall sends here what a sandbox meant for a name's made-up address, or for one that its pool lists.
    pub(crate) tcp: std::net::TcpListener,
    pub(crate) dns: std::net::UdpSocket,
}

fn listening(listener: std::net::TcpListener) -> Result<TcpListener> {
    listener.set_nonblocking(true)?;
    Ok(TcpListener::from_std(listener)?)
}

pub(crate) async fn serve(listeners: Listeners, settings: Settings, cluster: Connection) -> Result<()> {
    // A tunnel takes six.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (source, mut directory) = watch::channel(Directory::default());
    let traffic_log = TrafficLog::new(cluster.clone());
    let gateway = Arc::new(Gateway { settings, directory: directory.clone(), traffic_log, names: Names::default() });
    let mut turned = None;
    if let Some(NodeListeners { proxy, loopback, tcp, dns }) = listeners.node {
        tokio::spawn(serve_node(listening(proxy)?, gateway.clone()));
        tokio::spawn(serve_nodes_loopback(listening(loopback)?, gateway.clone()));
        dns.set_nonblocking(true)?;
        tokio::spawn(serve_dns(UdpSocket::from_std(dns)?, gateway.clone()));
        turned = Some(listening(tcp)?);
    }
    let sandboxes = listening(listeners.sandboxes)?;
    let beacon = listening(listeners.beacon)?;
    let serving = async {
        // Until then callers wait in the sockets' queues, and none is refused by rules that are half read.
        directory.wait_for(Directory::is_complete).await?;
        tokio::join!(serve_sandboxes(sandboxes, turned, gateway), serve_beacon(beacon));
        Ok(())
    };
    tokio::select! {
        outcome = serving => outcome,
        () = watch_cluster(&cluster, &source) => Ok(()),
    }
}

async fn accept(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, from)) if stream.set_nodelay(true).is_ok() => return (stream, from.ip().to_canonical()),
            Ok(_) => {}
            Err(error) => {
                say(format!("cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Where a connection was going before the firewall turned it.
fn original_destination(stream: &TcpStream) -> Option<SocketAddrV4> {
    let meant = getsockopt(stream, OriginalDst).ok()?;
    Some(SocketAddrV4::new(u32::from_be(meant.sin_addr.s_addr).into(), u16::from_be(meant.sin_port)))
}

/// `turned` takes plain TCP, which counts against the same limit.
pub(super) async fn serve_sandboxes(proxy: TcpListener, turned: Option<TcpListener>, gateway: Arc<Gateway>) {
    let limit = gateway.settings.limits.connections_of_a_sandbox;
    let mut quotas = HashMap::<IpAddr, Quota>::new();
    loop {
        let ((stream, from), is_turned) = tokio::select! {
            caller = accept(&proxy) => (caller, false),
            Some(caller) = OptionFuture::from(turned.as_ref().map(accept)) => (caller, true),
        };
        quotas.retain(|_, quota| quota.is_in_use());
        let quota = quotas.entry(from).or_insert_with(Quota::new).clone();
        let open = quota.connections();
        // Even a refusal holds a socket for a while.
        if open > 2 * limit || (is_turned && open > limit) {
            continue;
        }
        let gateway = gateway.clone();
        tokio::spawn(async move {
            if open > limit {
                let why = format!("this sandbox has {limit} connections open, which is the limit; close some");
                reject(stream, &gateway.settings.limits, StatusCode::TOO_MANY_REQUESTS, &why).await;
            } else if is_turned {
                admit_turned(gateway, stream, from, quota).await;
            } else {
                admit(gateway, stream, from, quota).await;
            }
        });
    }
}

/// A sandbox has no right to send from another address, and could not read the answers.
async fn pod_at(gateway: &Gateway, from: IpAddr) -> Option<SandboxPod> {
    let mut directory = gateway.directory.clone();
    let known = directory.wait_for(|directory| directory.is_complete() && directory.pod_at(from).is_some());
    timeout(KNOWN_WITHIN, known).await.ok()?.ok()?.pod_at(from).cloned()
}

async fn admit(gateway: Arc<Gateway>, stream: TcpStream, from: IpAddr, quota: Quota) {
    match pod_at(&gateway, from).await {
        Some(pod) => serve_connection(gateway, Caller::Sandbox(pod, quota), stream).await,
        None => {
            let why = format!("{from} is not the address of a sandbox in one of k3d-gpu's pools");
            reject(stream, &gateway.settings.limits, StatusCode::FORBIDDEN, &why).await;
        }
    }
}

async fn admit_turned(gateway: Arc<Gateway>, stream: TcpStream, from: IpAddr, quota: Quota) {
    let Some((pod, meant)) = pod_at(&gateway, from).await.zip(original_destination(&stream)) else { return };
    let to = Destination { host: gateway.names.host_at(&pod, *meant.ip()), port: meant.port() };
    serve_tcp(gateway, Caller::Sandbox(pod, quota), stream, to).await;
}

/// The firewall limits each sandbox's rate, and so the number of these tasks.
async fn serve_dns(socket: UdpSocket, gateway: Arc<Gateway>) {
    let socket = Arc::new(socket);
    let mut buffer = [0; LONGEST_QUERY];
    loop {
        let Ok((length, from)) = socket.recv_from(&mut buffer).await else { continue };
        let (query, socket, gateway) = (buffer[..length].to_vec(), socket.clone(), gateway.clone());
        tokio::spawn(async move {
            let pod = pod_at(&gateway, from.ip()).await?;
            let answer = gateway.names.answer(&query, &pod, &gateway.directory.borrow())?;
            if let Some(host) = answer.refused {
                gateway.traffic_log.write(&pod, &Destination { host, port: LOOKUP }, false).await;
            }
            socket.send_to(&answer.packet, from).await.ok()
        });
    }
}

async fn serve_beacon(listener: TcpListener) {
    loop {
        let (mut stream, _) = accept(&listener).await;
        tokio::spawn(timeout(BEACON_WAITS, async move {
            // Closing with the request unread would reset the connection.
            let _request = stream.read(&mut [0; 1024]).await?;
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").await
        }));
    }
}

async fn serve_node(listener: TcpListener, gateway: Arc<Gateway>) {
    loop {
        tokio::spawn(serve_connection(gateway.clone(), Caller::Node, accept(&listener).await.0));
    }
}

async fn serve_nodes_loopback(listener: TcpListener, gateway: Arc<Gateway>) {
    loop {
        let (client, _) = accept(&listener).await;
        let Some(meant) = original_destination(&client).map(SocketAddr::V4) else { continue };
        let gateway = gateway.clone();
        tokio::spawn(async move {
            let Ok(remote) = gateway.settings.machine.connect(&meant.into()).await else { return };
            let activity = Activity::new();
            tokio::select! {
                _ = splice::join(client, remote, &activity) => {}
                () = activity.idle_for(gateway.settings.limits.idle_time) => {}
            }
        });
    }
}
