//! One look at a cluster, and the plan of `sandbox up` that follows from it.

use anyhow::Result;
use futures::future::try_join_all;

use super::{gateway, key_holders, options::Options, plan::plan_up, volumes};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, keys},
    apply::Plan,
    cluster::abilities::Abilities,
    finding::unless_forbidden,
    id::Kind,
    install::observe::{Install, observe},
    k8s::{Detail, Meta, Source, is_served, kinds},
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
        // A user who may not read these can still install.
        let if_allowed = async |source: Source| unless_forbidden(cluster.list_whole(&source).await);
        let ids = install.ids();
        let (mut live, abilities, mut related) = tokio::try_join!(
            observe(install, &ids, Detail::Whole),
            Abilities::read(cluster),
            if_allowed(Source::within(&kinds::LIMIT_RANGE, api::SYSTEM_NAMESPACE))
        )?;
        let pools = options.pools(profile, &live);
        if gateway::runs_as_pod(&pools, &abilities) {
            let of_gateway =
                try_join_all(api::gateway_ids().map(async |id| cluster.get(&id, Detail::Whole).await)).await?;
            live.add(of_gateway.into_iter().flatten());
            // It came with Kubernetes 1.33.
            if is_served(cluster, &kinds::SERVICE_RANGE).await? {
                related.extend(if_allowed(Source::all(&kinds::SERVICE_RANGE)).await?);
            }
        }
        let is_public = pools.iter().any(|pool| pool.network.is_public);
        if is_public && !abilities.is_local() {
            let api_server = kinds::ENDPOINT_SLICE.at("default", "kubernetes");
            related.extend(if_allowed(Source::one(&api_server)).await?);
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
        let mut plan = plan_up(&cluster.name, manifest, profile, options, &live, &abilities)?;
        let problems = volumes::problems(cluster, profile.file_pools(), &abilities).await?;
        if plan.problems.is_empty() && !problems.is_empty() {
            plan = Plan::refusal(format!("{} cannot mount these volumes", cluster.name), problems);
        }
        Ok(Self { live, abilities, plan })
    }
}
