//! Starts one pod of a changed template before the change is written. A controller ends the old sandboxes first, so a
//! change that cannot start would leave the pool with none.

use std::{cell::RefCell, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::OwnerReference};
use serde_json::{Value, json};

use super::validate;
use crate::{
    api,
    api::{PROFILE_NAMESPACE, PoolSpec, SandboxTemplate, abilities::GPU},
    apply::{Plan, Write, create, delete, dry_run},
    finding::{Finding, Reason},
    id::Id,
    k8s::{Connection, ContainerExt, Detail, Meta, Object, Wait, amount, health, kinds, names::random_suffix, text},
    ownership::{Installation, Title, title_below},
    pool::{
        description::PoolState,
        network::{CHECK_CONTAINER, CHECK_VARIABLE},
    },
};

const CLEAN_UP_WITHIN: Duration = Duration::from_secs(15);
const RESERVED: [&str; 3] = ["cpu", "memory", GPU];

/// A pool of ours that a plan leaves in place, changed or not.
pub(crate) struct Revision<'a> {
    pub(crate) pool: &'a str,
    pub(crate) old: PoolState<'a>,
    pub(crate) new: PoolState<'a>,
}

pub(super) fn revisions<'a>(live: &'a Installation, plan: &'a Plan) -> Vec<Revision<'a>> {
    let after = |id: &Id| validate::written(plan).find(|object| object.id == *id).or(live.object(id));
    let revision = |pool: &'a Object| {
        Some(Revision {
            pool: &pool.id.name,
            old: state_of(pool, |id| live.object(id))?,
            new: state_of(after(&pool.id)?, after)?,
        })
    };
    live.all_of(api::POOL).filter(|pool| live.title(&pool.id).is_some()).filter_map(revision).collect()
}

fn state_of<'a>(pool: &Object, find: impl Fn(&Id) -> Option<&'a Object>) -> Option<PoolState<'a>> {
    let spec = pool.read_spec::<PoolSpec>().ok()?;
    let template = find(&api::TEMPLATE.at(PROFILE_NAMESPACE, &spec.sandbox_template_ref.name))?;
    Some(PoolState { template, replicas: spec.replicas })
}

/// Of one run, which may plan several times.
#[derive(Default)]
pub(crate) struct Trials {
    /// The pod templates that need no other trial.
    settled: RefCell<Vec<Value>>,
    /// Each with the title to the template that owns it.
    pods: RefCell<Vec<(Id, Title)>>,
    pub(crate) warnings: RefCell<Vec<String>>,
}

impl Trials {
    /// Returns why each pool that cannot start does not.
    pub(crate) async fn run(
        &self,
        cluster: &Connection,
        live: &Installation,
        plan: &Plan,
        revisions: &[Revision<'_>],
    ) -> Result<Vec<Finding>> {
        // A profile of the user's may bring an account or a ConfigMap, without which its pods cannot start.
        let is_known = |id: &Id| {
            let is_for_gateway = api::gateway_ids().contains(id) || id.name.starts_with(&api::secret_of_pool("").name);
            [api::TEMPLATE, api::POOL, kinds::NETWORK_POLICY].contains(&id.kind) || is_for_gateway
        };
        let brings_more =
            |write: &Write| matches!(write, Write::Create(it) if it.id.is_in(PROFILE_NAMESPACE) && !is_known(&it.id));
        if plan.writes().any(brings_more) {
            return Ok(Vec::new());
        }
        let trials = revisions.iter().filter(|it| self.is_due(it)).filter_map(|revision| {
            let title = live.title(&revision.old.template.id)?;
            Some(self.try_one(cluster, revision, title))
        });
        let problems = try_join_all(trials).await;
        self.clean_up(cluster).await;
        Ok(problems?.into_iter().flatten().collect())
    }

    fn is_due(&self, Revision { old, new, .. }: &Revision) -> bool {
        let is_changed = old.template.at("/spec/podTemplate") != new.template.at("/spec/podTemplate");
        is_changed && new.replicas > 0 && !self.settled.borrow().contains(new.template.at("/spec/podTemplate"))
    }

    async fn try_one(&self, cluster: &Connection, revision: &Revision<'_>, owner: &Title) -> Result<Option<Finding>> {
        let Revision { pool, old, new } = revision;
        let pod = pod_for(new.template, old, owner, cluster.timeout());
        let id = pod.id.clone();
        self.pods.borrow_mut().push((id.clone(), owner.clone()));
        let failure = match create(cluster, pod).await {
            Ok(()) => {
                health::pod_ready(&format!("a test pod of pool {pool}"), id).met(cluster).await.err().map(Finding::from)
            }
            Err(rejection) => {
                let as_before = Write::create(pod_for(old.template, old, owner, cluster.timeout()));
                if dry_run(cluster, &as_before).await.is_ok() {
                    Some(Finding::about(
                        &new.template.id,
                        Reason::WriteFailed,
                        format!("its pods are rejected: {rejection}"),
                    ))
                } else {
                    self.warnings
                        .borrow_mut()
                        .push(format!("the change to pool {pool} was not tried first: {rejection}"));
                    None
                }
            }
        };
        if failure.is_none() {
            self.settled.borrow_mut().push(new.template.at("/spec/podTemplate").clone());
        }
        Ok(failure)
    }

    /// A pod that stays ends at its deadline, and goes with its template.
    pub(super) async fn clean_up(&self, cluster: &Connection) {
        let cluster = cluster.within(CLEAN_UP_WITHIN);
        let pods = self.pods.borrow().clone();
        if let Err(error) = try_join_all(pods.iter().map(|(id, owner)| remove(&cluster, id, owner))).await {
            self.warnings.borrow_mut().push(format!("a test pod is left to end by itself: {error:#}"));
        }
        self.pods.take();
    }
}

/// Waits for one that holds room which the pool is about to need.
async fn remove(cluster: &Connection, id: &Id, owner: &Title) -> Result<()> {
    let Some(live) = cluster.get(id, Detail::Whole).await? else { return Ok(()) };
    let Some(title) = title_below(owner, &live) else { return Ok(()) };
    delete(cluster, title, async |now| Ok(title_below(owner, &now))).await?;
    let containers = live.read::<Pod>()?.spec.unwrap_or_default().containers;
    let holds_room = containers.iter().any(|it| RESERVED.iter().any(|resource| amount(it.request_of(resource)) > 0.0));
    if holds_room && let Some(gone) = Wait::gone(vec![(id.clone(), live.meta.uid().into())], false) {
        gone.met(cluster).await?;
    }
    Ok(())
}

/// It reserves only what it needs beyond the room that the old sandboxes will leave. It does not check its network:
/// on a cluster that enforces none, the old sandboxes must not go on serving.
fn pod_for(template: &Object, old: &PoolState, owner: &Title, timeout: Duration) -> Object {
    let name = format!("{:.50}-trial-{}", template.id.name, random_suffix(5));
    let mut pod = validate::pod_of(template, &name);
    let Id { kind, name: owners_name, .. } = owner.id();
    pod.meta.owner_references = Some(vec![OwnerReference {
        api_version: kind.api_version(),
        kind: kind.name.to_string(),
        name: owners_name.clone(),
        uid: owner.uid().into(),
        ..OwnerReference::default()
    }]);
    pod.merge(&json!({"spec": {"activeDeadlineSeconds": timeout.as_secs() + 60}}));

    if let Some(containers) = pod.body.pointer_mut("/spec/initContainers").and_then(Value::as_array_mut) {
        containers.retain(|container| container["name"] != CHECK_CONTAINER);
    }

    let before = old
        .template
        .read::<SandboxTemplate>()
        .ok()
        .and_then(|it| it.spec.blueprint.own_container())
        .unwrap_or_default();
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in pod.body.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            for resource in RESERVED {
                reserve_less(container, resource, amount(before.request_of(resource)) * f64::from(old.replicas));
            }
            if let Some(variables) = container.get_mut("env").and_then(Value::as_array_mut) {
                variables.retain(|variable| variable["name"] != CHECK_VARIABLE);
            }
        }
    }
    pod
}

fn reserve_less(container: &mut Value, resource: &str, freed: f64) {
    let asked = amount(Some(text(&container["resources"]["requests"][resource])));
    if asked == 0.0 || freed == 0.0 {
        return;
    }
    let rest = (asked - freed).max(0.0);
    let patch = match resource {
        // Its request must equal its limit.
        GPU => json!({"requests": {GPU: format!("{rest:.0}")}, "limits": {GPU: format!("{rest:.0}")}}),
        "cpu" => json!({"requests": {resource: format!("{:.0}m", rest * 1000.0)}}),
        _ => json!({"requests": {resource: format!("{rest:.0}")}}),
    };
    json_patch::merge(container, &json!({"resources": patch}));
}
