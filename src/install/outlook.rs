//! One look at a cluster, and the plan of `sandbox up` that follows from it.

use anyhow::Result;

use super::{
    gateway,
    observe::{limit_ranges, observe, service_ranges},
    options::Options,
    plan_up::plan_up,
    setup::Install,
};
use crate::{
    apply::plan::Plan, cluster::abilities::Abilities, k8s::source::Detail, ownership::installation::Installation,
};

pub(super) struct Outlook {
    pub(super) live: Installation,
    pub(super) abilities: Abilities,
    pub(super) plan: Plan,
}

impl Outlook {
    pub(super) async fn of(install: &Install, options: &Options) -> Result<Self> {
        let Install { cluster, manifest, profile } = install;
        let ids = install.ids();
        let (mut live, abilities, limit_ranges) =
            tokio::try_join!(observe(install, &ids, Detail::Whole), Abilities::read(cluster), limit_ranges(cluster))?;
        live.add_bystanders(limit_ranges);
        if profile.file.as_ref().is_some_and(|file| gateway::runs_as_pod(file, &abilities)) {
            live.add_bystanders(service_ranges(cluster).await?);
        }
        let plan = plan_up(&cluster.name, manifest, profile, options, &live, &abilities)?;
        Ok(Self { live, abilities, plan })
    }
}
