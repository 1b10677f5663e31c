//! Keeps the directory as the cluster has it.

use std::{collections::HashMap, fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{EnvVar, Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::DynamicObject,
    runtime::{watcher, watcher::Event},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{
    directory::{Directory, Member, PoolRules},
    endpoint::ModelEndpoint,
    rules::Rules,
};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, abilities::GPU, keys, own_container},
    id::Kind,
    k8s::{Connection, ContainerFacts, Meta, PodFacts, kinds},
    ownership::{LABEL, US},
    sys::progress::say,
};

/// Until a watch works again, a rule that was taken away would still hold.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Never returns.
pub(super) async fn follow(cluster: &Connection, directory: &watch::Sender<Directory>) {
    let of_kind = |kind: Kind| {
        Api::<DynamicObject>::namespaced_with(cluster.client.clone(), PROFILE_NAMESPACE, &kind.api_resource())
    };
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), PROFILE_NAMESPACE);
    let ours = format!("{LABEL}={US}");
    let endpoint = |secret: &DynamicObject| ModelEndpoint::of_secret(&secret.data["data"]).map(Arc::new);
    tokio::join!(
        mirror(pods, keys::NAME_HASH, member, directory, |it| &mut it.members),
        mirror(of_kind(kinds::NETWORK_POLICY), &ours, pool_rules, directory, |it| &mut it.rules),
        mirror(of_kind(kinds::SECRET), &ours, endpoint, directory, |it| &mut it.endpoints),
    );
}

async fn mirror<K, V: PartialEq>(
    api: Api<K>,
    labels: &str,
    read: fn(&K) -> Option<V>,
    directory: &watch::Sender<Directory>,
    part: fn(&mut Directory) -> &mut Option<HashMap<String, V>>,
) where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let set = |name: String, value: Option<V>| {
        directory.send_if_modified(|directory| {
            let map = part(directory).get_or_insert_default();
            let old = map.remove(&name);
            let is_changed = old != value;
            map.extend(value.map(|value| (name, value)));
            is_changed
        });
    };
    let mut listed = HashMap::new();
    let mut events = watcher(api, watcher::Config::default().labels(labels)).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => listed.extend(read(&object).map(|value| (object.name_any(), value))),
            Ok(Event::InitDone) => directory.send_modify(|it| *part(it) = Some(std::mem::take(&mut listed))),
            Ok(Event::Apply(object)) => set(object.name_any(), read(&object)),
            Ok(Event::Delete(object)) => set(object.name_any(), None),
            Err(error) => {
                say(format!("a watch failed, and starts again: {error}"));
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

/// A pod that is ending has no rights, since its address is about to be another's.
fn member(pod: &Pod) -> Option<Member> {
    let is_on_nodes_network = pod.spec.as_ref()?.host_network == Some(true);
    if pod.metadata.terminating() || pod.has_ended() || is_on_nodes_network {
        return None;
    }
    let has_gpu = pod.containers().iter().any(|container| container.limit_of(GPU).is_some());
    let (pool, policy, secret) = match pod.metadata.label(keys::POOL) {
        Some(pool) => (pool, api::policy_of_pool(pool).name, api::secret_of_pool(pool).name),
        // As version 0.2 left the pools of the flags, until the next `sandbox up`.
        None if pod.metadata.label(keys::SHARES_POLICY) == Some("true") => {
            (if has_gpu { api::GPU_POOL } else { api::CPU_POOL }, api::SHARED_POLICY.into(), api::REMOTE_SECRET.into())
        }
        None => return None,
    };
    let record = own_container(pod.containers())?.variable(keys::NETWORK_VARIABLE);
    let read = |record: &EnvVar| serde_json::from_str(record.value.as_ref()?).ok();
    Some(Member {
        pod: pod.name_any(),
        uid: pod.metadata.uid().into(),
        addresses: pod.status.as_ref()?.pod_ips.iter().flatten().filter_map(|it| it.ip.parse().ok()).collect(),
        pool: pool.into(),
        is_from_file: api::is_from_pool_file(&pod.metadata),
        policy,
        secret,
        first_rules: record.map(|record| Arc::new(read(record).unwrap_or_default())),
    })
}

fn pool_rules(policy: &DynamicObject) -> Option<PoolRules> {
    let now = Rules::of(&policy.metadata)?;
    Some(PoolRules { first: Rules::first_of(&policy.metadata).into(), now: now.into() })
}
