//! From a name to the pod of a Sandbox, and to no other pod.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::loss::{self, Loss};
use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    apply::{Connection, Detail, Source, health, wait::State},
    object::{Meta, Object, controller_of, items, kinds, text},
    progress::say,
};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

#[derive(Clone)]
pub struct SandboxPod(pub Object);

/// A member of a warm pool was asked for by its name.
#[derive(Debug)]
pub(super) struct StillWarm(String);

impl std::fmt::Display for StillWarm {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = &self.0;
        write!(
            formatter,
            "{name} is warm and must stay unused for whoever claims it; `k3d-gpu sandbox run --keep` gives you one"
        )
    }
}

impl std::error::Error for StillWarm {}

/// The sandbox's own among `containers`. Admission may have put others before it.
pub(crate) fn own_container(containers: &[Value]) -> &Value {
    let is_marked = |container: &&Value| items(&container["env"]).iter().any(|it| it["name"] == keys::PROFILE_VARIABLE);
    containers.iter().find(is_marked).or(containers.first()).unwrap_or(&Value::Null)
}

/// A pool also takes back a Sandbox that has its label and no owner.
fn is_warm(sandbox: &Object) -> bool {
    let is_stray = sandbox.meta.controller().is_none() && sandbox.meta.label(keys::WARM_POOL).is_some();
    api::POOL.controls(&sandbox.meta) || is_stray
}

/// A Sandbox that is in use, and its pod in whatever state.
struct Found {
    sandbox: Object,
    pod: Option<SandboxPod>,
}

impl Found {
    async fn read(cluster: &Connection, namespace: &str, name: &str) -> Result<Option<Self>> {
        let (sandbox, namesake) = (api::SANDBOX.at(namespace, name), kinds::POD.at(namespace, name));
        let (sandbox, namesake) =
            tokio::try_join!(cluster.get(&sandbox, Detail::Whole), cluster.get(&namesake, Detail::Whole))?;
        let Some(sandbox) = sandbox else { return Ok(None) };
        ensure!(!is_warm(&sandbox), StillWarm(name.into()));
        let owned = |pod: &Object| pod.meta.controller() == Some(sandbox.meta.uid());
        let mut pod = namesake.filter(owned);
        if pod.is_none() {
            let labels = format!("{}={}", keys::NAME_HASH, keys::hash(name));
            let labelled = cluster.list_whole(&Source { labels, ..Source::within(&kinds::POD, namespace) }).await?;
            pod = labelled.into_iter().find(owned);
        }
        if let Some(pod) = &mut pod {
            // On our copy alone.
            let own = own_container(sandbox.items("/spec/podTemplate/spec/containers"));
            pod.meta.set_annotation(DEFAULT_CONTAINER, text(&own["name"]));
        }
        Ok(Some(Self { sandbox, pod: pod.map(SandboxPod) }))
    }

    fn running(self) -> Result<SandboxPod> {
        let name = &self.sandbox.id.name;
        let pod = self.pod.with_context(|| format!("sandbox {name} has no pod; `k3d-gpu sandbox status` says why"))?;
        if pod.0.meta.terminating() || pod.0.text("/status/phase") != "Running" {
            let why = State::health(health::pod(&pod.0), "").unwrap_or_else(|why| why);
            bail!("sandbox {name} is not running ({why}); try again when `k3d-gpu sandbox ls` shows it ready");
        }
        Ok(pod)
    }

    async fn claim(&self, cluster: &Connection) -> Result<Option<Object>> {
        match controller_of(&self.sandbox.meta).filter(|owner| api::CLAIM.is_named_by(owner)) {
            Some(owner) => cluster.get(&api::CLAIM.at(PROFILE_NAMESPACE, &owner.name), Detail::Whole).await,
            None => Ok(None),
        }
    }
}

impl SandboxPod {
    /// `None` if there is no such Sandbox. One that is still warm is an error.
    pub async fn of_sandbox(cluster: &Connection, namespace: &str, name: &str) -> Result<Option<Self>> {
        Found::read(cluster, namespace, name).await?.map(Found::running).transpose()
    }

    /// `name` is a claim's, as `sandbox ls` shows it, or a Sandbox's. One that has lost its files is an error.
    pub async fn named(cluster: &Connection, name: &str) -> Result<Self> {
        let mut claim = cluster.get(&api::CLAIM.at(PROFILE_NAMESPACE, name), Detail::Whole).await?;
        let sandbox = claim.as_ref().map_or(name, |claim| claim.text("/status/sandbox/name"));
        let has_none_yet = sandbox.is_empty();
        let found = if has_none_yet { None } else { Found::read(cluster, PROFILE_NAMESPACE, sandbox).await? };
        if let (None, Some(found)) = (&claim, &found) {
            claim = found.claim(cluster).await?;
        }
        match claim.and_then(|claim| loss::of(&claim, found.as_ref().and_then(|found| found.pod.as_ref()))) {
            Some(Loss::All(message)) => bail!(message),
            Some(Loss::Part(message)) => say(format!("warning: {message}")),
            None => {}
        }
        ensure!(!has_none_yet, "{name} has no sandbox yet; try again when `k3d-gpu sandbox ls` shows it ready");
        let missing = || format!("there is no sandbox {name} on {}; `k3d-gpu sandbox ls` lists them", cluster.name);
        found.with_context(missing)?.running()
    }

    pub(crate) fn container(&self) -> &Value {
        let containers = self.0.items("/spec/containers");
        let named = self.0.meta.annotation(DEFAULT_CONTAINER);
        containers.iter().find(|container| container["name"].as_str() == named).unwrap_or(own_container(containers))
    }

    pub(super) fn container_name(&self) -> &str {
        text(&self.container()["name"])
    }

    pub(super) fn container_status(&self) -> &Value {
        status_of(&self.0, self.container_name())
    }

    pub(super) fn limit(&self, resource: &str) -> Option<&str> {
        self.container()["resources"]["limits"][resource].as_str()
    }

    pub(super) fn out_of_memory(&self) -> String {
        match self.limit("memory") {
            Some(limit) => format!("the sandbox passed its memory limit of {limit}, which `sandbox up --memory` sets"),
            None => "the sandbox's node ran out of memory".into(),
        }
    }

    /// Why the pod no longer runs as it did when it was found.
    pub async fn lost(&self, cluster: &Connection) -> Option<String> {
        let now = cluster.get(&self.0.id, Detail::Whole).await.ok()?;
        let Some(now) = now.filter(|now| now.meta.uid() == self.0.meta.uid() && !now.meta.terminating()) else {
            return Some("its pod was deleted".into());
        };
        if let Some(why) = health::why_stopped(&now) {
            return Some(why);
        }
        let status = status_of(&now, self.container_name());
        if status["state"]["running"]["startedAt"] == self.container_status()["state"]["running"]["startedAt"] {
            return None;
        }
        let end = status["state"].get("terminated").unwrap_or(&status["lastState"]["terminated"]);
        Some(if end["reason"] == "OOMKilled" { self.out_of_memory() } else { "its container ended".into() })
    }
}

fn status_of<'a>(pod: &'a Object, container: &str) -> &'a Value {
    pod.items("/status/containerStatuses").iter().find(|status| status["name"] == container).unwrap_or(&Value::Null)
}
