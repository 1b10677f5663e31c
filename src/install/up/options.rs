//! The flags of `sandbox up`.

use crate::{
    cluster::advice::Approach,
    ownership::Installation,
    pool::{
        profile::{PoolFlags, Profile},
        wanted::WantedPool,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Controller {
    Upstream,
    Builtin,
    Image(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) adopt: bool,
    pub(crate) reclaim: bool,
    pub(crate) wait: bool,
    /// Replace another project's pool, or another user's key.
    pub(crate) force: bool,
    /// `None` keeps what each pool has.
    pub(crate) allow_open_network: Option<bool>,
    pub(crate) controller: Option<Controller>,
    /// For a cluster where the gateway runs as a pod.
    pub(crate) gateway_image: Option<String>,
    pub(crate) pool: PoolFlags,
    pub(crate) user: String,
}

impl Options {
    pub(crate) fn pools(&self, profile: &Profile, live: &Installation) -> Vec<WantedPool> {
        profile.pools(&self.pool, &self.user, self.allow_open_network, live)
    }

    pub(crate) fn command(&self) -> String {
        if self.adopt { Approach::Adopt } else { Approach::Plain }.command()
    }
}
