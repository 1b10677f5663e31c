//! The flags of `sandbox up`.

use crate::{
    ownership::installation::Installation,
    profile::{definition::Profile, flags::PoolFlags, wanted::WantedPool},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Controller {
    Upstream,
    Builtin,
    Image(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub adopt: bool,
    pub reclaim: bool,
    pub wait: bool,
    /// Replace another project's pool, or another user's key.
    pub force: bool,
    /// `None` keeps what each pool has.
    pub allow_open_network: Option<bool>,
    pub controller: Option<Controller>,
    /// For a cluster where the gateway runs as a pod.
    pub gateway_image: Option<String>,
    pub pool: PoolFlags,
    pub user: String,
}

pub(crate) const UP: &str = "k3d-gpu sandbox up";

/// How `sandbox up` treats an install that it finds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Approach {
    Plain,
    Adopt,
    Reclaim,
}

impl Approach {
    pub(crate) fn command(self) -> String {
        match self {
            Self::Plain => UP.into(),
            Self::Adopt => format!("{UP} --adopt"),
            Self::Reclaim => format!("{UP} --reclaim"),
        }
    }
}

impl Options {
    pub(super) fn pools(&self, profile: &Profile, live: &Installation) -> Vec<WantedPool> {
        profile.pools(&self.pool, &self.user, self.allow_open_network, live)
    }

    pub(super) fn command(&self) -> String {
        if self.adopt { Approach::Adopt } else { Approach::Plain }.command()
    }
}
