//! Reads what surrounds a Sandbox, carries out the decision, and reports.

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{
    action::{Action, Verb, until},
    children::Pod,
    key::Key,
    queue::Again,
    sandbox_decision,
    sandbox_decision::volume_name,
    sandbox_status,
    shared::Shared,
    surroundings::Surroundings,
    trouble::{Trouble, code},
};
use crate::{
    api::keys,
    k8s::{Meta, kinds},
};

pub(super) async fn reconcile(shared: &Shared, key: Key) -> Result<Again> {
    shared.handover.give_way().await;
    let Some(observed) = observe(shared, &key).await? else { return Ok(None) };
    let actions = match sandbox_decision::decide(&observed, Timestamp::now()) {
        Ok(actions) => actions,
        Err(trouble) => return fail(shared, &observed, trouble).await,
    };
    // Admission may undo a patch to a pod. Any other write comes back as a change, and the status follows.
    let comes_back = actions.iter().any(|action| action.verb != Verb::Patch || action.id.kind != kinds::POD);
    match shared.carry_out(actions).await {
        Err(error) if code(&error) == Some(409) => Err(error),
        Err(error) => fail(shared, &observed, error.into()).await,
        Ok(()) if comes_back => Ok(None),
        Ok(()) => {
            if let Some(pause) = sandbox_status::held_back_for(&observed, Timestamp::now()) {
                return Ok(Some(pause));
            }
            report(shared, &observed, None).await?;
            shared.metrics.sandbox_seen(&observed.sandbox, shared.caches.sandboxes.get(&key).as_deref());
            Ok(observed.shutdown_time().and_then(|time| until(time, Timestamp::now())))
        }
    }
}

async fn report(shared: &Shared, observed: &Surroundings, trouble: Option<&Trouble>) -> Result<()> {
    let status = sandbox_status::status(observed, trouble, &shared.settings.cluster_domain, Timestamp::now());
    shared.carry_out(Action::status(&*observed.sandbox, observed.sandbox.status.as_ref(), &status)).await
}

async fn fail(shared: &Shared, observed: &Surroundings, trouble: Trouble) -> Result<Again> {
    report(shared, observed, Some(&trouble)).await?;
    bail!(trouble.message)
}

async fn observe(shared: &Shared, key: &Key) -> Result<Option<Surroundings>> {
    let Some(sandbox) = shared.caches.sandboxes.live(key) else {
        return Ok(None);
    };
    let pods = shared.caches.pods.group(key, sandbox.metadata.uid());
    let service = shared.caches.services.get(key);
    let mut observed = Surroundings { sandbox: sandbox.clone(), pods, stranger: None, service, volumes: Vec::new() };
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
            Some(pod) => observed.stranger = Some(pod),
            None => continue,
        }
        break;
    }
    for entry in &sandbox.spec.blueprint.volume_claim_templates {
        observed.volumes.extend(shared.fetch(&key.sibling(&volume_name(entry, &sandbox))).await?);
    }
    Ok(Some(observed))
}
