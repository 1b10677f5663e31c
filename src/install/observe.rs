//! Reads the objects that a command may touch, and every controller in the cluster.

use anyhow::Result;
use futures::future::try_join_all;

use super::Install;
use crate::{
    api,
    apply::{Detail, Source},
    finding::Reason,
    object::{Id, Object, kinds},
    ownership::{Installation, is_controller},
};

fn binding_ids() -> [Id; 2] {
    [api::CONTROLLER.into(), format!("{}-extensions", api::CONTROLLER)]
        .map(|name: String| kinds::CLUSTER_ROLE_BINDING.named(&name))
}

/// The controller and the CRDs.
pub fn core_ids() -> Vec<Id> {
    api::KINDS.iter().map(api::crd_id).chain([api::controller_id()]).collect()
}

impl Install {
    /// Those of the controller's namespace. A user who may not read them can still install.
    pub(super) async fn limit_ranges(&self) -> Result<Vec<Object>> {
        match self.cluster.list_whole(&Source::within(&kinds::LIMIT_RANGE, api::SYSTEM_NAMESPACE)).await {
            Err(error) if Reason::of(&error) == Reason::Forbidden => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    /// `crds` says how much of the CRDs to read: their schemas are most of the bytes.
    pub(super) async fn observe(&self, ids: &[Id], crds: Detail) -> Result<Installation> {
        let (cluster, bindings) = (&self.cluster, binding_ids());
        let get = async |id: &Id| cluster.get(id, if id.kind == kinds::CRD { crds } else { Detail::Whole }).await;
        let named =
            try_join_all(ids.iter().filter(|id| !bindings.contains(id) && **id != api::controller_id()).map(&get));
        let controllers = async {
            let bindings: Vec<Object> = try_join_all(bindings.iter().map(&get)).await?.into_iter().flatten().collect();
            let bound = Vec::from_iter(&bindings);
            let keep = |it: Object| (it.id == api::controller_id() || is_controller(&it, &bound)).then_some(it);
            let sources = [kinds::DEPLOYMENT, kinds::STATEFUL_SET].map(|kind| Source::all(&kind));
            let workloads =
                try_join_all(sources.iter().map(|source| cluster.list(source, Detail::Whole, keep))).await?;
            anyhow::Ok((workloads.concat(), bindings))
        };
        let (named, (workloads, bindings)) = tokio::try_join!(named, controllers)?;
        let (own, rivals): (Vec<_>, Vec<_>) = workloads.into_iter().partition(|it| it.id == api::controller_id());
        let objects = named.into_iter().flatten().chain(bindings).chain(own).collect();
        Ok(Installation::judge(objects, rivals, &self.manifest.ids(), &self.manifest.pins))
    }
}
