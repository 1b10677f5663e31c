//! `/metrics`, `/healthz` and `/readyz`.

use std::{cell::RefCell, collections::HashMap, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use jiff::Timestamp;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::cache::Cached;
use crate::{
    api::{HasConditions, READY, Sandbox, SandboxClaim, SandboxTemplate, keys},
    k8s::Meta,
};

type Labels = Vec<(&'static str, String)>;
type Latencies = Family<Labels, Histogram>;

pub(super) struct Metrics {
    registry: Arc<Registry>,
    claims: Family<Labels, Counter>,
    claim_latency: Latencies,
    sandbox_latency: Latencies,
    /// By UID, when each claim that has never been ready was first seen. Its annotation for that is written too late.
    waiting_claims: RefCell<HashMap<String, Timestamp>>,
}

fn labels(sandbox: &Sandbox) -> Labels {
    // Anyone can write these two marks, and the encoder does not escape them.
    let clean = |mark: Option<&str>, default| mark.unwrap_or(default).replace(['"', '\\', '\n'], "_");
    vec![
        ("launch_type", clean(sandbox.metadata.label(keys::LAUNCH_TYPE), "cold")),
        ("sandbox_template", clean(sandbox.metadata.annotation(keys::TEMPLATE_REF), "unknown")),
    ]
}

fn milliseconds_since(time: Timestamp) -> f64 {
    Timestamp::now().duration_since(time).as_millis_f64()
}

impl Metrics {
    pub(super) fn new() -> Self {
        let latencies = || Latencies::new_with_constructor(|| Histogram::new(exponential_buckets(5.0, 2.0, 16)));
        let claims = Family::default();
        let claim_latency = latencies();
        let sandbox_latency = latencies();
        let mut registry = Registry::with_prefix("agent_sandbox");
        registry.register("claim_creation", "Claims given a sandbox", claims.clone());
        registry.register(
            "claim_controller_startup_latency_ms",
            "From first sight of a claim to Ready",
            claim_latency.clone(),
        );
        registry.register("creation_latency_ms", "From a sandbox's creation to Ready", sandbox_latency.clone());
        Self {
            registry: Arc::new(registry),
            claims,
            claim_latency,
            sandbox_latency,
            waiting_claims: RefCell::default(),
        }
    }

    pub(super) fn claim_served(&self, claim: &SandboxClaim, template: &SandboxTemplate, warm: bool) {
        let labels = vec![
            ("namespace", claim.key().namespace),
            ("sandbox_template", template.key().name),
            ("warmpool_name", claim.spec.warm_pool_ref.name.clone()),
            ("launch_type", if warm { "warm" } else { "cold" }.into()),
        ];
        self.claims.get_or_create(&labels).inc();
    }

    pub(super) fn claim_changed(&self, old: Option<&SandboxClaim>, new: Option<&SandboxClaim>) {
        if old.map(|old| old.metadata.uid()) == new.map(|new| new.metadata.uid()) {
            return;
        }
        let mut waiting = self.waiting_claims.borrow_mut();
        if let Some(gone) = old {
            waiting.remove(gone.metadata.uid());
        }
        let Some(claim) = new else { return };
        if !claim.is(READY) && claim.metadata.annotation(keys::FIRST_READY).is_none() {
            let earlier = claim.metadata.annotation(keys::FIRST_OBSERVED).and_then(|time| time.parse().ok());
            waiting.insert(claim.metadata.uid().into(), earlier.unwrap_or_else(Timestamp::now));
        }
    }

    /// Counts a claim once, however often it is told.
    pub(super) fn claim_ready(&self, claim: &SandboxClaim, sandbox: Option<&Sandbox>) {
        let seen = self.waiting_claims.borrow_mut().remove(claim.metadata.uid());
        if let Some((seen, sandbox)) = seen.zip(sandbox) {
            self.claim_latency.get_or_create(&labels(sandbox)).observe(milliseconds_since(seen));
        }
    }

    pub(super) fn sandbox_seen(&self, before: &Sandbox, after: Option<&Sandbox>) {
        let ready = |sandbox: &Sandbox| sandbox.is(READY);
        if let Some(created) =
            before.metadata.creation_timestamp.as_ref().filter(|_| !ready(before) && after.is_some_and(ready))
        {
            self.sandbox_latency.get_or_create(&labels(before)).observe(milliseconds_since(created.0));
        }
    }

    pub(super) async fn serve(&self, metrics: Option<SocketAddr>, health: Option<SocketAddr>) -> Result<()> {
        let registry = self.registry.clone();
        let render = async move || {
            let mut text = String::new();
            let _ = encode(&mut text, &registry);
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        };
        let probes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(async || "ok"));
        for (address, routes) in [(metrics, Router::new().route("/metrics", get(render))), (health, probes)] {
            let Some(address) = address else { continue };
            let listener =
                tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
            tokio::spawn(axum::serve(listener, routes).into_future());
        }
        Ok(())
    }
}
