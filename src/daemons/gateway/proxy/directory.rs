//! Who is at which address, and what each pool may reach. A sandbox has no right to change either.

use std::{collections::HashMap, fmt::Debug, net::IpAddr, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Resource, ResourceExt,
    api::DynamicObject,
    runtime::{watcher, watcher::Event},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::{
    api,
    api::{PROFILE_NAMESPACE, abilities::GPU, keys},
    daemons::gateway::{
        endpoint::ModelEndpoint,
        rules::{Rules, SandboxRules},
    },
    id::Kind,
    k8s::{Connection, ContainerExt, Meta, PodExt, kinds},
    ownership::{LABEL, US},
    sys::progress::say,
};

/// Until a watch works again, a rule that was taken away would still hold.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SandboxPod {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) pool: String,
    pub(super) is_from_file: bool,
    /// The names of its pool's NetworkPolicy and Secret.
    pub(super) policy: String,
    pub(super) secret: String,
    /// Its pool's, when it was made. A pod of version 0.2 has no record of them.
    pub(super) first_rules: Option<Arc<Rules>>,
}

/// What a pool's NetworkPolicy states.
#[derive(PartialEq)]
pub(super) struct PoolRules {
    pub(super) now: Arc<Rules>,
    /// For the pods that have no record of their own.
    pub(super) first: Arc<Rules>,
}

/// Each map is by the name of the object that it is read from, and is `None` until that kind has been listed.
#[derive(Default)]
pub(super) struct Directory {
    pub(super) pods: Option<HashMap<String, SandboxPod>>,
    pub(super) rules: Option<HashMap<String, PoolRules>>,
    pub(super) endpoints: Option<HashMap<String, Arc<ModelEndpoint>>>,
}

impl Directory {
    pub(super) fn is_complete(&self) -> bool {
        self.pods.is_some() && self.rules.is_some() && self.endpoints.is_some()
    }

    /// `None` also while two pods are said to have the address.
    pub(super) fn pod_at(&self, address: IpAddr) -> Option<&SandboxPod> {
        let mut there = self.pods.as_ref()?.values().filter(|pod| pod.addresses.contains(&address));
        there.next().filter(|_| there.next().is_none())
    }

    /// Nothing is allowed to a pod that has gone or changed.
    pub(super) fn rules_of(&self, pod: &SandboxPod) -> SandboxRules {
        let is_current = self.pods.as_ref().is_some_and(|pods| pods.get(&pod.name) == Some(pod));
        let of_pool = self.rules.as_ref().and_then(|rules| rules.get(&pod.policy));
        let Some(PoolRules { now, first }) = of_pool.filter(|_| is_current) else { return SandboxRules::default() };
        SandboxRules { now: now.clone(), at_start: pod.first_rules.as_ref().unwrap_or(first).clone() }
    }

    /// A sandbox's prompts go only to the endpoint that it was made for, and never with another project's key.
    pub(super) fn endpoint_of(&self, pod: &SandboxPod) -> Result<Arc<ModelEndpoint>, String> {
        let SandboxRules { now, at_start } = self.rules_of(pod);
        let pool = &pod.pool;
        let endpoint = self.endpoints.as_ref().and_then(|endpoints| endpoints.get(&pod.secret));
        let Some(endpoint) = endpoint.filter(|_| now.model.is_some()) else {
            let way = if pod.is_from_file { "add `model` to it" } else { "`k3d-gpu sandbox up --remote` gives it one" };
            return Err(format!("pool {pool} has no model; {way}"));
        };
        let is_the_same = match &at_start.model_id {
            Some(id) => *id == endpoint.id(),
            None => at_start.model == now.model,
        };
        if !is_the_same {
            return Err(format!("pool {pool} got its present model after this sandbox was made; claim a new one"));
        }
        Ok(endpoint.clone())
    }
}

/// Keeps the directory as the cluster has it. Never returns.
pub(super) async fn watch_cluster(cluster: &Connection, directory: &watch::Sender<Directory>) {
    let of_kind = |kind: Kind| {
        Api::<DynamicObject>::namespaced_with(cluster.client.clone(), PROFILE_NAMESPACE, &kind.api_resource())
    };
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), PROFILE_NAMESPACE);
    let ours = format!("{LABEL}={US}");
    let endpoint = |secret: &DynamicObject| ModelEndpoint::of_secret(&secret.data["data"]).map(Arc::new);
    tokio::join!(
        reflect(pods, keys::NAME_HASH, sandbox_pod, directory, |it| &mut it.pods),
        reflect(of_kind(kinds::NETWORK_POLICY), &ours, pool_rules, directory, |it| &mut it.rules),
        reflect(of_kind(kinds::SECRET), &ours, endpoint, directory, |it| &mut it.endpoints),
    );
}

async fn reflect<K, V: PartialEq>(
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
fn sandbox_pod(pod: &Pod) -> Option<SandboxPod> {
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
    Some(SandboxPod {
        name: pod.name_any(),
        uid: pod.metadata.uid().into(),
        addresses: pod.status.as_ref()?.pod_ips.iter().flatten().filter_map(|it| it.ip.parse().ok()).collect(),
        pool: pool.into(),
        is_from_file: api::is_from_pool_file(&pod.metadata),
        policy,
        secret,
        first_rules: Rules::of_pod(pod).map(Arc::new),
    })
}

fn pool_rules(policy: &DynamicObject) -> Option<PoolRules> {
    let now = Rules::of(&policy.metadata)?;
    Some(PoolRules { first: Rules::first_of(&policy.metadata).into(), now: now.into() })
}
