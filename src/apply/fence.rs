//! A temporary admission policy that denies new objects, closing the window between a last list and a delete.

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, bail};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    lock,
    lock::Lock,
    plan::Scope,
    send::{dry_run, perform},
    write::Write,
};
use crate::{
    finding::{Reason, unless_forbidden},
    id::Kind,
    k8s::{ApiError, Connection, Detail, Meta, Object, RENEW_EVERY, TimeUnchanged, kinds, names::random_suffix},
    ownership::judge,
    sys::progress,
};

/// Changes while the run lives, for other runs that cannot go by the lock.
const HEARTBEAT: &str = "k3d-gpu.io/heartbeat";
/// Lets a create that was admitted just before the fence reach storage.
const SETTLE: Duration = Duration::from_millis(250);
pub(super) const NAME: &str = "k3d-gpu-fence";
const PROBE: &str = "k3d-gpu.io/probe";
/// The run that raised it.
const HOLDER: &str = "k3d-gpu.io/holder";
/// Present if that run could not have the lock.
const UNLOCKED: &str = "k3d-gpu.io/unlocked";
/// API servers reload policies every second.
const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
enum FenceState {
    #[default]
    Down,
    /// Its objects may exist.
    Rising(Probe),
    /// Its objects exist, but no denial has shown that they hold.
    Unproven(Probe, Scope),
    Up(Probe, Scope),
    Unavailable,
}

/// This run's own fence.
#[derive(Default)]
pub(super) struct Fence(RefCell<FenceState>);

/// The objects of any run's fence, binding first. One that we may not read, we could not have made.
pub(super) async fn existing(cluster: &Connection) -> Result<Vec<Object>> {
    let read = async |kind: Kind| unless_forbidden(cluster.get(&kind.named(NAME), Detail::Metadata).await);
    let (binding, policy) = tokio::try_join!(read(kinds::POLICY_BINDING), read(kinds::POLICY))?;
    Ok(binding.into_iter().chain(policy).filter(|object| judge(object).title().is_some()).collect())
}

/// Does nothing to an object that has changed since it was read.
async fn delete(cluster: &Connection, object: &Object) -> Result<()> {
    let Some(title) = judge(object).title().cloned() else { return Ok(()) };
    match perform(cluster, &Write::Delete(title)).await {
        Ok(_) | Err(ApiError { code: 409, .. }) => Ok(()),
        Err(rejection) => {
            bail!(rejection.finding(Reason::WriteFailed, format!("remove {NAME} (`{}` does)", lift_command())))
        }
    }
}

/// The fence is gone; this only spares the caller's next create a denial.
async fn await_lifted(cluster: &Connection, probe: &Probe) {
    let _ = probe.becomes(cluster, false).await;
}

/// Waits until no other run's fence stands, and lifts one only when its run is shown to be dead. Returns whether it did.
pub(super) async fn await_other_fences(cluster: &Connection, lock: &Lock) -> Result<bool> {
    let step = progress::Activity::start("waiting for another run's admission policy to be removed");
    let mut unchanged = TimeUnchanged::default();
    let mut probe = None;
    let mut has_lifted = false;
    loop {
        let objects = existing(cluster).await?;
        let (Some(first), Some(policy)) = (objects.first(), objects.last()) else { break };
        probe = Probe::of(policy).or(probe);
        let holder = policy.meta.annotation(HOLDER).unwrap_or("another run");
        // That run had the lock that is now ours, so it has ended or has been silent for long enough.
        let has_lost_lock = lock.is_held() && policy.meta.annotation(UNLOCKED).is_none();
        if has_lost_lock || lock::has_ended(holder) || unchanged.of(&policy.meta) >= lock::DURATION {
            lock.confirm(cluster).await?;
            delete(cluster, first).await?;
            has_lifted = true;
            continue;
        }
        let pause = Duration::from_millis(200);
        if Instant::now() + 2 * pause >= cluster.deadline {
            bail!(lock::gave_up(&policy.id, &lock::held_by(holder)));
        }
        step.detail(&lock::held_by(holder));
        sleep(pause).await;
    }
    if let Some(probe) = probe {
        await_lifted(cluster, &probe).await;
    }
    Ok(has_lifted)
}

impl Fence {
    fn state(&self) -> FenceState {
        self.0.borrow().clone()
    }

    fn probe(&self) -> Option<Probe> {
        match self.state() {
            FenceState::Rising(probe) | FenceState::Unproven(probe, _) | FenceState::Up(probe, _) => Some(probe),
            FenceState::Down | FenceState::Unavailable => None,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.state(), FenceState::Up(..))
    }

    /// Whether raising it for `scope` would change nothing.
    pub(super) fn settled(&self, scope: &Scope) -> bool {
        match self.state() {
            FenceState::Up(_, raised) | FenceState::Unproven(_, raised) => raised.includes(scope),
            FenceState::Unavailable => true,
            FenceState::Down | FenceState::Rising(_) => false,
        }
    }

    /// Anyone may have lifted it, as its own message tells them how. If so, it must be raised again.
    pub(super) async fn still_holds(&self, cluster: &Connection) -> Result<bool> {
        let FenceState::Up(probe, _) = self.state() else { return Ok(false) };
        let existing = existing(cluster).await?;
        let is_whole = existing.iter().filter(|object| Probe::of(object).as_ref() == Some(&probe)).count() == 2;
        if !is_whole {
            self.0.replace(FenceState::Rising(probe));
        }
        Ok(is_whole)
    }

    /// Returns a reason if the fence cannot be relied on.
    pub(super) async fn raise(&self, cluster: &Connection, lock: &Lock, scope: &Scope) -> Result<Option<String>> {
        self.lift(cluster).await?;
        await_other_fences(cluster, lock).await?;
        lock.confirm(cluster).await?;
        let step = progress::Activity::start("blocking new objects");
        let failed = |rejection: ApiError| rejection.finding(Reason::WriteFailed, "block new objects");
        let probe = Probe::new();
        self.0.replace(FenceState::Rising(probe.clone()));
        for object in probe.objects(scope, lock.is_held()) {
            let id = object.id.clone();
            match perform(cluster, &Write::create(object)).await {
                Ok(_) => {}
                Err(ApiError { code: 409, .. }) => match cluster.get(&id, Detail::Metadata).await? {
                    // Our own request, sent twice.
                    Some(live) if Probe::of(&live).as_ref() == Some(&probe) => {}
                    Some(live) if judge(&live).title().is_none() => {
                        return self.go_without(cluster, format!("{id} is someone else's")).await;
                    }
                    // Another run was quicker. The next plan asks for the fence again.
                    _ => return Ok(None),
                },
                Err(ApiError { code: 400..=408 | 422, message, .. }) => return self.go_without(cluster, message).await,
                Err(rejection) => bail!(failed(rejection)),
            }
        }
        if !probe.becomes(cluster, true).await.map_err(failed)? {
            self.0.replace(FenceState::Unproven(probe, scope.clone()));
            return Ok(Some("the admission policy was not seen to deny anything".into()));
        }
        sleep(SETTLE).await;
        self.0.replace(FenceState::Up(probe, scope.clone()));
        step.done();
        Ok(None)
    }

    async fn go_without(&self, cluster: &Connection, why: String) -> Result<Option<String>> {
        self.lift(cluster).await?;
        self.0.replace(FenceState::Unavailable);
        Ok(Some(why))
    }

    /// Leaves alone a fence that another run has raised meanwhile.
    pub(super) async fn lift(&self, cluster: &Connection) -> Result<()> {
        let Some(probe) = self.probe() else { return Ok(()) };
        self.0.replace(FenceState::Rising(probe.clone()));
        let is_own = |object: &Object| Probe::of(object).as_ref() == Some(&probe);
        let mut has_stood = false;
        while let Some(object) = existing(cluster).await?.into_iter().find(is_own) {
            delete(cluster, &object).await?;
            has_stood = true;
        }
        self.0.replace(FenceState::Down);
        if has_stood {
            await_lifted(cluster, &probe).await;
        }
        Ok(())
    }

    /// Shows that this run lives, for as long as it is awaited.
    pub(super) async fn keep_alive<Never>(&self, cluster: &Connection, lock: &Lock) -> Never {
        loop {
            sleep(RENEW_EVERY).await;
            // If these fail, another run may lift the fence, and `still_holds` finds that out.
            let _ = self.send_heartbeat(&cluster.within(RENEW_EVERY), lock).await;
        }
    }

    async fn send_heartbeat(&self, cluster: &Connection, lock: &Lock) -> Result<()> {
        let Some(probe) = self.probe() else { return Ok(()) };
        let policy = existing(cluster).await?.pop().filter(|policy| Probe::of(policy) == Some(probe));
        if let Some(title) = policy.and_then(|policy| judge(&policy).title().cloned()) {
            lock.confirm(cluster).await?;
            let patch = json!({"metadata": {"annotations": {HEARTBEAT: random_suffix(8)}}});
            perform(cluster, &Write::Patch(title, patch)).await?;
        }
        Ok(())
    }
}

/// A made-up name that one raising of the fence denies too, so that it can be tried with no namespace or CRD of its
/// scope.
#[derive(Clone, PartialEq)]
struct Probe(String);

impl Probe {
    fn new() -> Self {
        Self(format!("{NAME}-{}", random_suffix(10)))
    }

    fn of(object: &Object) -> Option<Self> {
        object.meta.annotation(PROBE).map(|name| Self(name.into()))
    }

    fn denial(&self) -> String {
        format!("`k3d-gpu sandbox down` is removing agent-sandbox ({}). If none is running: {}", self.0, lift_command())
    }

    /// Whether this very fence denies it. The server names one denial only, so where the cluster has a rule of its own
    /// against one kind, the next is tried.
    async fn is_denied(&self, cluster: &Connection) -> Result<bool, ApiError> {
        let name = &self.0;
        let ids = [
            kinds::LEASE.at("kube-system", name),
            kinds::CONFIG_MAP.at("default", name),
            kinds::SERVICE_ACCOUNT.at("default", name),
        ];
        for id in ids {
            match dry_run(cluster, &Write::create(Object::new(id, json!({})))).await {
                Ok(_) => return Ok(false),
                Err(rejection) if rejection.message.contains(&self.denial()) => return Ok(true),
                Err(ApiError { code: 400..500, .. }) => {}
                Err(rejection) => return Err(rejection),
            }
        }
        Ok(false)
    }

    /// Returns whether it came to that in time.
    async fn becomes(&self, cluster: &Connection, denied: bool) -> Result<bool, ApiError> {
        let began = Instant::now();
        while began.elapsed() < TAKES_EFFECT_WITHIN {
            if self.is_denied(cluster).await? == denied {
                return Ok(true);
            }
            tokio::time::sleep(Duration::from_millis(25).max(began.elapsed() / 20)).await;
        }
        Ok(false)
    }

    /// The policy, and then its binding.
    fn objects(&self, scope: &Scope, is_locked: bool) -> [Object; 2] {
        let resources: Vec<_> = scope.kinds.iter().map(|kind| format!("{}.{}", kind.plural, kind.group)).collect();
        // A JSON list of strings is a CEL list too.
        let fenced = format!(
            "request.resource.resource + '.' + request.resource.group in {} || request.namespace in {} || \
             (request.dryRun && has(request.name) && request.name == '{}')",
            json!(resources),
            json!(scope.namespaces),
            self.0,
        );
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"], "scope": "Namespaced"});
        let policy = json!({"spec": {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": format!("!({fenced})"), "message": self.denial()}],
        }});
        let binding = json!({"spec": {"policyName": NAME, "validationActions": ["Deny"]}});
        let mut objects =
            [Object::new(kinds::POLICY.named(NAME), policy), Object::new(kinds::POLICY_BINDING.named(NAME), binding)];
        for object in &mut objects {
            object.meta.set_annotation(PROBE, &self.0);
            object.meta.set_annotation(HOLDER, &lock::identity());
            if !is_locked {
                object.meta.set_annotation(UNLOCKED, "true");
            }
        }
        objects
    }
}

fn lift_command() -> String {
    format!("kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy {NAME}")
}
