//! The sandboxes that this server made. A model gets no other.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, oneshot},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::interpreter::Interpreter;
use crate::{
    api,
    api::{PROFILE_NAMESPACE, SandboxClaim},
    apply::delete_own,
    id::Id,
    k8s::{Connection, Object, PodExt, health, names},
    ownership::{LABEL, judge},
    sandbox::{
        claim::{Claim, ClaimOptions, MadeBy},
        find,
        handle::Handle,
        shell::Shell,
        snapshot::Snapshot,
    },
    sys::progress::say,
};

const RELEASE_WITHIN: Duration = Duration::from_secs(10);
/// A shorter one could run out between two renewals.
pub(super) const SHORTEST_LIFE: Duration = Duration::from_secs(10);
const RENEWALS_IN_A_LIFE: u32 = 5;
pub(super) const LASTS: &str = "it lasts until you delete it or this session ends";

pub(super) struct Claimed {
    pub(super) name: String,
    /// The one that it was made on, even if a later call finds another cluster.
    cluster: Connection,
    /// Ends the renewals.
    is_given_up: CancellationToken,
    pub(super) interpreter: Mutex<Interpreter>,
    pub(super) idle_shell: Cell<Option<Shell>>,
}

#[derive(Default)]
pub(super) struct Claims(RefCell<HashMap<String, Rc<Claimed>>>);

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

/// Claims a sandbox, sends its name, and renews it until it is given up. So it expires only once this process is gone.
async fn claim_and_renew(
    cluster: Connection,
    wanted: NewSandbox,
    cancelled: CancellationToken,
    name: oneshot::Sender<Result<String>>,
    is_given_up: CancellationToken,
) {
    let options = ClaimOptions {
        pool: Some(wanted.pool),
        labels: wanted.labels,
        maker: MadeBy::Mcp,
        from: wanted.from,
        ..ClaimOptions::default()
    };
    let claim = Claim::new(&cluster, options);
    let making = async {
        claim.acquire().await?;
        claim.keep_for(Some(wanted.life)).await
    };
    if let Err(error) = cancelled.run_until_cancelled(making).await.context("cancelled").flatten() {
        // One that cannot be released expires.
        let _ = claim.release().await;
        let _ = name.send(Err(error));
        return;
    }
    if name.send(Ok(claim.name())).is_err() {
        return;
    }
    while is_given_up.run_until_cancelled(sleep(wanted.life / RENEWALS_IN_A_LIFE)).await.is_some() {
        // If all tries in its life fail, the next call tells the model.
        let _ = claim.keep_for(Some(wanted.life)).await;
    }
}

impl Claims {
    pub(super) async fn create(
        &self,
        cluster: &Connection,
        wanted: NewSandbox,
        cancelled: &CancellationToken,
    ) -> Result<Rc<Claimed>> {
        check_labels(&wanted.labels)?;
        let (name, named) = oneshot::channel();
        let is_given_up = CancellationToken::new();
        let queueing = cluster.within(wanted.wait);
        tokio::task::spawn_local(claim_and_renew(queueing, wanted, cancelled.clone(), name, is_given_up.clone()));
        let name = named.await?.map_err(|error| {
            anyhow!("no sandbox was made: {error:#}. list_pools shows what is ready, and delete_sandbox makes room")
        })?;
        let claimed = Rc::new(Claimed {
            name: name.clone(),
            cluster: cluster.clone(),
            is_given_up,
            interpreter: Mutex::default(),
            idle_shell: Cell::default(),
        });
        self.0.borrow_mut().insert(name, claimed.clone());
        Ok(claimed)
    }

    pub(super) fn get(&self, name: &str) -> Result<Rc<Claimed>> {
        let claimed = self.0.borrow().get(name).cloned();
        claimed.with_context(|| format!("this server has no sandbox {name:.80}; create_sandbox gives you one"))
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        let claimed = self.get(name)?;
        claimed.is_given_up.cancel();
        delete_own(&claimed.cluster.within(RELEASE_WITHIN), &claimed.id()).await?;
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

impl Claimed {
    fn id(&self) -> Id {
        api::CLAIM.at(PROFILE_NAMESPACE, &self.name)
    }

    pub(super) fn cluster(&self) -> Connection {
        self.cluster.afresh()
    }

    async fn claim(&self) -> Result<Option<SandboxClaim>> {
        self.cluster().get_as(&self.id()).await
    }

    pub(super) async fn find(&self) -> Result<Handle> {
        let error = match find::named(&self.cluster(), &self.name).await {
            Ok(kept) => return Ok(kept.handle),
            Err(error) => error,
        };
        if self.claim().await?.is_none() {
            bail!("sandbox {} has expired or was deleted, with its files; create_sandbox gives you another", self.name);
        }
        bail!("{error:#}. Try again in a moment, or else call create_sandbox")
    }

    pub(super) async fn status(&self) -> Result<Value> {
        let claim = self.claim().await?;
        let (status, message) = match self.find().await {
            Ok(sandbox) if sandbox.pod.is_ready() => ("SandboxReady", LASTS.into()),
            Ok(sandbox) => ("SandboxNotReady", health::of_pod(&sandbox.pod).reason()),
            Err(error) if claim.is_some() => ("SandboxNotReady", format!("{error:#}")),
            Err(error) => ("SandboxNotFound", format!("{error:#}")),
        };
        Ok(json!({"status": status, "ready": status == "SandboxReady", "message": message}))
    }
}
