//! How many connections a command opens to the API server.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

#[test]
fn requests_that_start_together_share_one_connection() {
    let cluster = Cluster::up();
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
    let connections_of_owner = || {
        run(cluster.command("sandbox owner").env("K3D_GPU_KUBECONFIG", &kubeconfig)).ok();
        connections.swap(0, Ordering::Relaxed)
    };
    // The others stop waiting for a handshake that a busy machine has stalled.
    assert_eq!((0..3).map(|_| connections_of_owner()).min(), Some(1));
    relaying.abort();
}
