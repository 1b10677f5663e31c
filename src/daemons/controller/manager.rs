//! Becomes the leader, and then runs the watches and the reconcilers on one thread.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::{Config, api::ObjectMeta};

use super::{
    claim, pool, sandbox,
    shared::{Settings, Shared},
    template, watch,
};
use crate::{
    api,
    k8s::{Lease, names::random_suffix, transport, transport::Protocol},
    sys::signal::Stop,
};

const LEASE_DURATION: Duration = Duration::from_secs(15);

pub(crate) async fn run(settings: Settings, mut config: Config, stop: &mut Stop) -> Result<()> {
    // Longer than a watch's own limit, so that only a dead connection meets it.
    config.read_timeout = Some(Duration::from_secs(300));
    let namespace = settings.lease_namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
    let client = transport::client(config, Protocol::Multiplexed, api::CONTROLLER)?;
    let lease = settings.leader_elect.then(|| {
        let name = Some(api::CONTROLLER_LEASE.into());
        let identity = own_prefix() + &random_suffix(8);
        let meta = ObjectMeta { name, namespace: Some(namespace), ..ObjectMeta::default() };
        Lease::new(client.clone(), meta, identity, LEASE_DURATION)
    });
    let shared = Shared::new(client, settings);
    shared.metrics.serve(shared.settings.metrics_address, shared.settings.health_address).await?;

    let Some(mut lease) = lease else {
        tokio::select! { () = work(&shared) => {}, _ = stop.received() => {} }
        return Ok(());
    };
    let lead = async {
        elect(&mut lease).await;
        tokio::select! { () = work(&shared) => {}, _ = lease.keep() => {} }
    };
    tokio::select! {
        () = lead => bail!("lost the leader's lease; exiting so that two controllers never write at once"),
        _ = stop.received() => {}
    }
    // Without this the next leader only waits longer.
    let _ = tokio::time::timeout(Duration::from_secs(2), lease.release()).await;
    Ok(())
}

fn own_prefix() -> String {
    format!("{}_", nix::unistd::gethostname().unwrap_or_default().display())
}

async fn elect(lease: &mut Lease) {
    // A pod's container starts again only once the last one has ended.
    let ran_in_this_pod = |holder: &str| std::process::id() == 1 && holder.starts_with(&own_prefix());
    loop {
        match lease.try_take(ran_in_this_pod).await {
            Ok(None) => return tracing::info!("leading"),
            Ok(Some(_)) => {}
            Err(error) => tracing::warn!("cannot take the leader's lease: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Watches start only now, so that a new leader sees all that the last one wrote.
async fn work(shared: &Shared) {
    let Shared { settings, queues, .. } = shared;
    let reconcile = async {
        watch::wait_until_filled(shared).await;
        tracing::info!("caches are filled");
        tokio::join!(
            queues.claims.run(settings.claim_workers, |key| claim::reconcile(shared, key)),
            queues.sandboxes.run(settings.sandbox_workers, |key| sandbox::reconcile(shared, key)),
            queues.pools.run(settings.pool_workers, |key| pool::reconcile(shared, key)),
            queues.templates.run(settings.template_workers, |key| template::reconcile(shared, key)),
            shared.run_deferred(),
        )
    };
    tokio::join!(watch::watch_all(shared), reconcile);
}
