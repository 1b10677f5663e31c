//! Reads the objects that a command may touch, and every controller in the cluster.

use anyhow::Result;
use futures::future::try_join_all;

use super::manifest::Manifest;
use crate::{
    api,
    apply::Write,
    finding::Reason,
    id::Id,
    k8s::{Connection, Detail, Meta, Object, Source, is_served, kinds},
    ownership::{Installation, is_controller},
    pool::profile::Profile,
};

/// What a command works on: one cluster, one manifest and one profile.
pub(crate) struct Install {
    pub(crate) cluster: Connection,
    pub(crate) manifest: Manifest,
    pub(crate) profile: Profile,
}

impl Install {
    /// All that the manifest and the profile may consist of.
    pub(super) fn ids(&self) -> Vec<Id> {
        [self.manifest.ids(), self.profile.ids()].concat()
    }
}

fn binding_ids() -> [Id; 2] {
    [api::CONTROLLER.into(), format!("{}-extensions", api::CONTROLLER)]
        .map(|name: String| kinds::CLUSTER_ROLE_BINDING.named(&name))
}

/// The controller and the CRDs.
pub(crate) fn core_ids() -> Vec<Id> {
    api::KINDS.iter().map(api::crd_id).chain([api::controller_id()]).collect()
}

/// Those of the controller's namespace. A user who may not read them can still install.
pub(super) async fn limit_ranges(cluster: &Connection) -> Result<Vec<Object>> {
    list_if_allowed(cluster, &Source::within(&kinds::LIMIT_RANGE, api::SYSTEM_NAMESPACE)).await
}

/// Before Kubernetes 1.33, and for a user who may not read them, there are none.
pub(super) async fn service_ranges(cluster: &Connection) -> Result<Vec<Object>> {
    if !is_served(cluster, &kinds::SERVICE_RANGE).await? {
        return Ok(Vec::new());
    }
    list_if_allowed(cluster, &Source::all(&kinds::SERVICE_RANGE)).await
}

/// Where the API server listens. There are none for a user who may not read them.
pub(super) async fn api_endpoints(cluster: &Connection) -> Result<Vec<Object>> {
    list_if_allowed(cluster, &Source::one(&kinds::ENDPOINT_SLICE.at("default", "kubernetes"))).await
}

async fn list_if_allowed(cluster: &Connection, source: &Source) -> Result<Vec<Object>> {
    match cluster.list_whole(source).await {
        Err(error) if Reason::of(&error) == Reason::Forbidden => Ok(Vec::new()),
        outcome => outcome,
    }
}

/// `crds` says how much of the CRDs to read: their schemas are most of the bytes.
pub(crate) async fn observe(install: &Install, ids: &[Id], crds: Detail) -> Result<Installation> {
    let cluster = &install.cluster;
    let read_anyway = [&binding_ids()[..], &[api::controller_id()]].concat();
    let get = async |id: &Id| cluster.get(id, if id.kind == kinds::CRD { crds } else { Detail::Whole }).await;
    let named = try_join_all(ids.iter().filter(|id| !read_anyway.contains(id)).map(&get));
    let (named, found) = tokio::try_join!(named, controllers(cluster))?;
    let (own, others): (Vec<_>, Vec<_>) = found.workloads.into_iter().partition(|it| it.id == api::controller_id());
    let objects = named.into_iter().flatten().chain(found.bindings).chain(own).collect();
    Ok(Installation::judge(objects, others, &install.manifest.ids(), &install.manifest.pins))
}

struct Controllers {
    workloads: Vec<Object>,
    /// They give the controller its rights, and so show one that runs an image of another name.
    bindings: Vec<Object>,
}

async fn controllers(cluster: &Connection) -> Result<Controllers> {
    let bindings = try_join_all(binding_ids().map(async |id| cluster.get(&id, Detail::Whole).await)).await?;
    let bindings = Vec::from_iter(bindings.into_iter().flatten());
    let bound = Vec::from_iter(&bindings);
    let keep = |it: Object| (it.id == api::controller_id() || is_controller(&it, &bound)).then_some(it);
    let sources = [kinds::DEPLOYMENT, kinds::STATEFUL_SET].map(|kind| Source::all(&kind));
    let workloads = try_join_all(sources.iter().map(|source| cluster.list(source, Detail::Whole, keep))).await?;
    Ok(Controllers { workloads: workloads.concat(), bindings })
}

/// What is ours only by its company is labelled first, since the changes that follow may end that company.
pub(super) fn labels(ids: &[Id], live: &Installation) -> Vec<Write> {
    ids.iter()
        .filter_map(|id| Write::label(live.object(id).filter(|it| !it.meta.terminating())?, live.title(id)?))
        .collect()
}

pub(super) fn loan_endings(live: &Installation) -> Vec<Write> {
    live.loans_to_end().into_iter().map(|(loan, patch)| Write::Widen(loan, patch)).collect()
}
