//! One look at a cluster, and the plan of `sandbox up` that follows from it.

use anyhow::Result;

use super::{
    gateway, key_holders,
    observe::{api_endpoints, limit_ranges, observe, service_ranges},
    options::Options,
    plan_up::plan_up,
    setup::Install,
};
use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    apply::plan::Plan,
    cluster::abilities::Abilities,
    id::Kind,
    k8s::{
        kinds,
        meta::Meta,
        source::{Detail, Source},
    },
    ownership::installation::Installation,
};

pub(super) struct Outlook {
    pub(super) live: Installation,
    pub(super) abilities: Abilities,
    pub(super) plan: Plan,
}

impl Outlook {
    pub(super) async fn of(install: &Install, options: &Options) -> Result<Self> {
        let Install { cluster, manifest, profile } = install;
        let mut ids = install.ids();
        let (mut live, abilities, mut bystanders) =
            tokio::try_join!(observe(install, &ids, Detail::Whole), Abilities::read(cluster), limit_ranges(cluster))?;
        let pools = options.pools(profile, &live);
        if gateway::runs_as_pod(&pools, &abilities) {
            ids.extend(api::gateway_ids());
            live = observe(install, &ids, Detail::Whole).await?;
            bystanders.extend(service_ranges(cluster).await?);
        }
        let is_public = pools.iter().any(|pool| pool.network.is_public);
        if is_public && !abilities.is_local() {
            bystanders.extend(api_endpoints(cluster).await?);
        }
        let leaves_remote = is_public && live.all_of(kinds::SECRET).any(|it| it.meta.label(keys::POOL).is_some());
        let kinds_to_list: &[Kind] = match &profile.file {
            Some(_) => &[api::POOL],
            None if leaves_remote || live.title(&api::old_remote_secret()).is_some() => &key_holders::KINDS,
            None => &[],
        };
        for kind in kinds_to_list {
            bystanders.extend(cluster.list_if_defined(&Source::within(kind, PROFILE_NAMESPACE)).await?);
        }
        live.add_bystanders(bystanders);
        let plan = plan_up(&cluster.name, manifest, profile, options, &live, &abilities)?;
        Ok(Self { live, abilities, plan })
    }
}
