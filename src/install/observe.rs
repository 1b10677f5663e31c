//! Reads the objects that a command may touch, and every controller in the cluster.

use anyhow::Result;
use futures::future::try_join_all;

use super::manifest::Manifest;
use crate::{
    api,
    apply::Report,
    id::Id,
    k8s::{Connection, Detail, Object, Source, kinds},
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
    /// All that the manifest, the router and the profile may consist of.
    pub(super) fn ids(&self) -> Vec<Id> {
        [self.manifest.ids_with_router(), self.profile.ids()].concat()
    }

    /// `none`, `k3d-gpu` or `other`, with the evidence for `other` as what is kept.
    pub(crate) async fn owner(&self) -> Result<Report> {
        let live = observe(self, &core_ids(), Detail::Metadata).await?;
        let kept = [live.foreign_controllers(), live.foreign_crds(false)].concat();
        Ok(Report { kept, ..Report::default() }.with("owner", live.owner()))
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
