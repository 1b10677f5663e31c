//! Which pool a sandbox is claimed from.

use std::fmt;

use anyhow::{Result, bail, ensure};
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

/// Fails for a pool that is not offered.
pub(super) fn check_offered(pool: &ObjectMeta) -> Result<()> {
    let name = pool.name.as_deref().unwrap_or_default();
    let user = pool.annotation(keys::APPLIED_BY).unwrap_or_default();
    ensure!(
        is_offered(pool),
        "pool {name} is user {user}'s, and has their network or key; to use it all the same, name it with --pool {name}"
    );
    Ok(())
}

/// For a cluster without the default pool. Another's pool is taken only by its name.
pub(crate) async fn only_pool(cluster: &Connection) -> Result<Option<String>> {
    // The missing default is the news, whatever keeps us from looking further.
    let pools = cluster.list_if_defined(&Source::within(&api::POOL, PROFILE_NAMESPACE)).await.unwrap_or_default();
    let ours = pools.into_iter().filter(|pool| judge(pool).title().is_some());
    let (offered, withheld): (Vec<_>, Vec<_>) = ours.partition(|pool| is_offered(&pool.meta));
    let mut names = Vec::from_iter(offered.into_iter().map(|pool| pool.id.name));
    match (names.len(), withheld.first()) {
        (0, Some(pool)) => check_offered(&pool.meta).map(|()| None),
        (0 | 1, _) => Ok(names.pop()),
        _ => bail!("{} has several pools; name one with --pool: {}", cluster.name, names.join(", ")),
    }
}
