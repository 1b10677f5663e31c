//! Reads objects as the types of their kinds, where a misspelt field does not compile.

use std::{any::Any, collections::BTreeMap, panic::AssertUnwindSafe, sync::OnceLock};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
};
use kube::{Resource, api::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{kinds, object::Object};
use crate::id::{Id, Kind};

pub(crate) trait Typed: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static {
    const KIND: Kind;

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn id(&self) -> Id {
        Id { kind: Self::KIND, namespace: self.meta().namespace.clone(), name: self.name().into() }
    }
}

impl Typed for Pod {
    const KIND: Kind = kinds::POD;
}

impl Typed for Node {
    const KIND: Kind = kinds::NODE;
}

impl Typed for Deployment {
    const KIND: Kind = kinds::DEPLOYMENT;
}

impl Typed for StatefulSet {
    const KIND: Kind = kinds::STATEFUL_SET;
}

impl Typed for DaemonSet {
    const KIND: Kind = kinds::DAEMON_SET;
}

impl Typed for PersistentVolumeClaim {
    const KIND: Kind = kinds::VOLUME_CLAIM;
}

impl Typed for PersistentVolume {
    const KIND: Kind = kinds::VOLUME;
}

impl Object {
    pub(crate) fn read<T: Typed>(&self) -> Result<T> {
        #[derive(Serialize)]
        struct Whole<'a> {
            metadata: &'a ObjectMeta,
            #[serde(flatten)]
            body: &'a Value,
        }
        ensure!(self.id.kind == T::KIND, "{} is not a {}", self.id, T::KIND.name);
        // Through text, as kube reads it: a second parser for a pod would add much to the program's size.
        let text = serde_json::to_string(&Whole { metadata: &self.meta, body: &self.body })?;
        serde_json::from_str(&text).with_context(|| format!("cannot read {}", self.id))
    }

    /// For what must not depend on a status that another controller wrote.
    pub(crate) fn read_spec<S: DeserializeOwned>(&self) -> Result<S> {
        serde_json::from_str(&self.body["spec"].to_string()).with_context(|| format!("cannot read {}", self.id))
    }
}

/// The watched objects.
#[derive(Default)]
pub(crate) struct View(BTreeMap<Id, Viewed>);

struct Viewed {
    object: Object,
    /// A wait looks at every object after each change to one.
    typed: OnceLock<Option<AssertUnwindSafe<Box<dyn Any + Send + Sync>>>>,
}

impl Viewed {
    fn read<T: Typed>(&self) -> Option<&T> {
        let typed = self.typed.get_or_init(|| Some(AssertUnwindSafe(Box::new(self.object.read::<T>().ok()?))));
        typed.as_ref()?.downcast_ref()
    }
}

impl View {
    pub(crate) fn get(&self, id: &Id) -> Option<&Object> {
        self.0.get(id).map(|entry| &entry.object)
    }

    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.entries(kind).map(|entry| &entry.object)
    }

    /// `None` also for one that cannot be read.
    pub(crate) fn read<T: Typed>(&self, id: &Id) -> Option<&T> {
        self.0.get(id).filter(|_| id.kind == T::KIND)?.read()
    }

    /// Without those that cannot be read, so that a colleague's odd object holds nothing up.
    pub(crate) fn every<T: Typed>(&self) -> impl Iterator<Item = &T> {
        self.entries(T::KIND).filter_map(Viewed::read)
    }

    /// What `every` leaves out, and why.
    pub(crate) fn unreadable<T: Typed>(&self) -> impl Iterator<Item = (&Id, anyhow::Error)> {
        let objects = self.entries(T::KIND).filter(|entry| entry.read::<T>().is_none()).map(|entry| &entry.object);
        objects.filter_map(|object| Some((&object.id, object.read::<T>().err()?)))
    }

    fn entries(&self, kind: Kind) -> impl Iterator<Item = &Viewed> {
        self.0.values().filter(move |entry| entry.object.id.kind == kind)
    }

    pub(super) fn insert(&mut self, object: Object) {
        self.0.insert(object.id.clone(), Viewed { object, typed: OnceLock::new() });
    }

    pub(super) fn remove(&mut self, id: &Id) {
        self.0.remove(id);
    }

    pub(super) fn remove_where(&mut self, test: impl Fn(&Id) -> bool) {
        self.0.retain(|id, _| !test(id));
    }
}

impl FromIterator<Object> for View {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut view = Self::default();
        objects.into_iter().for_each(|object| view.insert(object));
        view
    }
}
