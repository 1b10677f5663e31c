//! Which pool a sandbox is claimed from.

use std::fmt;

use anyhow::{Result, bail};
use kube::api::ObjectMeta;

use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    host::invocation::user_name,
    k8s::{connection::Connection, meta::Meta, source::Source},
    ownership::judge::judge,
};

#[derive(Debug)]
pub(crate) struct NoSuchPool {
    pub(super) cluster: String,
    pub(super) pool: String,
}

impl fmt::Display for NoSuchPool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let next_step = match self.pool.as_str() {
            api::CPU_POOL => "`k3d-gpu sandbox up` makes it",
            api::GPU_POOL => "`k3d-gpu sandbox up --gpu` makes it",
            _ => "`k3d-gpu sandbox pools` lists those that it has",
        };
        write!(formatter, "{} has no pool {}; {next_step}", self.cluster, self.pool)
    }
}

impl std::error::Error for NoSuchPool {}

/// Whether it may be taken without being named: not if it is another user's and has a network or a key.
pub(crate) fn is_offered(pool: &ObjectMeta) -> bool {
    pool.annotation(keys::NETWORK).is_none() || pool.annotation(keys::APPLIED_BY).is_none_or(|user| user == user_name())
}

/// For a cluster without the default pool. Another's pool is taken only by its name.
pub(crate) async fn only_pool(cluster: &Connection) -> Result<Option<String>> {
    // The missing default is the news, whatever keeps us from looking further.
    let pools = cluster.list_if_defined(&Source::within(&api::POOL, PROFILE_NAMESPACE)).await.unwrap_or_default();
    let mut ours = Vec::from_iter(
        pools
            .into_iter()
            .filter(|pool| judge(pool).title().is_some() && is_offered(&pool.meta))
            .map(|pool| pool.id.name),
    );
    if ours.len() > 1 {
        bail!("{} has several pools; name one with --pool: {}", cluster.name, ours.join(", "));
    }
    Ok(ours.pop())
}
