//! The sandboxes that this server made. A model gets no other.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::answer::KEPT;
use crate::{
    api,
    api::PROFILE_NAMESPACE,
    k8s::{Connection, Object, PodExt, health, names},
    ownership::{LABEL, judge},
    sandbox::{
        claim::{ClaimOptions, MadeBy},
        handle::Handle,
        snapshot::Snapshot,
    },
    serve::{
        claimed::Claimed,
        interpreter::{Audience, Interpreter},
    },
    sys::progress::say,
};

/// A shorter one could run out between two renewals.
pub(super) const SHORTEST_LIFE: Duration = Duration::from_secs(10);
pub(super) const LASTS: &str = "it lasts until you delete it or this session ends";

pub(super) struct Sandbox {
    pub(super) claimed: Claimed,
    pub(super) interpreter: Mutex<Interpreter>,
}

#[derive(Default)]
pub(super) struct Claims(RefCell<HashMap<String, Rc<Sandbox>>>);

pub(super) struct NewSandbox {
    pub(super) pool: String,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) wait: Duration,
    /// How long it would outlast a killed server.
    pub(super) life: Duration,
    pub(super) from: Option<Rc<Snapshot>>,
}

/// A label could make the claim another installer's, or steer a controller.
fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    for (key, value) in labels {
        ensure!(
            names::is_label_key(key) && names::is_label_value(value),
            "{key:.80} is no Kubernetes label; use up to 63 letters, digits, dots and dashes for its name and its value"
        );
        let mut claim = Object::new(api::CLAIM.at(PROFILE_NAMESPACE, "any"), json!({}));
        claim.meta.labels = Some([(key.clone(), value.clone())].into());
        let is_reserved = key == LABEL || ["agents.x-k8s.io/", "k3d-gpu.io/"].iter().any(|domain| key.contains(domain));
        ensure!(!is_reserved && judge(&claim).owner().is_none(), "the label {key} is reserved; choose another");
    }
    Ok(())
}

impl Claims {
    pub(super) async fn create(
        &self,
        cluster: &Connection,
        wanted: NewSandbox,
        cancelled: &CancellationToken,
    ) -> Result<Rc<Sandbox>> {
        check_labels(&wanted.labels)?;
        let NewSandbox { pool, labels, wait, life, from } = wanted;
        let options = ClaimOptions { pool: Some(pool), labels, maker: MadeBy::Mcp, from, ..ClaimOptions::default() };
        let (claimed, _) = Claimed::create(cluster, options, wait, life, cancelled).await.map_err(|error| {
            anyhow!("no sandbox was made: {error:#}. list_pools shows what is ready, and delete_sandbox makes room")
        })?;
        let interpreter = Interpreter::new(Audience::Model { kept: KEPT }, None, Vec::new()).into();
        let sandbox = Rc::new(Sandbox { claimed, interpreter });
        self.0.borrow_mut().insert(sandbox.claimed.name.clone(), sandbox.clone());
        Ok(sandbox)
    }

    pub(super) fn get(&self, name: &str) -> Result<Rc<Sandbox>> {
        let sandbox = self.0.borrow().get(name).cloned();
        sandbox.with_context(|| format!("this server has no sandbox {name:.80}; create_sandbox gives you one"))
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        self.get(name)?.claimed.delete().await?;
        self.0.borrow_mut().remove(name);
        Ok(())
    }

    pub(super) async fn delete_all(&self) {
        let names = Vec::from_iter(self.0.borrow().keys().cloned());
        for error in join_all(names.iter().map(|name| self.delete(name))).await.into_iter().filter_map(Result::err) {
            say(format!("warning: a sandbox is left to expire: {error:#}"));
        }
    }
}

impl Sandbox {
    pub(super) async fn find(&self) -> Result<Handle> {
        let error = match self.claimed.find().await {
            Ok(handle) => return Ok(handle),
            Err(error) => error,
        };
        if !self.claimed.exists().await? {
            bail!(
                "sandbox {} has expired or was deleted, with its files; create_sandbox gives you another",
                self.claimed.name
            );
        }
        bail!("{error:#}. Try again in a moment, or else call create_sandbox")
    }

    pub(super) async fn status(&self) -> Result<Value> {
        let exists = self.claimed.exists().await?;
        let (status, message) = match self.find().await {
            Ok(sandbox) if sandbox.pod.is_ready() => ("SandboxReady", LASTS.into()),
            Ok(sandbox) => ("SandboxNotReady", health::of_pod(&sandbox.pod).reason()),
            Err(error) if exists => ("SandboxNotReady", format!("{error:#}")),
            Err(error) => ("SandboxNotFound", format!("{error:#}")),
        };
        Ok(json!({"status": status, "ready": status == "SandboxReady", "message": message}))
    }
}
