//! One look at a cluster, and the plan of `sandbox up` that follows from it.

use anyhow::Result;

use super::{gateway, key_holders, options::Options, plan::plan_up};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, keys},
    apply::Plan,
    cluster::abilities::Abilities,
    id::Kind,
    install::observe::{Install, api_endpoints, limit_ranges, observe, service_ranges},
    k8s::{Detail, Meta, Source, kinds},
    ownership::Installation,
};

pub(crate) struct Snapshot {
    pub(crate) live: Installation,
    pub(crate) abilities: Abilities,
    pub(crate) plan: Plan,
}

impl Snapshot {
    pub(crate) async fn of(install: &Install, options: &Options) -> Result<Self> {
        let Install { cluster, manifest, profile } = install;
        let mut ids = install.ids();
        let (mut live, abilities, mut related) =
            tokio::try_join!(observe(install, &ids, Detail::Whole), Abilities::read(cluster), limit_ranges(cluster))?;
        let pools = options.pools(profile, &live);
        if gateway::runs_as_pod(&pools, &abilities) {
            ids.extend(api::gateway_ids());
            live = observe(install, &ids, Detail::Whole).await?;
            related.extend(service_ranges(cluster).await?);
        }
        let is_public = pools.iter().any(|pool| pool.network.is_public);
        if is_public && !abilities.is_local() {
            related.extend(api_endpoints(cluster).await?);
        }
        let leaves_remote = is_public && live.all_of(kinds::SECRET).any(|it| it.meta.label(keys::POOL).is_some());
        let kinds_to_list: &[Kind] = match &profile.file {
            Some(_) => &[api::POOL],
            None if leaves_remote || live.title(&api::old_remote_secret()).is_some() => &key_holders::KINDS,
            None => &[],
        };
        for kind in kinds_to_list {
            related.extend(cluster.list_if_defined(&Source::within(kind, PROFILE_NAMESPACE)).await?);
        }
        live.add_related(related);
        let plan = plan_up(&cluster.name, manifest, profile, options, &live, &abilities)?;
        Ok(Self { live, abilities, plan })
    }
}
