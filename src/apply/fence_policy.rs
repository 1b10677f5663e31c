//! The fence's two objects, and the probe that shows whether they hold.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::{lock, plan::Scope, send::rehearse, write::Write};
use crate::k8s::{connection::Connection, error::ApiError, kinds, meta::Meta, names::random_suffix, object::Object};

pub(super) const NAME: &str = "k3d-gpu-fence";
const PROBE: &str = "k3d-gpu.io/probe";
/// The run that raised it.
pub(super) const HOLDER: &str = "k3d-gpu.io/holder";
/// Present if that run could not have the lock.
pub(super) const UNLOCKED: &str = "k3d-gpu.io/unlocked";
/// API servers reload policies every second.
const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(10);

/// A made-up name that one raising of the fence denies too, so that it can be tried with no namespace or CRD of its
/// scope.
#[derive(Clone, PartialEq)]
pub(super) struct Probe(String);

impl Probe {
    pub(super) fn new() -> Self {
        Self(format!("{NAME}-{}", random_suffix(10)))
    }

    pub(super) fn of(object: &Object) -> Option<Self> {
        object.meta.annotation(PROBE).map(|name| Self(name.into()))
    }

    fn denial(&self) -> String {
        format!("`k3d-gpu sandbox down` is removing agent-sandbox ({}). If none is running: {}", self.0, lift_command())
    }

    /// Whether this very fence denies it. The server names one denial only, so where the cluster has a rule of its own
    /// against one kind, the next is tried.
    pub(super) async fn is_denied(&self, cluster: &Connection) -> Result<bool, ApiError> {
        let name = &self.0;
        let ids = [
            kinds::LEASE.at("kube-system", name),
            kinds::CONFIG_MAP.at("default", name),
            kinds::SERVICE_ACCOUNT.at("default", name),
        ];
        for id in ids {
            match rehearse(cluster, &Write::create(Object::new(id, json!({})))).await {
                Ok(_) => return Ok(false),
                Err(rejection) if rejection.message.contains(&self.denial()) => return Ok(true),
                Err(ApiError { code: 400..500, .. }) => {}
                Err(rejection) => return Err(rejection),
            }
        }
        Ok(false)
    }

    /// Returns whether it came to that in time.
    pub(super) async fn becomes(&self, cluster: &Connection, denied: bool) -> Result<bool, ApiError> {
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
    pub(super) fn objects(&self, scope: &Scope, is_locked: bool) -> [Object; 2] {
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

pub(super) fn lift_command() -> String {
    format!("kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy {NAME}")
}
