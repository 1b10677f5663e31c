//! `sandbox down`: take an inventory, plan, and hand the plan to `apply`.

use super::{
    inventory,
    inventory::Snapshot,
    plan,
    plan::{plan_down, plan_pool_down},
    removal::DownOptions,
};
use crate::{
    apply::{Mode, Report, converge},
    install::observe::Install,
    sys::{invocation::user_name, signal::Stop},
};

impl Install {
    pub(crate) async fn down(&self, force: bool, mode: Mode, stop: &mut Stop) -> Report {
        converge(&self.cluster, mode, stop, async || {
            let Snapshot { live, inventory, profile } = inventory::take(self).await?;
            Ok(plan_down(
                &self.cluster.name,
                &self.manifest.ids(),
                &profile,
                &live,
                &inventory,
                &self.down_options(force),
            ))
        })
        .await
    }

    pub(crate) async fn pool_down(&self, pool: &str, force: bool, mode: Mode, stop: &mut Stop) -> Report {
        converge(&self.cluster, mode, stop, async || {
            let snapshot = inventory::take_for_pool(self, plan::ids(pool)).await?;
            Ok(plan_pool_down(&self.cluster.name, pool, &snapshot, &self.down_options(force)))
        })
        .await
    }

    fn down_options(&self, force: bool) -> DownOptions {
        DownOptions { user: user_name(), now: self.cluster.now(), force }
    }
}
