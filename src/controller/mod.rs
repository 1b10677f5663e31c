//! The built-in agent-sandbox controller. Each kind has a pure `decide` and a thin `reconcile`; all run on one thread.

mod action;
mod blueprint;
mod cache;
mod children;
mod claim;
mod conditions;
mod context;
mod handover;
mod metrics;
mod pod_metadata;
mod pool;
mod queue;
mod routes;
mod sandbox;
mod sandbox_status;
mod template;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use kube::{Config, api::ObjectMeta};

use crate::{api, lease::Lease, object::random_suffix, signal::Stop, transport};
use context::Context;

const LEASE_DURATION: Duration = Duration::from_secs(15);

pub struct Settings {
    pub extensions: bool,
    pub leader_elect: bool,
    pub lease_namespace: Option<String>,
    pub metrics_address: Option<SocketAddr>,
    pub health_address: Option<SocketAddr>,
    pub cluster_domain: String,
    pub label_domains_file: PathBuf,
    pub sandbox_workers: usize,
    pub claim_workers: usize,
    pub pool_workers: usize,
    pub template_workers: usize,
    pub max_batch: usize,
    pub readiness_grace: Duration,
    pub unschedulable_recheck: Duration,
    pub replenish_delay: Duration,
    pub evictable: bool,
    pub claim_events: bool,
    pub claim_annotations: bool,
}

pub async fn run(settings: Settings, mut config: Config) -> Result<()> {
    let mut stop = Stop::catch()?;
    // Longer than a watch's own limit, so that only a dead connection meets it.
    config.read_timeout = Some(Duration::from_secs(300));
    let namespace = settings.lease_namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
    let client = transport::client(config, transport::Protocol::Multiplexed, api::CONTROLLER)?;
    let lease = settings.leader_elect.then(|| {
        let name = Some(api::CONTROLLER_LEASE.into());
        let identity = own_prefix() + &random_suffix(8);
        let meta = ObjectMeta { name, namespace: Some(namespace), ..ObjectMeta::default() };
        Lease::new(client.clone(), meta, identity, LEASE_DURATION)
    });
    let context = Context::new(client, settings);
    context.metrics.serve(context.settings.metrics_address, context.settings.health_address).await?;

    let Some(mut lease) = lease else {
        tokio::select! { () = work(&context) => {}, _ = stop.received() => {} }
        return Ok(());
    };
    let lead = async {
        elect(&mut lease).await;
        tokio::select! { () = work(&context) => {}, _ = lease.keep() => {} }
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
async fn work(context: &Context) {
    let Context { settings, queues, .. } = context;
    let reconcile = async {
        context.synced().await;
        tracing::info!("caches are filled");
        tokio::join!(
            queues.claims.run(settings.claim_workers, |key| claim::reconcile(context, key)),
            queues.sandboxes.run(settings.sandbox_workers, |key| sandbox::reconcile(context, key)),
            queues.pools.run(settings.pool_workers, |key| pool::reconcile(context, key)),
            queues.templates.run(settings.template_workers, |key| template::reconcile(context, key)),
            context.do_chores(),
        )
    };
    tokio::join!(context.watch(), reconcile);
}
