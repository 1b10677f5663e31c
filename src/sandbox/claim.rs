//! Chooses a pool and claims a sandbox of it. A claim that is not renewed expires, so a killed run leaks nothing.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{find, handle, handle::Handle, snapshot::Snapshot};
use crate::{
    api,
    api::{HasConditions, PROFILE_NAMESPACE, READY, SandboxClaim, SandboxWarmPool, keys},
    apply::{Write, delete_own_as_seen, perform},
    finding::{Finding, Reason},
    id::Id,
    k8s::{
        ApiError, Connection, Detail, Meta, Object, PodExt, Readiness, Source, Typed, Wait, Watched, controller_of,
        health, kinds, names::random_suffix,
    },
    ownership::judge,
    sys::{invocation, invocation::user_name},
};

const RENEW_EVERY: Duration = Duration::from_secs(10);
/// A warm sandbox comes well within this time. After it, a wait takes over that can say what is wrong.
const HAND_OVER: Duration = Duration::from_millis(250);
const FINAL_REASONS: [&str; 7] = [
    "WarmPoolNotFound",
    "TemplateNotFound",
    "InvalidMetadata",
    "InvalidConfiguration",
    "ClaimExpired",
    "PodFailed",
    "PodSucceeded",
];

#[derive(Clone, Copy, Default)]
pub(crate) enum MadeBy {
    #[default]
    Run,
    Batch,
    Mcp,
    E2b,
}

#[derive(Default)]
pub(crate) struct ClaimOptions {
    /// With none, the default pool, if that is offered.
    pub(crate) pool: Option<String>,
    /// Makes the GPU pool the default.
    pub(crate) gpu: bool,
    pub(crate) name: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) maker: MadeBy,
    /// The sandbox gets these files. `pool` must be the snapshot's.
    pub(crate) from: Option<Rc<Snapshot>>,
}

pub(crate) struct Claim {
    cluster: Connection,
    options: ClaimOptions,
    /// How long a renewal holds.
    life: Cell<Duration>,
    /// Tells our claim from another that has the chosen name.
    request: String,
    id: RefCell<Option<Id>>,
    /// Spares the release a read.
    watched: RefCell<Option<Watched>>,
    /// What `keep_for` records of the pod that `acquire` gave.
    record: RefCell<Value>,
}

impl Claim {
    pub(crate) fn new(cluster: &Connection, options: ClaimOptions) -> Self {
        Self {
            cluster: cluster.clone(),
            options,
            life: Cell::new(api::RUN_TTL),
            request: random_suffix(12),
            id: RefCell::default(),
            watched: RefCell::default(),
            record: RefCell::new(json!({})),
        }
    }

    pub(crate) fn name(&self) -> String {
        self.id.borrow().as_ref().map(|id| id.name.clone()).unwrap_or_default()
    }

    fn lifecycle(&self, life: Duration) -> Value {
        let expiry = self.cluster.now().saturating_add(life).unwrap_or(jiff::Timestamp::MAX);
        json!({"shutdownTime": format!("{expiry:.0}"), "shutdownPolicy": "Delete"})
    }

    /// Also sets our clock by the API server's, on which the claim will expire.
    pub(crate) async fn choose_pool(&self) -> Result<Id> {
        let ClaimOptions { pool: named, gpu, .. } = &self.options;
        let name = named.as_deref().unwrap_or(if *gpu { api::GPU_POOL } else { api::CPU_POOL });
        let chosen = match self.cluster.get(&api::POOL.at(PROFILE_NAMESPACE, name), Detail::Metadata).await? {
            Some(pool) if named.is_none() => check_offered(&pool.meta).map(|()| Some(pool.id.name))?,
            None if named.is_none() && !gpu => only_pool(&self.cluster).await?,
            pool => pool.map(|pool| pool.id.name),
        };
        let next_step = match name {
            api::CPU_POOL => "`k3d-gpu sandbox up` makes it",
            api::GPU_POOL => "`k3d-gpu sandbox up --gpu` makes it",
            _ => "`k3d-gpu sandbox pools` lists those that it has",
        };
        let chosen = chosen.with_context(|| format!("{} has no pool {name}; {next_step}", self.cluster.name))?;
        Ok(api::POOL.at(PROFILE_NAMESPACE, &chosen))
    }

    pub(crate) async fn acquire(&self) -> Result<Handle> {
        let pool = self.choose_pool().await?;
        loop {
            let claim = self.create(&pool.name).await?;
            self.cluster.dial_for_exec();
            if let Some(sandbox) = self.renewing(self.sandbox(claim, &pool)).await? {
                let pod = find::of_sandbox(&self.cluster, PROFILE_NAMESPACE, &sandbox).await?;
                let pod = pod.context("the sandbox was deleted at once")?;
                self.record.replace(handle::file_holders(&pod));
                if let Some(snapshot) = &self.options.from {
                    self.renewing(snapshot.restore(&pod)).await?;
                }
                return Ok(pod);
            }
            self.release().await?;
        }
    }

    async fn create(&self, pool: &str) -> Result<Object> {
        let name = self.options.name.clone().unwrap_or_else(|| format!("sb-{}", random_suffix(8)));
        let id = api::CLAIM.at(PROFILE_NAMESPACE, &name);
        let spec = json!({"warmPoolRef": {"name": pool}, "lifecycle": self.lifecycle(api::RUN_TTL)});
        let mut claim = Object::new(id.clone(), json!({"spec": spec}));
        claim.meta.labels = Some(self.options.labels.clone());
        let command = match self.options.maker {
            MadeBy::Run => "run",
            MadeBy::Batch => "batch",
            MadeBy::Mcp => "mcp",
            MadeBy::E2b => "e2b",
        };
        claim.meta.set_annotation(keys::MADE_BY, &format!("{command} by {}", invocation::user_name()));
        let is_taken =
            || anyhow::anyhow!("there is a sandbox {name} already; choose another --name, or remove that one");
        if self.options.name.is_some() {
            claim.meta.set_annotation(keys::REQUEST, &self.request);
            // One that an earlier claim of this name left is on its way out.
            let sandbox = self.cluster.get(&api::SANDBOX.at(PROFILE_NAMESPACE, &name), Detail::Metadata).await?;
            let is_in_the_way = |it: Object| controller_of(&it.meta).is_none_or(|owner| owner.name != name);
            anyhow::ensure!(!sandbox.is_some_and(is_in_the_way), is_taken());
        }
        self.id.replace(Some(id.clone()));
        match perform(&self.cluster, &Write::create(claim)).await {
            Ok(created) => created.context("the server did not answer with the claim"),
            // It may be our own request, sent twice.
            Err(ApiError { code: 409, .. }) => {
                let live = self.cluster.get(&id, Detail::Whole).await?.context("the claim was deleted; try again")?;
                anyhow::ensure!(self.is_ours(&live), is_taken());
                Ok(live)
            }
            Err(rejection) => bail!(rejection.finding(Reason::WriteFailed, "claim a sandbox")),
        }
    }

    /// Nobody else has a name that was drawn.
    fn is_ours(&self, claim: &Object) -> bool {
        self.options.name.is_none() || claim.meta.annotation(keys::REQUEST) == Some(&self.request)
    }

    /// The name of the claim's ready Sandbox; `None` if it would be quicker to claim again.
    async fn sandbox(&self, created: Object, pool: &Id) -> Result<Option<String>> {
        let ready_one = |claim: &SandboxClaim| claim.sandbox_name().filter(|_| claim.is(READY)).map(String::from);
        let id = &created.id.clone();
        let watched = Watched::new(&self.cluster, created);
        let answered = watched.once(|claim| claim.condition(READY).is_some(), HAND_OVER).await;
        self.watched.replace(Some(watched));
        if let Some(name) = answered.and_then(|claim| ready_one(&claim.read().ok()?)) {
            return Ok(Some(name));
        }
        let view = assigned(id.clone()).met(&self.cluster).await?;
        let claim = view.read::<SandboxClaim>(id).context("the claim was deleted")?;
        if let Some(name) = ready_one(claim) {
            return Ok(Some(name));
        }
        let pod = kinds::POD.at(PROFILE_NAMESPACE, claim.sandbox_name().unwrap_or_default());
        let view = started_or_outrun(id.clone(), pod, pool.clone()).met(&self.cluster).await?;
        Ok(view.read(id).and_then(ready_one))
    }

    pub(crate) async fn renewing<T>(&self, work: impl Future<Output = T>) -> T {
        let renew = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                // Several tries fit in its life; if all fail, the command's end tells the user.
                let _ = self.renew().await;
            }
        };
        tokio::select! { outcome = work => outcome, never = renew => never }
    }

    async fn renew(&self) -> Result<()> {
        self.patch(json!({"spec": {"lifecycle": self.lifecycle(self.life.get())}})).await
    }

    /// Renews it for `life`, and calls `pause`, during which nothing else will.
    pub(crate) async fn extend_during(&self, life: Duration, pause: impl FnOnce()) {
        self.life.set(life);
        // If it fails, the last renewal still holds.
        let _ = self.renew().await;
        pause();
        self.life.set(api::RUN_TTL);
    }

    /// With no `life`, until it is removed.
    pub(crate) async fn keep_for(&self, life: Option<Duration>) -> Result<()> {
        // Times are in whole seconds, and so is what we know of the server's clock.
        let lifecycle = life.map(|life| self.lifecycle(life + Duration::from_secs(1)));
        let patch = json!({"metadata": {"annotations": *self.record.borrow()}, "spec": {"lifecycle": lifecycle}});
        self.patch(patch).await.context("cannot keep the sandbox, so it will expire")
    }

    async fn patch(&self, patch: Value) -> Result<()> {
        let cluster = self.cluster.within(RENEW_EVERY);
        let id = self.id.borrow().clone().context("no sandbox is claimed")?;
        loop {
            let live = cluster.get(&id, Detail::Metadata).await?;
            let title = live.and_then(|live| judge(&live).title().cloned()).context("the claim is no longer ours")?;
            match perform(&cluster, &Write::Patch(title, patch.clone())).await {
                Err(ApiError { code: 409, .. }) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    pub(crate) async fn release(&self) -> Result<()> {
        let Some(id) = self.id.take() else { return Ok(()) };
        let cluster = self.cluster.within(RENEW_EVERY);
        let seen = match self.watched.take() {
            Some(watched) => Some(watched.newest()),
            None => cluster.get(&id, Detail::Metadata).await?.filter(|live| self.is_ours(live)),
        };
        let Some(seen) = seen else { return Ok(()) };
        delete_own_as_seen(&cluster, seen).await
    }
}

fn assigned(id: Id) -> Wait {
    let wait = Wait::new("a sandbox", vec![Source::one(&id)], move |view| match view.read::<SandboxClaim>(&id) {
        Some(claim) if claim.sandbox_name().is_some() => Readiness::Met,
        Some(claim) => not_ready(claim),
        None => Readiness::Vanished(id.clone()),
    });
    wait.discreet()
}

/// Also met when a warm sandbox holds the very CPU or GPU that ours is waiting for.
fn started_or_outrun(id: Id, pod: Id, pool: Id) -> Wait {
    let sources = [&id, &pod, &pool].map(Source::one).into();
    let wait = Wait::new("a sandbox to start", sources, move |view| {
        let Some(claim) = view.read::<SandboxClaim>(&id) else { return Readiness::Vanished(id.clone()) };
        if claim.is(READY) {
            return Readiness::Met;
        }
        let Some(pod) = view.read::<Pod>(&pod) else { return not_ready(claim) };
        if pod.is_unschedulable() && view.read::<SandboxWarmPool>(&pool).is_some_and(|pool| pool.ready_replicas() > 0) {
            return Readiness::Met;
        }
        match health::of_pod(pod) {
            Readiness::Stuck(why) if pod.is_unschedulable() => Readiness::Waiting(pod.id(), why.evidence),
            Readiness::Met => not_ready(claim),
            unready => unready,
        }
    });
    wait.discreet()
}

fn not_ready(claim: &SandboxClaim) -> Readiness {
    let Some(ready) = claim.condition(READY) else {
        return Readiness::Waiting(claim.id(), "no controller has answered; see `k3d-gpu sandbox status`".into());
    };
    let why = format!("{}: {}", ready.reason, ready.message);
    if FINAL_REASONS.contains(&ready.reason.as_str()) {
        Readiness::Stuck(Finding::about(
            &claim.id(),
            Reason::Unhealthy,
            why + "; `k3d-gpu sandbox up` repairs the pool",
        ))
    } else {
        Readiness::Waiting(claim.id(), why)
    }
}

/// Whether it may be taken without being named: not if it is another user's and has a network, a key or volumes. Nor if it
/// is there only to run another pool's `setup`.
pub(crate) fn is_offered(pool: &ObjectMeta) -> bool {
    let is_plain = [keys::NETWORK, keys::VOLUMES].iter().all(|key| pool.annotation(key).is_none());
    let is_own = pool.annotation(keys::APPLIED_BY).is_none_or(|user| user == user_name());
    (is_plain || is_own) && pool.annotation(keys::SETS_UP).is_none()
}

/// Fails for a pool that is not offered.
fn check_offered(pool: &ObjectMeta) -> Result<()> {
    let name = pool.name.as_deref().unwrap_or_default();
    let user = pool.annotation(keys::APPLIED_BY).unwrap_or_default();
    ensure!(
        is_offered(pool),
        "pool {name} is user {user}'s, and has their network, key or volumes; to use it all the same, name it with --pool {name}"
    );
    Ok(())
}

/// For a cluster without the default pool. Another's pool is taken only by its name.
pub(crate) async fn only_pool(cluster: &Connection) -> Result<Option<String>> {
    // The missing default is the news, whatever keeps us from looking further.
    let pools = cluster.list_if_defined(&Source::within(&api::POOL, PROFILE_NAMESPACE)).await.unwrap_or_default();
    let ours = pools.into_iter().filter(|pool| judge(pool).title().is_some());
    let (offered, withheld): (Vec<_>, Vec<_>) = ours.partition(|pool| is_offered(&pool.meta));
    let mut names = Vec::from_iter(offered.into_iter().map(|pool| pool.id.name));
    match (names.len(), withheld.first()) {
        (0, Some(pool)) => check_offered(&pool.meta).map(|()| None),
        (0 | 1, _) => Ok(names.pop()),
        _ => bail!("{} has several pools; name one with --pool: {}", cluster.name, names.join(", ")),
    }
}
