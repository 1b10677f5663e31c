//! A Sandbox's children: its pod, Service and volume claims.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    action::{Action, Decision, Verb, difference, until, with_owner},
    cache::{Cached, Key},
    children::{Pod, Service, VolumeClaim},
    conditions::{self, READY},
    context::{Context, code},
    pod_metadata,
    queue::Again,
    sandbox_status::{self, EXPIRED, Trouble},
};
use crate::{
    api::{FailedPodPolicy, OperatingMode, Sandbox, ShutdownPolicy, VolumeTemplate, keys},
    object::{Meta, covers, items, kinds, text},
};

pub struct Observed {
    pub sandbox: Rc<Sandbox>,
    pub pods: Vec<Rc<Pod>>,
    /// A pod that has the wanted name and is not owned.
    pub stranger: Option<Rc<Pod>>,
    pub service: Option<Rc<Service>>,
    /// Read only when there is no pod.
    pub volumes: Vec<Rc<VolumeClaim>>,
}

impl Observed {
    pub fn owns(&self, child: &impl Cached) -> bool {
        child.meta().controller() == Some(self.sandbox.metadata.uid())
    }

    pub fn suspended(&self) -> bool {
        self.sandbox.spec.operating_mode == OperatingMode::Suspended
    }

    pub fn shutdown_time(&self) -> Option<Timestamp> {
        self.sandbox.spec.shutdown_time.as_ref()?.timestamp()
    }

    pub fn name_hash(&self) -> String {
        keys::hash(&self.sandbox.key().name)
    }
}

pub async fn reconcile(context: &Context, key: Key) -> Result<Again> {
    context.handover.give_way().await;
    let Some(observed) = observe(context, &key).await? else { return Ok(None) };
    let report = |trouble: Option<&Trouble>| {
        let status = sandbox_status::status(&observed, trouble, &context.settings.cluster_domain, Timestamp::now());
        Decision::from(Vec::from_iter(Action::status(&*observed.sandbox, observed.sandbox.status.as_ref(), &status)))
    };
    let trouble = match decide(&observed, Timestamp::now()) {
        Ok(actions) => {
            // Admission may undo a patch to a pod. Any other write comes back as a change, and the status follows.
            let changes_surely =
                actions.iter().any(|action| action.verb != Verb::Patch || action.id.kind != kinds::POD);
            match context.carry_out(actions.into()).await {
                Err(error) if code(&error) != Some(409) => Trouble::from(error),
                Ok(_) if !changes_surely => {
                    context.carry_out(report(None)).await?;
                    context.metrics.sandbox_seen(&observed.sandbox, context.caches.sandboxes.get(&key).as_deref());
                    return Ok(observed.shutdown_time().and_then(|time| until(time, Timestamp::now())));
                }
                outcome => return outcome,
            }
        }
        Err(trouble) => trouble,
    };
    context.carry_out(report(Some(&trouble))).await?;
    Err(anyhow!(trouble.message))
}

async fn observe(context: &Context, key: &Key) -> Result<Option<Observed>> {
    let Some(sandbox) = context.caches.sandboxes.get(key).filter(|it| !it.metadata.terminating()) else {
        return Ok(None);
    };
    let pods = context.caches.pods.group(key, sandbox.metadata.uid());
    let service = context.caches.services.get(key);
    let mut observed = Observed { sandbox: sandbox.clone(), pods, stranger: None, service, volumes: Vec::new() };
    if observed.service.is_none() && sandbox.spec.blueprint.service == Some(true) {
        observed.service = context.fetch(key).await?;
    }
    if !observed.pods.is_empty() {
        return Ok(Some(observed));
    }
    // The watch shows only labelled pods.
    let recorded = sandbox.metadata.annotation(keys::POD_NAME).filter(|name| *name != key.name && !name.is_empty());
    for name in recorded.into_iter().chain([&*key.name]) {
        match context.fetch::<Pod>(&key.sibling(name)).await? {
            Some(pod) if observed.owns(&*pod) => observed.pods.push(pod),
            Some(pod) => observed.stranger = Some(pod),
            None => continue,
        }
        break;
    }
    for entry in &sandbox.spec.blueprint.volume_claim_templates {
        observed.volumes.extend(context.fetch(&key.sibling(&volume_name(entry, &sandbox))).await?);
    }
    Ok(Some(observed))
}

fn decide(observed: &Observed, now: Timestamp) -> Result<Vec<Action>, Trouble> {
    let sandbox = &*observed.sandbox;
    let live_pods = observed.pods.iter().filter(|pod| !pod.metadata.terminating());
    let mut actions = Vec::new();
    if observed.shutdown_time().is_some_and(|time| time <= now) {
        // Watchers must see why before the children go.
        if conditions::of_sandbox(sandbox, READY).is_some_and(|ready| ready.reason == EXPIRED) {
            actions.extend(live_pods.map(|pod| Action::delete(&**pod)));
            let service = observed.service.as_deref().filter(|it| observed.owns(*it) && !it.metadata.terminating());
            actions.extend(service.map(Action::delete));
            actions.extend((sandbox.spec.shutdown_policy == ShutdownPolicy::Delete).then(|| Action::delete(sandbox)));
        }
        return Ok(actions);
    }
    if observed.suspended() {
        actions.extend(live_pods.map(|pod| Action::delete(&**pod)));
        actions.extend(record_pod(sandbox, None));
    } else {
        actions.extend(keep_pod(observed)?);
    }
    actions.extend(keep_service(observed)?);
    Ok(actions)
}

fn record_pod(sandbox: &Sandbox, name: Option<&str>) -> Option<Action> {
    let patch = json!({"metadata": {"annotations": {keys::POD_NAME: name}}});
    (sandbox.metadata.annotation(keys::POD_NAME) != name).then(|| Action::amend(sandbox, Verb::Patch, patch))
}

fn keep_pod(observed: &Observed) -> Result<Vec<Action>, Trouble> {
    let sandbox = &*observed.sandbox;
    let recreate = sandbox.spec.blueprint.failed_pod_policy == FailedPodPolicy::Recreate;
    Ok(match (observed.pods.as_slice(), &observed.stranger) {
        ([], Some(stranger)) => vec![adopt(observed, &**stranger)?],
        ([], None) => {
            let mut actions = Vec::new();
            for entry in &sandbox.spec.blueprint.volume_claim_templates {
                actions.extend(keep_volume(observed, entry)?);
            }
            actions.push(create_pod(sandbox));
            actions.extend(record_pod(sandbox, sandbox.metadata.name.as_deref()));
            actions
        }
        ([pod], _) if pod.metadata.terminating() => Vec::new(),
        ([pod], _) if recreate && pod.status.phase == "Failed" => vec![Action::delete(&**pod)],
        ([pod], _) => {
            let now = pod_metadata::of(&pod.metadata);
            let wanted = pod_metadata::wanted(sandbox, now.clone());
            let patch = json!({"metadata": pod_metadata::patch(&now, &wanted)});
            let update = (now != wanted).then(|| Action::amend(&**pod, Verb::Patch, patch));
            update.into_iter().chain(record_pod(sandbox, pod.metadata.name.as_deref())).collect()
        }
        _ => Vec::new(),
    })
}

fn adopt<T: Cached>(observed: &Observed, child: &T) -> Result<Action, Trouble> {
    let (meta, hash) = (child.meta(), observed.name_hash());
    let offered = meta.label(keys::ADOPTABLE) == Some("true") || meta.label(keys::NAME_HASH) == Some(&hash);
    if meta.controller().is_some() || !offered {
        let id = child.key().id(&T::KIND);
        return Err(
            anyhow!("{id} is not owned by this sandbox, nor ownerless and labelled {}=true", keys::ADOPTABLE).into()
        );
    }
    let owners = with_owner(meta, &*observed.sandbox);
    Ok(Action::patch(child, json!({"metadata": {"ownerReferences": owners, "labels": {keys::NAME_HASH: hash}}})))
}

fn volume_name(entry: &VolumeTemplate, sandbox: &Sandbox) -> String {
    format!("{}-{}", entry.metadata.name, sandbox.key().name)
}

fn keep_volume(observed: &Observed, entry: &VolumeTemplate) -> Result<Option<Action>, Trouble> {
    let name = volume_name(entry, &observed.sandbox);
    match observed.volumes.iter().find(|volume| volume.key().name == name) {
        Some(volume) if observed.owns(&**volume) => Ok(None),
        Some(volume) => adopt(observed, &**volume).map(Some),
        None => {
            let mut marks = entry.metadata.marks.clone();
            marks.labels.insert(keys::NAME_HASH.into(), observed.name_hash());
            let body = json!({"metadata": marks, "spec": entry.spec});
            Ok(Some(Action::create(&*observed.sandbox, &kinds::VOLUME_CLAIM, &name, body)))
        }
    }
}

fn create_pod(sandbox: &Sandbox) -> Action {
    let mut spec = sandbox.spec.blueprint.pod_template.spec.value();
    for entry in &sandbox.spec.blueprint.volume_claim_templates {
        let claimed =
            json!({"name": entry.metadata.name, "persistentVolumeClaim": {"claimName": volume_name(entry, sandbox)}});
        let others = items(&spec["volumes"]).iter().filter(|volume| volume["name"] != claimed["name"]);
        let volumes: Vec<_> = others.chain([&claimed]).cloned().collect();
        json_patch::merge(&mut spec, &json!({"volumes": volumes}));
    }
    let body = json!({"metadata": pod_metadata::wanted(sandbox, Default::default()), "spec": spec});
    Action::create(sandbox, &kinds::POD, &sandbox.key().name, body)
}

fn keep_service(observed: &Observed) -> Result<Option<Action>, Trouble> {
    let sandbox = &*observed.sandbox;
    let labels = json!({keys::NAME_HASH: observed.name_hash()});
    Ok(match (sandbox.spec.blueprint.service, observed.service.as_deref()) {
        (Some(true), None) => {
            let spec = json!({"clusterIP": "None", "selector": labels, "ports": ports(sandbox)});
            let body = json!({"metadata": {"labels": labels}, "spec": spec});
            Some(Action::create(sandbox, &kinds::SERVICE, &sandbox.key().name, body))
        }
        (Some(true), Some(service)) if !observed.owns(service) => Some(adopt(observed, service)?),
        (_, None) => None,
        (_, Some(service)) if !observed.owns(service) || service.metadata.terminating() => None,
        (Some(false), Some(service)) => Some(Action::delete(service)),
        (_, Some(service)) => {
            let (ports, selector) = (ports(sandbox), &service.spec["selector"]);
            let labelled = service.metadata.label(keys::NAME_HASH) == Some(&observed.name_hash());
            let right = labelled && *selector == labels && items(&service.spec["ports"]).len() == items(&ports).len();
            let spec = json!({"selector": difference(selector, &labels), "ports": ports});
            (!right || !covers(&service.spec["ports"], &ports))
                .then(|| Action::patch(service, json!({"metadata": {"labels": labels}, "spec": spec})))
        }
    })
}

fn ports(sandbox: &Sandbox) -> Value {
    let spec = sandbox.spec.blueprint.pod_template.spec.value();
    let sidecars = items(&spec["initContainers"]).iter().filter(|container| container["restartPolicy"] == "Always");
    let mut unique = BTreeMap::<_, Value>::new();
    for port in items(&spec["containers"]).iter().chain(sidecars).flat_map(|container| items(&container["ports"])) {
        let (number, protocol) =
            (port["containerPort"].as_i64().unwrap_or(0), port["protocol"].as_str().unwrap_or("TCP"));
        let name = match text(&port["name"]) {
            name if !name.is_empty() && !unique.values().any(|other| other["name"] == name) => name.to_owned(),
            _ => format!("p-{number}-{}", protocol.to_lowercase()),
        };
        unique.entry((number, protocol)).or_insert(json!({"name": name, "port": number, "protocol": protocol}));
    }
    unique.into_values().collect()
}
