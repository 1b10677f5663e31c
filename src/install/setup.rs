//! What a command works on.

use super::manifest::Manifest;
use crate::{id::Id, k8s::connection::Connection, profile::definition::Profile};

/// What a command works on: one cluster, one manifest and one profile.
pub(crate) struct Install {
    pub cluster: Connection,
    pub manifest: Manifest,
    pub profile: Profile,
}

impl Install {
    /// All that the manifest and the profile may consist of.
    pub(super) fn ids(&self) -> Vec<Id> {
        [self.manifest.ids(), self.profile.ids()].concat()
    }
}
