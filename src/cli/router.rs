//! The hidden command `router`, which runs in a pod.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::{
    api,
    k8s::Connection,
    serve::{listener::Listener, proxy, proxy::Role},
    sys::signal::Stop,
};

const API_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn run() -> Result<()> {
    let listener = Listener::bind(api::ROUTER_PORT).await?;
    let config = kube::Config::incluster().context("the router runs only in a pod")?;
    let cluster = Connection::new("in-cluster".into(), config, API_TIMEOUT, API_TIMEOUT)?;
    let Err(_signal) = Stop::catch()?.or_signal(proxy::serve(cluster, listener, Role::Router)).await;
    Ok(())
}
