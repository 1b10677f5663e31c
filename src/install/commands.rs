//! `sandbox down` and `owner`: observe, plan, and hand the plan to `apply`.

use anyhow::Result;

use super::{
    inventory::{self, Survey},
    observe::{core_ids, observe},
    other_users::Caller,
    plan_down::plan_down,
    plan_pool_down::{self, plan_pool_down},
    setup::Install,
};
use crate::{
    apply::{
        converge::{Mode, converge},
        report::Report,
    },
    host::invocation::user_name,
    k8s::source::Detail,
    process::signal::Stop,
};

impl Install {
    pub(crate) async fn down(&self, force: bool, mode: Mode, stop: &mut Stop) -> Report {
        converge(&self.cluster, mode, stop, async || {
            let Survey { live, inventory, profile } = inventory::take(self).await?;
            Ok(plan_down(&self.cluster.name, &self.manifest.ids(), &profile, &live, &inventory, &self.caller(force)))
        })
        .await
    }

    pub(crate) async fn pool_down(&self, pool: &str, force: bool, mode: Mode, stop: &mut Stop) -> Report {
        converge(&self.cluster, mode, stop, async || {
            let survey = inventory::take_for_pool(self, plan_pool_down::ids(pool)).await?;
            Ok(plan_pool_down(&self.cluster.name, pool, &survey, &self.caller(force)))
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
