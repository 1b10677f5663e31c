//! The flags of `sandbox up`.

use crate::{
    cluster::advice::Approach,
    image::builtin,
    k8s::Object,
    ownership::{Installation, image_of},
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
    /// The built-in image in a registry, for the gateway and the router.
    pub(crate) gateway_image: Option<String>,
    /// The built-in image that this run loads for them.
    pub(crate) loaded_image: Option<String>,
    pub(crate) pool: PoolFlags,
    pub(crate) user: String,
}

impl Options {
    pub(crate) fn pools(&self, profile: &Profile, live: &Installation) -> Vec<WantedPool> {
        profile.pools(&self.pool, &self.user, self.allow_open_network, live)
    }

    /// For the gateway or the router, given its live Deployment. One that an earlier run named stays until another is.
    pub(super) fn builtin_image(&self, on_nodes: Option<String>, deployment: Option<&Object>) -> Option<String> {
        let running = deployment.map(image_of);
        let is_named = running.as_ref().is_some_and(|image| !builtin::is_runtime(image));
        self.gateway_image.clone().or(on_nodes).or(self.loaded_image.clone().filter(|_| !is_named)).or(running)
    }

    pub(crate) fn command(&self) -> String {
        if self.adopt { Approach::Adopt } else { Approach::Plain }.command()
    }
}
