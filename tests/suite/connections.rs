//! How many connections a command opens to the API server.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

/// The least of three tries, since a command stops waiting for a handshake that a busy machine has stalled.
fn connections_of(cluster: &Cluster, line: &str) -> usize {
    let server = cluster.config().cluster_url.authority().unwrap().to_string();
    let relay = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let kubeconfig = cluster.k3d("kubeconfig").ok().stdout.replace(&server, &relay.local_addr().unwrap().to_string());
    let kubeconfig = cluster.write("relayed", kubeconfig);
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    let relaying = runtime().spawn(async move {
        while let Ok((mut caller, _)) = relay.accept().await {
            count.fetch_add(1, Ordering::Relaxed);
            let mut api = TcpStream::connect(&server).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut caller, &mut api).await });
        }
    });
    let count_once = || {
        run(cluster.command(line).env("K3D_GPU_KUBECONFIG", &kubeconfig)).ok();
        connections.swap(0, Ordering::Relaxed)
    };
    let least = (0..3).map(|_| count_once()).min().unwrap();
    relaying.abort();
    least
}

#[test]
fn requests_that_start_together_share_one_connection() {
    assert_eq!(connections_of(&SharedCluster::empty(), "sandbox owner"), 1);
}

#[test]
fn a_command_takes_the_connection_that_was_opened_while_its_claim_waited() {
    let cluster = SharedCluster::with_sandboxes("--replicas 3");
    let requests = cluster.requests_during(|| assert_eq!(connections_of(&cluster, "sandbox run -- true"), 2));
    assert!(requests.iter().any(|request| request["requestURI"] == "/version"));
}
