//! All that `down` could destroy along with what it deletes.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::StreamExt;

use crate::{
    api,
    api::{PROFILE_NAMESPACE, SYSTEM_NAMESPACE, keys},
    finding::{Finding, unless_forbidden},
    id::{Id, Kind},
    install::{
        crd,
        observe::{Install, core_ids, observe},
    },
    k8s::{Connection, Detail, Meta, Object, Source, deletable_kinds, kinds},
    ownership::{Installation, LABEL, ObjectSummary},
    pool::profile::ids_of_pool,
};

const BELOW_CLAIMS: [Kind; 2] = [kinds::POD, kinds::VOLUME_CLAIM];

#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    pub(crate) objects: Vec<ObjectSummary>,
    /// The kinds that `objects` holds in full.
    pub(crate) listed: Vec<Kind>,
    pub(crate) failures: Vec<Finding>,
}

impl Contents {
    /// What these and `more` hold of one namespace.
    pub(super) fn joined_with(&self, more: &Self, namespace: &str) -> Self {
        let objects = self.objects.iter().chain(&more.objects).filter(|object| object.id.is_in(namespace));
        let listed = [&self.listed[..], &more.listed].concat();
        Self { objects: objects.cloned().collect(), listed, failures: Vec::new() }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    /// The sandbox objects in the profile's namespace, and in all others.
    pub(crate) beside_profile: Contents,
    pub(crate) elsewhere: Contents,
    /// The objects of other kinds in the two namespaces.
    pub(crate) profile_namespace: Contents,
    pub(crate) system_namespace: Contents,
    /// What discovery could not tell.
    pub(crate) undiscovered: Vec<String>,
}

impl Inventory {
    pub(crate) fn failures(&self) -> impl Iterator<Item = &Finding> {
        let areas = [&self.beside_profile, &self.elsewhere, &self.profile_namespace, &self.system_namespace];
        areas.into_iter().flat_map(|area| &area.failures)
    }
}

pub(crate) struct Snapshot {
    pub(crate) live: Installation,
    pub(crate) inventory: Inventory,
    /// The profile's objects, and those of every other pool and of the gateway.
    pub(crate) profile: Vec<Id>,
}

pub(crate) async fn take(install: &Install) -> Result<Snapshot> {
    let ((mut live, inventory), policies) = tokio::try_join!(list_all(install), our_policies(&install.cluster))?;
    let mut names = BTreeSet::from_iter(policies.iter().filter_map(pool_of));
    let marked = inventory.beside_profile.objects.iter().filter(|object| object.is_marked_as_pool);
    names.extend(marked.map(|object| object.id.name.clone()));
    let mut profile = BTreeSet::from_iter(install.profile.ids());
    profile.extend(names.iter().flat_map(|name| ids_of_pool(name)));
    profile.extend(api::gateway_ids().into_iter().filter(|_| has_gateway(&policies)));
    let profile = Vec::from_iter(profile);
    if profile.len() > install.profile.ids().len() {
        live = observe(install, &[install.manifest.ids_with_router(), profile.clone()].concat(), Detail::Whole).await?;
    }
    Ok(Snapshot { live, inventory, profile })
}

/// Enough for one pool, whose objects are `ids`: nothing outside its namespace goes with it.
pub(super) async fn take_for_pool(install: &Install, mut ids: Vec<Id>) -> Result<Snapshot> {
    let cluster = &install.cluster;
    if has_gateway(&our_policies(cluster).await?) {
        ids.extend(api::gateway_ids());
    }
    let live = observe(install, &[core_ids(), ids.clone()].concat(), Detail::Whole).await?;
    let within = |kinds: &[Kind]| kinds.iter().map(|kind| Source::within(kind, PROFILE_NAMESPACE)).collect();
    let (beside_profile, profile_namespace) = tokio::join!(
        contents(cluster, within(&sandbox_kinds(&live)), Detail::Whole),
        contents(cluster, within(&BELOW_CLAIMS), Detail::Metadata)
    );
    Ok(Snapshot {
        live,
        inventory: Inventory { beside_profile, profile_namespace, ..Inventory::default() },
        profile: ids,
    })
}

/// A run that was killed may have left no more of a pool or of the gateway than its policy. Whoever may not list policies
/// finds the pools by their templates.
async fn our_policies(cluster: &Connection) -> Result<Vec<Object>> {
    let source = Source { labels: LABEL.into(), ..Source::within(&kinds::NETWORK_POLICY, PROFILE_NAMESPACE) };
    unless_forbidden(cluster.list(&source, Detail::Metadata, Some).await)
}

fn pool_of(policy: &Object) -> Option<String> {
    let name = policy.meta.label(keys::POOL)?;
    (api::policy_of_pool(name) == policy.id).then(|| name.to_owned())
}

fn has_gateway(policies: &[Object]) -> bool {
    policies.iter().any(|policy| policy.id == api::gateway_id(&kinds::NETWORK_POLICY))
}

async fn list_all(install: &Install) -> Result<(Installation, Inventory)> {
    let ids = install.ids();
    let mut live = observe(install, &ids, Detail::Whole).await?;
    loop {
        let inventory = list(&install.cluster, &live).await;
        if inventory.beside_profile.failures.is_empty() && inventory.elsewhere.failures.is_empty() {
            return Ok((live, inventory));
        }
        // Another run may have deleted a CRD since we read it.
        let listed = sandbox_kinds(&live).len();
        let now = observe(install, &ids, Detail::Whole).await?;
        if sandbox_kinds(&now).len() >= listed {
            return Ok((live, inventory));
        }
        live = now;
    }
}

/// A CRD that is terminating takes its objects along whatever we do.
fn sandbox_kinds(live: &Installation) -> Vec<Kind> {
    let kind = |kind: Kind| {
        let crd = live.object(&api::crd_id(&kind)).filter(|crd| !crd.meta.terminating())?;
        Some(Kind { version: crd::listing_version(crd).to_owned().into(), ..kind })
    };
    api::KINDS.into_iter().filter_map(kind).collect()
}

async fn list(cluster: &Connection, live: &Installation) -> Inventory {
    let sandbox_kinds = sandbox_kinds(live);
    let beside = sandbox_kinds.iter().map(|kind| Source::within(kind, PROFILE_NAMESPACE));
    let elsewhere = sandbox_kinds
        .iter()
        .map(|kind| Source { fields: format!("metadata.namespace!={PROFILE_NAMESPACE}"), ..Source::all(kind) });
    let (beside_profile, elsewhere, of_namespaces) = tokio::join!(
        contents(cluster, beside.collect(), Detail::Whole),
        contents(cluster, elsewhere.collect(), Detail::Metadata),
        list_namespaces(cluster, live)
    );
    Inventory { beside_profile, elsewhere, ..of_namespaces }
}

/// Only a namespace that we might delete needs to be read in full.
async fn list_namespaces(cluster: &Connection, live: &Installation) -> Inventory {
    let is_ours = |name| live.title(&kinds::NAMESPACE.named(name)).is_some();
    let mut all = Vec::new();
    let mut undiscovered = Vec::new();
    if is_ours(PROFILE_NAMESPACE) || is_ours(SYSTEM_NAMESPACE) {
        (all, undiscovered) = deletable_kinds(cluster).await;
    }
    all.retain(|kind| !kinds::EVENTS.contains(kind) && !api::KINDS.contains(kind));
    let read = async |name, at_least: &[Kind]| {
        if live.object(&kinds::NAMESPACE.named(name)).is_none() {
            return Contents::default();
        }
        let more = all.iter().filter(|kind| is_ours(name) && !at_least.contains(kind));
        let sources = at_least.iter().chain(more).map(|kind| Source::within(kind, name));
        contents(cluster, sources.collect(), Detail::Metadata).await
    };
    let below_claims = BELOW_CLAIMS;
    let workloads = kinds::WORKLOADS;
    let (profile_namespace, system_namespace) =
        tokio::join!(read(PROFILE_NAMESPACE, &below_claims), read(SYSTEM_NAMESPACE, &workloads));
    Inventory { profile_namespace, system_namespace, undiscovered, ..Inventory::default() }
}

async fn contents(cluster: &Connection, sources: Vec<Source>, detail: Detail) -> Contents {
    let list = async |source: Source| {
        (cluster.list(&source, detail, |object| Some(ObjectSummary::new(object))).await, source.kind)
    };
    let mut lists = futures::stream::iter(sources).map(list).buffered(16);
    let mut contents = Contents::default();
    while let Some((outcome, kind)) = lists.next().await {
        match outcome {
            Ok(objects) => {
                contents.objects.extend(objects);
                contents.listed.push(kind);
            }
            Err(error) => contents.failures.push(error.into()),
        }
    }
    contents
}
