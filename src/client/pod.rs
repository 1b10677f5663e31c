//! From a name to the pod of a Sandbox, and to no other pod.

use anyhow::{Context, Result, bail, ensure};

use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    apply::{Connection, Detail, Source, health, wait::State},
    object::{Meta, Object, kinds},
};

#[derive(Clone)]
pub struct SandboxPod(pub Object);

impl SandboxPod {
    /// `None` if there is no such Sandbox.
    pub async fn of_sandbox(cluster: &Connection, namespace: &str, name: &str) -> Result<Option<Self>> {
        let (sandbox, namesake) = (api::SANDBOX.at(namespace, name), kinds::POD.at(namespace, name));
        let (sandbox, namesake) =
            tokio::try_join!(cluster.get(&sandbox, Detail::Metadata), cluster.get(&namesake, Detail::Whole))?;
        let Some(sandbox) = sandbox else { return Ok(None) };
        let owned = |pod: &Object| pod.meta.controller() == Some(sandbox.meta.uid());
        let pod = match namesake.filter(owned) {
            Some(pod) => Some(pod),
            None => {
                let labels = format!("{}={}", keys::NAME_HASH, keys::hash(name));
                cluster
                    .list_whole(&Source { labels, ..Source::within(&kinds::POD, namespace) })
                    .await?
                    .into_iter()
                    .find(owned)
            }
        };
        let pod = pod.with_context(|| format!("sandbox {name} has no pod; `k3d-gpu sandbox status` says why"))?;
        if pod.meta.terminating() || pod.text("/status/phase") != "Running" {
            let why = State::health(health::pod(&pod), "").unwrap_or_else(|why| why);
            bail!("sandbox {name} is not running ({why}); try again when `k3d-gpu sandbox ls` shows it ready");
        }
        Ok(Some(Self(pod)))
    }

    /// `name` is a claim's, as `sandbox ls` shows it, or a Sandbox's.
    pub async fn named(cluster: &Connection, name: &str) -> Result<Self> {
        let claim = cluster.get(&api::CLAIM.at(PROFILE_NAMESPACE, name), Detail::Whole).await?;
        let sandbox = claim.as_ref().map_or(name, |claim| claim.text("/status/sandbox/name"));
        ensure!(!sandbox.is_empty(), "{name} has no sandbox yet; try again when `k3d-gpu sandbox ls` shows it ready");
        let pod = Self::of_sandbox(cluster, PROFILE_NAMESPACE, sandbox).await?;
        let pod = pod.with_context(|| {
            format!("there is no sandbox {name} on {}; `k3d-gpu sandbox ls` lists them", cluster.name)
        })?;
        ensure!(
            claim.is_some() || pod.0.meta.label(keys::WARM_POOL).is_none(),
            "{name} is warm and must stay unused for whoever claims it; `k3d-gpu sandbox run --keep` gives you one"
        );
        Ok(pod)
    }

    /// Why the pod no longer runs as it did when it was found.
    pub async fn lost(&self, cluster: &Connection) -> Option<String> {
        let now = cluster.get(&self.0.id, Detail::Whole).await.ok()?;
        let Some(now) = now.filter(|now| now.meta.uid() == self.0.meta.uid() && !now.meta.terminating()) else {
            return Some("its pod was deleted".into());
        };
        let life = |pod: &Object| pod.at("/status/containerStatuses/0/state/running/startedAt").clone();
        (life(&now) != life(&self.0)).then(|| "its container ended".into())
    }
}
