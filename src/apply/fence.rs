//! A temporary admission policy that denies new objects, closing the window between a last list and a delete.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{Connection, Detail, Rejection, Write, execute::send};
use crate::{
    finding::Reason,
    object::{Kind, Meta, Object, kinds, random_suffix},
    ownership::judge,
    progress,
};

pub const NAME: &str = "k3d-gpu-fence";
const PROBE: &str = "k3d-gpu.io/probe";
/// API servers reload policies every second.
const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(10);
/// Lets a create that was admitted just before the fence reach storage.
const SETTLE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    /// Denied in every namespace.
    pub kinds: Vec<Kind>,
    /// Every kind is denied in these.
    pub namespaces: Vec<String>,
}

#[derive(Default)]
pub(super) enum Fence {
    #[default]
    Down,
    /// Its objects may exist, but it has not been seen to hold.
    Rising,
    Up(Scope),
    Unavailable,
}

pub fn lift_command() -> String {
    format!("kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy {NAME}")
}

/// The fence's objects, binding first. One that we may not read, we could not have made.
pub(super) async fn standing(cluster: &Connection) -> Result<Vec<Object>> {
    let read = async |kind: Kind| match cluster.get(&kind.named(NAME), Detail::Metadata).await {
        Err(error) if Reason::of(&error) == Reason::Forbidden => Ok(None),
        other => other,
    };
    let (binding, policy) = tokio::try_join!(read(kinds::POLICY_BINDING), read(kinds::POLICY))?;
    Ok(binding.into_iter().chain(policy).filter(|object| judge(object).title().is_some()).collect())
}

impl Fence {
    pub fn holds(&self) -> bool {
        matches!(self, Self::Up(_))
    }

    /// Whether raising it for `scope` would change nothing.
    pub fn settled(&self, scope: &Scope) -> bool {
        match self {
            Self::Up(up) => {
                scope.kinds.iter().all(|it| up.kinds.contains(it))
                    && scope.namespaces.iter().all(|it| up.namespaces.contains(it))
            }
            Self::Unavailable => true,
            Self::Down | Self::Rising => false,
        }
    }

    /// Returns why, where this cluster or user cannot have a fence.
    pub async fn raise(&mut self, cluster: &Connection, scope: &Scope) -> Result<Option<String>> {
        self.lift(cluster).await?;
        *self = Self::Rising;
        let step = progress::Step::start("holding off new objects");
        let probe = format!("{NAME}-{}", random_suffix(10));
        let raised = async {
            for object in objects(scope, &probe) {
                match send(cluster, &Write::create(object), None, false).await {
                    // Our own request, sent twice; if it is someone else's policy, the probe shows that.
                    Ok(_) | Err(Rejection { code: 409, .. }) => {}
                    Err(rejection) => return Err(rejection),
                }
            }
            probe_until(cluster, &probe, true).await
        };
        match raised.await {
            Ok(()) => {
                tokio::time::sleep(SETTLE).await;
                *self = Self::Up(scope.clone());
                step.done();
                Ok(None)
            }
            Err(rejection @ Rejection { code: 403..=408, .. }) => {
                self.lift(cluster).await?;
                *self = Self::Unavailable;
                Ok(Some(rejection.message))
            }
            Err(rejection) => Err(rejection.finding(Reason::WriteFailed, "hold off new objects").into()),
        }
    }

    pub async fn lift(&mut self, cluster: &Connection) -> Result<()> {
        if matches!(self, Self::Down | Self::Unavailable) {
            return Ok(());
        }
        *self = Self::Rising;
        let mut probe = None;
        loop {
            let standing = standing(cluster).await?;
            let Some(title) = standing.first().and_then(|object| judge(object).title().cloned()) else { break };
            probe = standing.last().and_then(|object| object.meta.annotation(PROBE)).map(str::to_owned);
            match send(cluster, &Write::Delete(title), None, false).await {
                Ok(_) | Err(Rejection { code: 409, .. }) => {}
                Err(rejection) => {
                    return Err(rejection
                        .finding(Reason::WriteFailed, format!("lift {NAME} (`{}` does)", lift_command()))
                        .into());
                }
            }
        }
        *self = Self::Down;
        if let Some(probe) = probe {
            // It is gone; this only spares the caller's next create a denial.
            let _ = probe_until(cluster, &probe, false).await;
        }
        Ok(())
    }
}

/// The policy also denies a dry run of one made-up name, so that a probe needs no namespace or CRD of the scope.
async fn probe_until(cluster: &Connection, probe: &str, denied: bool) -> Result<(), Rejection> {
    let write = Write::Create(Object::new(kinds::LEASE.at("kube-system", probe), json!({})));
    let began = std::time::Instant::now();
    while began.elapsed() < TAKES_EFFECT_WITHIN {
        match send(cluster, &write, None, true).await {
            Err(rejection) if !rejection.message.contains("ValidatingAdmissionPolicy") => return Err(rejection),
            answer if answer.is_err() == denied => return Ok(()),
            _ => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
    Err(Rejection { code: 408, message: "the admission policy did not take effect".into() })
}

fn objects(scope: &Scope, probe: &str) -> [Object; 2] {
    let resources: Vec<_> = scope.kinds.iter().map(|kind| format!("{}.{}", kind.plural, kind.group)).collect();
    // A JSON list of strings is a CEL list too.
    let fenced = format!(
        "request.resource.resource + '.' + request.resource.group in {} || request.namespace in {} || \
         (request.dryRun && has(request.name) && request.name == '{probe}')",
        json!(resources),
        json!(scope.namespaces),
    );
    let message = format!("`k3d-gpu sandbox down` is removing agent-sandbox. If none is running: {}", lift_command());
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"], "scope": "Namespaced"});
    let policy = json!({"spec": {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": format!("!({fenced})"), "message": message}],
    }});
    let mut policy = Object::new(kinds::POLICY.named(NAME), policy);
    policy.meta.set_annotation(PROBE, probe);
    [
        policy,
        Object::new(
            kinds::POLICY_BINDING.named(NAME),
            json!({"spec": {"policyName": NAME, "validationActions": ["Deny"]}}),
        ),
    ]
}
