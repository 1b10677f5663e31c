//! The writes that give a Sandbox its pod, Service and volume claims. Pure.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    observed::Observed,
    status::{EXPIRED, status_delay},
};
use crate::{
    api::{FailedPodPolicy, HasConditions, READY, Sandbox, ShutdownPolicy, VolumeTemplate, keys},
    daemons::controller::{
        action::{Action, Verb, difference, with_owner},
        cache::Cached,
        conditions::Failure,
        pod_template,
    },
    k8s::{Meta, Phase, Typed, covers, items, kinds},
};

pub(super) fn decide(observed: &Observed, now: Timestamp) -> Result<Vec<Action>, Failure> {
    let sandbox = &*observed.sandbox;
    let live_pods = observed.pods.iter().filter(|pod| !pod.metadata.terminating());
    let mut actions = Vec::new();
    if observed.has_expired(now) {
        // Watchers must see why before the children go.
        if sandbox.condition(READY).is_some_and(|ready| ready.reason == EXPIRED) {
            actions.extend(live_pods.map(|pod| Action::delete(&**pod)));
            actions.extend(observed.own_service().map(Action::delete));
            if sandbox.spec.shutdown_policy == ShutdownPolicy::Delete {
                actions.push(Action::delete(sandbox));
            }
        }
        return Ok(actions);
    }
    if observed.suspended() {
        actions.extend(live_pods.map(|pod| Action::delete(&**pod)));
        actions.extend(record_pod(sandbox, None));
    } else {
        actions.extend(keep_pod(observed)?);
        // Held back like the status, so that a client's update of a Sandbox that it has just made meets no conflict.
        if let Some(pod) = observed.only_pod().filter(|pod| !pod.metadata.terminating())
            && status_delay(observed, now).is_none()
        {
            actions.extend(record_pod(sandbox, pod.metadata.name.as_deref()));
        }
    }
    actions.extend(keep_service(observed)?);
    Ok(actions)
}

fn record_pod(sandbox: &Sandbox, name: Option<&str>) -> Option<Action> {
    let patch = json!({"metadata": {"annotations": {keys::POD_NAME: name}}});
    (sandbox.metadata.annotation(keys::POD_NAME) != name)
        .then(|| Action::patch_any_version(sandbox, Verb::Patch, patch))
}

fn keep_pod(observed: &Observed) -> Result<Vec<Action>, Failure> {
    let sandbox = &*observed.sandbox;
    let recreate = sandbox.spec.blueprint.failed_pod_policy == FailedPodPolicy::Recreate;
    Ok(match (observed.pods.as_slice(), &observed.unowned_pod) {
        ([], Some(unowned_pod)) => vec![adopt(observed, &**unowned_pod)?],
        ([], None) => {
            let mut actions = Vec::new();
            for entry in &sandbox.spec.blueprint.volume_claim_templates {
                actions.extend(keep_volume(observed, entry)?);
            }
            actions.push(create_pod(sandbox));
            actions
        }
        ([pod], _) if pod.metadata.terminating() => Vec::new(),
        ([pod], _) if recreate && pod.status.phase == Phase::Failed => vec![Action::delete(&**pod)],
        ([pod], _) => {
            let now = pod.marks();
            let wanted = pod_template::wanted_on_pod(sandbox, now.clone());
            let patch = json!({"metadata": pod_template::metadata_patch(&now, &wanted)});
            Vec::from_iter((now != wanted).then(|| Action::patch_any_version(&**pod, Verb::Patch, patch)))
        }
        _ => Vec::new(),
    })
}

fn adopt<T: Cached>(observed: &Observed, child: &T) -> Result<Action, Failure> {
    let meta = child.meta();
    let hash = observed.name_hash();
    let offered = meta.label(keys::ADOPTABLE) == Some("true") || meta.label(keys::NAME_HASH) == Some(&hash);
    if meta.controller().is_some() || !offered {
        let id = child.id();
        return Err(
            anyhow!("{id} is not owned by this sandbox, nor ownerless and labelled {}=true", keys::ADOPTABLE).into()
        );
    }
    let owners = with_owner(meta, &*observed.sandbox);
    Ok(Action::patch(child, json!({"metadata": {"ownerReferences": owners, "labels": {keys::NAME_HASH: hash}}})))
}

pub(super) fn volume_name(entry: &VolumeTemplate, sandbox: &Sandbox) -> String {
    format!("{}-{}", entry.metadata.name, sandbox.name())
}

fn keep_volume(observed: &Observed, entry: &VolumeTemplate) -> Result<Option<Action>, Failure> {
    let name = volume_name(entry, &observed.sandbox);
    match observed.volumes.iter().find(|volume| volume.name() == name) {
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
    let body = json!({"metadata": pod_template::wanted_on_pod(sandbox, Default::default()), "spec": spec});
    Action::create(sandbox, &kinds::POD, sandbox.name(), body)
}

fn keep_service(observed: &Observed) -> Result<Option<Action>, Failure> {
    let sandbox = &*observed.sandbox;
    let labels = json!({keys::NAME_HASH: observed.name_hash()});
    Ok(match (sandbox.spec.blueprint.service, observed.service.as_deref()) {
        (Some(true), None) => {
            let spec = json!({"clusterIP": "None", "selector": labels, "ports": ports(sandbox)?});
            let body = json!({"metadata": {"labels": labels}, "spec": spec});
            Some(Action::create(sandbox, &kinds::SERVICE, sandbox.name(), body))
        }
        (Some(true), Some(service)) if !observed.owns(service) => Some(adopt(observed, service)?),
        (_, None) => None,
        (_, Some(service)) if !observed.owns(service) || service.metadata.terminating() => None,
        (Some(false), Some(service)) => Some(Action::delete(service)),
        (_, Some(service)) => {
            let ports = ports(sandbox)?;
            let selector = &service.spec["selector"];
            let labelled = service.metadata.label(keys::NAME_HASH) == Some(&observed.name_hash());
            let right = labelled && *selector == labels && items(&service.spec["ports"]).len() == items(&ports).len();
            let spec = json!({"selector": difference(selector, &labels), "ports": ports});
            (!right || !covers(&service.spec["ports"], &ports))
                .then(|| Action::patch(service, json!({"metadata": {"labels": labels}, "spec": spec})))
        }
    })
}

fn ports(sandbox: &Sandbox) -> Result<Value> {
    let spec = sandbox.spec.blueprint.pod_template.spec.read()?;
    let sidecars = spec.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
    let mut unique = BTreeMap::<_, Value>::new();
    for port in spec.containers.iter().chain(sidecars).flat_map(|container| container.ports.iter().flatten()) {
        let number = port.container_port;
        let protocol = port.protocol.as_deref().unwrap_or("TCP");
        let name = match port.name.as_deref() {
            Some(name) if !name.is_empty() && !unique.values().any(|other| other["name"] == name) => name.to_owned(),
            _ => format!("p-{number}-{}", protocol.to_lowercase()),
        };
        unique.entry((number, protocol)).or_insert(json!({"name": name, "port": number, "protocol": protocol}));
    }
    Ok(unique.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemons::controller::fixtures::*;

    #[track_caller]
    fn check(observed: Observed, expected: &str) {
        let writes = decide(&observed, NOW).map_or("failure".into(), |actions| summary(&actions));
        assert_eq!(writes, expected);
    }

    #[test]
    fn a_sandbox_has_one_pod() {
        let failed = || pod(json!({"status": {"phase": "Failed"}}));
        let labelled = spec(json!({"podTemplate": {"metadata": {"labels": {"a": "b"}}}}));
        check(observed_with(&[], &[]), "Create Pod one");
        check(observed_with(&[], &[pod(same())]), "");
        check(observed_with(&[], &[pod(going())]), "");
        check(observed_with(&[], &[pod(same()), pod(same())]), "");
        check(observed_with(&[labelled], &[pod(same())]), "Patch Pod one");
        check(observed_with(&[], &[failed()]), "");
        check(observed_with(&[spec(json!({"failedPodPolicy": "Recreate"}))], &[failed()]), "Delete Pod one");
    }

    #[test]
    fn a_new_sandbox_names_its_pod_only_once_it_has_something_to_say() {
        let unrecorded = |seconds| [json!({"metadata": {"annotations": null}}), created(seconds)];
        let starting = || pod(json!({"status": null}));
        check(observed_with(&unrecorded(0), &[]), "Create Pod one");
        check(observed_with(&unrecorded(0), &[starting()]), "");
        check(observed_with(&unrecorded(0), &[pod(same())]), "Patch Sandbox one");
        check(observed_with(&unrecorded(4), &[starting()]), "Patch Sandbox one");
    }

    #[test]
    fn only_what_is_offered_and_ownerless_is_adopted() {
        let offered = || json!({"metadata": {"labels": {keys::ADOPTABLE: "true"}}});
        let stored = spec(json!({"volumeClaimTemplates": [{"metadata": {"name": "v"}, "spec": {}}]}));
        let stored = || observed_with(std::slice::from_ref(&stored), &[]);
        check(stored(), "Create PersistentVolumeClaim v-one, Create Pod one");
        for (changes, is_adopted) in
            [(vec![offered()], true), (vec![], false), (vec![offered(), owned_by("other")], false)]
        {
            let unowned_pod = Some(object("one", &[changes.clone(), vec![spec(same())]].concat()));
            check(
                Observed { unowned_pod, ..observed_with(&[], &[]) },
                if is_adopted { "Patch Pod one" } else { "failure" },
            );

            let expected = if is_adopted { "Patch PersistentVolumeClaim v-one, Create Pod one" } else { "failure" };
            check(Observed { volumes: vec![object("v-one", &changes)], ..stored() }, expected);
        }
    }

    #[test]
    fn a_service_is_made_and_removed_only_when_asked_for() {
        for (wanted, found, expected) in [
            (Some(true), None, "Create Service one"),
            (Some(true), service("one"), ""),
            (Some(true), service("other"), "failure"),
            (None, None, ""),
            (None, service("one"), ""),
            (Some(false), service("one"), "Delete Service one"),
            (Some(false), service("other"), ""),
        ] {
            let observed = observed_with(&[spec(json!({"service": wanted}))], &[pod(same())]);
            check(Observed { service: found, ..observed }, expected);
        }
    }

    #[test]
    fn suspension_and_expiry_remove_only_the_sandboxs_own() {
        let pods = &[pod(same())];
        let suspended = || spec(json!({"operatingMode": "Suspended"}));
        check(observed_with(&[suspended()], pods), "Delete Pod one, Patch Sandbox one");
        check(
            Observed { unowned_pod: Some(pod(owned_by("other"))), ..observed_with(&[suspended()], &[]) },
            "Patch Sandbox one",
        );

        let due = |policy| spec(json!({"shutdownTime": ago(0), "shutdownPolicy": policy}));
        let said = || condition(READY, "False", EXPIRED, 0);
        let retained = || observed_with(&[due("Retain"), said()], pods);
        check(observed_with(&[due("Delete"), ready()], pods), "");
        check(observed_with(&[due("Delete"), said()], pods), "Delete Pod one, Delete Sandbox one");
        check(Observed { service: service("one"), ..retained() }, "Delete Pod one, Delete Service one");
        check(Observed { service: service("other"), ..retained() }, "Delete Pod one");
    }
}
