//! From a name to the pod of a Sandbox, and to no other pod.

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Pod;

use super::{
    handle,
    handle::{Handle, Loss},
};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, Sandbox, SandboxClaim, keys},
    k8s::{Connection, Meta, Phase, PodExt, Source, Typed, controller_of, health, kinds},
};

/// A member of a warm pool was asked for by its name.
#[derive(Debug, thiserror::Error)]
#[error("{0} is warm and must stay unused for whoever claims it; `k3d-gpu sandbox run --keep` gives you one")]
pub(crate) struct StillWarm(String);

/// Holds a sentence for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct FilesGone(pub(super) String);

pub(crate) struct KeptSandbox {
    pub(crate) handle: Handle,
    /// A sentence for the user, if a part of its files is gone.
    pub(crate) loss: Option<String>,
}

/// `None` if there is no such Sandbox. One that is still warm is an error.
pub(crate) async fn of_sandbox(cluster: &Connection, namespace: &str, name: &str) -> Result<Option<Handle>> {
    InUse::read(cluster, namespace, name).await?.map(InUse::running).transpose()
}

/// `name` is a claim's, as `sandbox ls` shows it, or a Sandbox's. One that has lost all its files is an error.
pub(crate) async fn named(cluster: &Connection, name: &str) -> Result<KeptSandbox> {
    let claim = cluster.get_as::<SandboxClaim>(&api::CLAIM.at(PROFILE_NAMESPACE, name)).await?;
    let sandbox = match &claim {
        Some(claim) => claim.sandbox_name().map(String::from),
        None => Some(name.into()),
    };
    let found = match &sandbox {
        Some(sandbox) => InUse::read(cluster, PROFILE_NAMESPACE, sandbox).await?,
        None => None,
    };
    let claim = match (claim, &found) {
        (None, Some(found)) => found.claim(cluster).await?,
        (claim, _) => claim,
    };
    let handle = found.as_ref().and_then(|found| found.handle.as_ref());
    let loss = match claim.and_then(|claim| handle::loss_of(&claim.metadata, handle)) {
        Some(Loss::All(message)) => bail!(FilesGone(message)),
        Some(Loss::Part(message)) => Some(message),
        None => None,
    };
    ensure!(sandbox.is_some(), "{name} has no sandbox yet; try again when `k3d-gpu sandbox ls` shows it ready");
    Ok(KeptSandbox { handle: found.ok_or_else(|| no_such_sandbox(cluster, name))?.running()?, loss })
}

pub(super) fn no_such_sandbox(cluster: &Connection, name: &str) -> anyhow::Error {
    anyhow!("there is no sandbox {name} on {}; `k3d-gpu sandbox ls` lists them", cluster.name)
}

/// A pool also takes back a Sandbox that has its label and no owner.
fn is_warm(sandbox: &Sandbox) -> bool {
    let is_stray = sandbox.metadata.controller().is_none() && sandbox.metadata.label(keys::WARM_POOL).is_some();
    api::POOL.controls(&sandbox.metadata) || is_stray
}

/// A Sandbox that is in use, and its pod in whatever state.
struct InUse {
    sandbox: Sandbox,
    handle: Option<Handle>,
}

impl InUse {
    async fn read(cluster: &Connection, namespace: &str, name: &str) -> Result<Option<Self>> {
        let sandbox = api::SANDBOX.at(namespace, name);
        let namesake = kinds::POD.at(namespace, name);
        let (sandbox, namesake) =
            tokio::try_join!(cluster.get_as::<Sandbox>(&sandbox), cluster.get_as::<Pod>(&namesake))?;
        let Some(sandbox) = sandbox else { return Ok(None) };
        ensure!(!is_warm(&sandbox), StillWarm(name.into()));
        let is_owned = |pod: &Pod| pod.metadata.controller() == Some(sandbox.metadata.uid());
        let mut pod = namesake.filter(is_owned);
        if pod.is_none() {
            let labels = format!("{}={}", keys::NAME_HASH, keys::hash(name));
            let labelled = cluster.list_as(&Source { labels, ..Source::within(&kinds::POD, namespace) }).await?;
            pod = labelled.into_iter().find(is_owned);
        }
        let container = sandbox.spec.blueprint.own_container().map(|container| container.name);
        Ok(Some(Self { handle: pod.map(|pod| Handle::new(cluster, pod, container.as_deref())), sandbox }))
    }

    fn running(self) -> Result<Handle> {
        let name = self.sandbox.name();
        let handle =
            self.handle.with_context(|| format!("sandbox {name} has no pod; `k3d-gpu sandbox status` says why"))?;
        if handle.pod.metadata.terminating() || handle.pod.phase() != Phase::Running {
            let why = health::of_pod(&handle.pod).reason();
            bail!("sandbox {name} is not running ({why}); try again when `k3d-gpu sandbox ls` shows it ready");
        }
        Ok(handle)
    }

    async fn claim(&self, cluster: &Connection) -> Result<Option<SandboxClaim>> {
        match controller_of(&self.sandbox.metadata).filter(|owner| api::CLAIM.is_named_by(owner)) {
            Some(owner) => cluster.get_as(&api::CLAIM.at(PROFILE_NAMESPACE, &owner.name)).await,
            None => Ok(None),
        }
    }
}
