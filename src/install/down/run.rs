//! `sandbox down`: take an inventory, plan, and hand the plan to `apply`.

use super::{inventory, plan, removal::DownOptions};
use crate::{
    apply::{Mode, Report, converge},
    install::observe::Install,
    sys::{invocation::user_name, signal::Stop},
};

impl Install {
    /// With a `pool`, removes that alone.
    pub(crate) async fn down(&self, pool: Option<&str>, force: bool, mode: Mode, stop: &mut Stop) -> Report {
        let cluster = &self.cluster;
        let options = || DownOptions { user: user_name(), now: cluster.now(), force };
        let planner = async || match pool {
            Some(pool) => {
                let snapshot = inventory::take_for_pool(self, plan::ids_to_remove(pool)).await?;
                Ok(plan::plan_pool_down(&cluster.name, pool, &snapshot, &options()))
            }
            None => {
                let snapshot = inventory::take(self).await?;
                Ok(plan::plan_down(&cluster.name, &self.manifest.ids_with_router(), &snapshot, &options()))
            }
        };
        converge(cluster, mode, stop, planner).await
    }
}
