//! An object's marks and owners.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;

use crate::id::{Kind, group_of};

/// Shorthand for the optional fields of `ObjectMeta`.
pub trait Meta {
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn set_label(&mut self, key: &str, value: &str);
    fn set_annotation(&mut self, key: &str, value: &str);
    fn uid(&self) -> &str;
    /// The UID of the owner that controls the object.
    fn controller(&self) -> Option<&str>;
    /// The kind's name alone, which other groups may use too.
    fn controller_kind(&self) -> Option<&str>;
    fn terminating(&self) -> bool;
}

impl Meta for ObjectMeta {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn set_label(&mut self, key: &str, value: &str) {
        self.labels.get_or_insert_default().insert(key.into(), value.into());
    }

    fn set_annotation(&mut self, key: &str, value: &str) {
        self.annotations.get_or_insert_default().insert(key.into(), value.into());
    }

    fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    fn controller(&self) -> Option<&str> {
        controller_of(self).map(|owner| &*owner.uid)
    }

    fn controller_kind(&self) -> Option<&str> {
        controller_of(self).map(|owner| &*owner.kind)
    }

    fn terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

pub(crate) fn controller_of(object: &ObjectMeta) -> Option<&OwnerReference> {
    object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

impl Kind {
    /// Whether an owner reference names this kind.
    pub(crate) fn is_named_by(&self, owner: &OwnerReference) -> bool {
        self.name == owner.kind && self.group == group_of(&owner.api_version)
    }

    /// Whether an object of this kind controls that one.
    pub(crate) fn controls(&self, object: &ObjectMeta) -> bool {
        controller_of(object).is_some_and(|owner| self.is_named_by(owner))
    }
}

pub(crate) fn created_at(object: &ObjectMeta) -> Option<Timestamp> {
    object.creation_timestamp.as_ref().map(|time| time.0)
}
