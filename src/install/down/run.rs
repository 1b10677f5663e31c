//! `sandbox down`: take an inventory, plan, and hand the plan to `apply`.

use anyhow::Result;

use super::{
    inventory,
    inventory::Snapshot,
    plan,
    plan::{plan_down, plan_pool_down},
    removal::Caller,
};
use crate::{
    apply::{Mode, Report, converge},
    install::observe::{Install, core_ids, observe},
    k8s::Detail,
    sys::{invocation::user_name, signal::Stop},
};

impl Install {
    pub(crate) async fn down(&self, force: bool, mode: Mode, stop: &mut Stop) -> Report {
        converge(&self.cluster, mode, stop, async || {
            let Snapshot { live, inventory, profile } = inventory::take(self).await?;
            Ok(plan_down(&self.cluster.name, &self.manifest.ids(), &profile, &live, &inventory, &self.caller(force)))
        })
        .await
    }

    pub(crate) async fn pool_down(&self, pool: &str, force: bool, mode: Mode, stop: &mut Stop) -> Report {
        converge(&self.cluster, mode, stop, async || {
            let snapshot = inventory::take_for_pool(self, plan::ids(pool)).await?;
            Ok(plan_pool_down(&self.cluster.name, pool, &snapshot, &self.caller(force)))
        })
        .await
    }

    fn caller(&self, force: bool) -> Caller {
        Caller { user: user_name(), now: self.cluster.now(), force }
    }

    /// `none`, `k3d-gpu` or `other`, with the evidence for `other` as what is kept.
    pub(crate) async fn owner(&self) -> Result<Report> {
        let live = observe(self, &core_ids(), Detail::Metadata).await?;
        let kept = [live.foreign_controllers(), live.foreign_crds(false)].concat();
        Ok(Report { kept, ..Report::default() }.with("owner", live.owner()))
    }
}
