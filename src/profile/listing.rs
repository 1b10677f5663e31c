//! The pools of a cluster, whoever made them.

use anyhow::Result;
use futures::future::try_join_all;
use serde::Serialize;

use super::{description::Description, pools::template_id};
use crate::{
    api::{self, PROFILE_NAMESPACE, SandboxClaim, SandboxWarmPool, keys},
    cluster::abilities::Abilities,
    k8s::{connection::Connection, meta::Meta, source::Source, typed::Typed, view::View},
    ownership::{judge::judge, verdict::US},
    sandbox::choice::is_offered,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListedPool {
    pub(crate) name: String,
    pub(crate) owner: Option<String>,
    pub(crate) project: Option<String>,
    pub(crate) user: Option<String>,
    #[serde(skip)]
    pub(crate) is_offered: bool,
    pub(crate) ready: i32,
    pub(crate) replicas: i32,
    pub(crate) in_use: usize,
    #[serde(flatten)]
    pub(crate) description: Description,
}

pub(crate) async fn list(cluster: &Connection) -> Result<Vec<ListedPool>> {
    let sources = [api::POOL, api::TEMPLATE, api::CLAIM].map(|kind| Source::within(&kind, PROFILE_NAMESPACE));
    let lists = try_join_all(sources.iter().map(|source| cluster.list_if_defined(source)));
    let (lists, abilities) = tokio::try_join!(lists, Abilities::read(cluster))?;
    let view: View = lists.into_iter().flatten().collect();
    Ok(view.every().map(|pool| listed(pool, &view, &abilities)).collect())
}

fn listed(pool: &SandboxWarmPool, view: &View, abilities: &Abilities) -> ListedPool {
    let verdict = view.get(&pool.id()).map(judge);
    let owner = verdict.and_then(|it| it.title().map(|_| US.into()).or(it.owner().map(|owner| owner.name.clone())));
    let uses_it = |claim: &&SandboxClaim| claim.spec.warm_pool_ref.name == pool.name() && !claim.metadata.terminating();
    let mut description = view.get(&template_id(pool)).map(Description::of).unwrap_or_default();
    // Its firewall shuts every sandbox in, whatever a NetworkPolicy says.
    if abilities.is_local() && (abilities.gateway().is_none() || description.rules.is_empty()) {
        description.network = "none".into();
    } else if !abilities.is_local() && description.allow_open_network {
        description.network = format!("open (meant: {})", description.network);
    }
    description.processes.take_if(|_| !abilities.guards_processes());
    ListedPool {
        name: pool.name().into(),
        owner,
        project: pool.metadata.annotation(keys::PROJECT).map(String::from),
        user: pool.metadata.annotation(keys::APPLIED_BY).map(String::from),
        is_offered: is_offered(&pool.metadata),
        ready: pool.ready_replicas(),
        replicas: pool.spec.replicas,
        in_use: view.every().filter(uses_it).count(),
        description,
    }
}
