//! Reads a Sandbox and its children, carries out the decision, and reports.

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{decision, decision::volume_name, observed::Observed, status};
use crate::{
    api::keys,
    daemons::controller::{
        action::{Action, Verb, until},
        cache::Key,
        conditions::{Failure, status_code},
        queue::Requeue,
        resources::Pod,
        shared::Shared,
    },
    k8s::{Meta, kinds},
};

pub(crate) async fn reconcile(shared: &Shared, key: Key) -> Result<Requeue> {
    shared.adoptions.yield_to_claims().await;
    let Some(observed) = observe(shared, &key).await? else { return Ok(None) };
    let actions = match decision::decide(&observed, Timestamp::now()) {
        Ok(actions) => actions,
        Err(failure) => return fail(shared, &observed, failure).await,
    };
    // Admission may undo a patch to a pod. Any other write comes back as a change, and the status follows.
    let comes_back = actions.iter().any(|action| action.verb != Verb::Patch || action.id.kind != kinds::POD);
    match shared.perform_all(actions).await {
        Err(error) if status_code(&error) == Some(409) => Err(error),
        Err(error) => fail(shared, &observed, error.into()).await,
        Ok(()) if comes_back => Ok(None),
        Ok(()) => {
            if let Some(pause) = status::status_delay(&observed, Timestamp::now()) {
                return Ok(Some(pause));
            }
            report(shared, &observed, None).await?;
            shared.metrics.sandbox_seen(&observed.sandbox, shared.caches.sandboxes.get(&key).as_deref());
            Ok(observed.shutdown_time().and_then(|time| until(time, Timestamp::now())))
        }
    }
}

async fn report(shared: &Shared, observed: &Observed, failure: Option<&Failure>) -> Result<()> {
    let status = status::status(observed, failure, &shared.settings.cluster_domain, Timestamp::now());
    shared.perform_all(Action::status(&*observed.sandbox, observed.sandbox.status.as_ref(), &status)).await
}

async fn fail(shared: &Shared, observed: &Observed, failure: Failure) -> Result<Requeue> {
    report(shared, observed, Some(&failure)).await?;
    bail!(failure.message)
}

async fn observe(shared: &Shared, key: &Key) -> Result<Option<Observed>> {
    let Some(sandbox) = shared.caches.sandboxes.live(key) else {
        return Ok(None);
    };
    let pods = shared.caches.pods.group(key, sandbox.metadata.uid());
    let service = shared.caches.services.get(key);
    let mut observed = Observed { sandbox: sandbox.clone(), pods, unowned_pod: None, service, volumes: Vec::new() };
    if observed.service.is_none() && sandbox.spec.blueprint.service == Some(true) {
        observed.service = shared.fetch(key).await?;
    }
    if !observed.pods.is_empty() {
        return Ok(Some(observed));
    }
    // The watch shows only labelled pods.
    let recorded = sandbox.metadata.annotation(keys::POD_NAME).filter(|name| *name != key.name && !name.is_empty());
    for name in recorded.into_iter().chain([&*key.name]) {
        match shared.fetch::<Pod>(&key.sibling(name)).await? {
            Some(pod) if observed.owns(&*pod) => observed.pods.push(pod),
            Some(pod) => observed.unowned_pod = Some(pod),
            None => continue,
        }
        break;
    }
    for entry in &sandbox.spec.blueprint.volume_claim_templates {
        observed.volumes.extend(shared.fetch(&key.sibling(&volume_name(entry, &sandbox))).await?);
    }
    Ok(Some(observed))
}
