//! An object of a known kind, by namespace and name.

use kube::api::ObjectMeta;

use crate::id::{Id, Kind};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) namespace: String,
    pub(super) name: String,
}

impl Key {
    pub(super) fn of(meta: &ObjectMeta) -> Self {
        Self { namespace: meta.namespace.clone().unwrap_or_default(), name: meta.name.clone().unwrap_or_default() }
    }

    pub(super) fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }

    pub(super) fn id(&self, kind: &Kind) -> Id {
        kind.at(&self.namespace, &self.name)
    }
}
