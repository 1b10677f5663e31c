//! The hidden command `router`, which runs in a pod.

use anyhow::Result;

use crate::{
    api,
    k8s::Connection,
    serve::{listener::Listener, proxy, proxy::Role},
    sys::signal::Stop,
};

pub(super) async fn run() -> Result<()> {
    let listener = Listener::bind(api::ROUTER_PORT).await?;
    let cluster = Connection::in_cluster()?;
    let Err(_signal) = Stop::catch()?.or_signal(proxy::serve(cluster, listener, Role::Router)).await;
    Ok(())
}
