//! One kind's objects, fed by a watch and by the answers to our own writes, so that no decision rests on a view from
//! before them.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt::Debug,
    rc::Rc,
};

use futures::StreamExt;
use kube::{
    Api, Resource,
    api::ObjectMeta,
    core::DeserializeGuard,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;

use super::context::Context;
use crate::object::{Id, Kind, Meta};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(meta: &ObjectMeta) -> Self {
        Self { namespace: meta.namespace.clone().unwrap_or_default(), name: meta.name.clone().unwrap_or_default() }
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }

    pub fn id(&self, kind: &Kind) -> Id {
        kind.at(&self.namespace, &self.name)
    }
}

pub trait Cached: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    const KIND: Kind;
    /// Only objects that have this label are watched.
    const LABEL: Option<&str> = None;

    /// What `Cache::group` finds the object by, within its namespace.
    fn group(&self) -> Option<&str> {
        self.meta().controller()
    }

    /// Lets it use the memory of parts that other objects have too.
    fn share(&mut self, _: &Context) {}

    /// Queues the work that a change calls for.
    fn route(context: &Context, old: Option<&Self>, new: Option<&Self>);

    fn key(&self) -> Key {
        Key::of(self.meta())
    }
}

pub struct Cache<T> {
    objects: RefCell<BTreeMap<Key, Rc<T>>>,
    groups: RefCell<BTreeSet<(Key, String)>>,
    /// The newest version that the watch has shown.
    watched: Cell<u64>,
    pub synced: Cell<bool>,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            objects: RefCell::default(),
            groups: RefCell::default(),
            watched: Cell::new(0),
            synced: Cell::new(false),
        }
    }
}

fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl<T: Cached> Cache<T> {
    pub fn get(&self, key: &Key) -> Option<Rc<T>> {
        self.objects.borrow().get(key).cloned()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.objects.borrow().keys().cloned().collect()
    }

    /// The objects of a group in the namespace of `near`.
    pub fn group(&self, near: &Key, group: &str) -> Vec<Rc<T>> {
        let (groups, group) = (self.groups.borrow(), near.sibling(group));
        let members = groups.range((group.clone(), String::new())..).take_while(|(key, _)| *key == group);
        members.filter_map(|(_, name)| self.get(&near.sibling(name))).collect()
    }

    /// Takes in the server's answer to a request, unless the watch is already past it.
    pub fn learn(&self, context: &Context, object: T) {
        if version(object.meta()) > self.watched.get() && T::LABEL.is_none_or(|key| object.meta().label(key).is_some())
        {
            self.put(context, object);
        }
    }

    /// Marks an object that we deleted, until the watch tells more.
    pub fn expect_gone(&self, context: &Context, key: &Key, uid: &str) {
        if let Some(old) = self.get(key).filter(|old| old.meta().uid() == uid && !old.meta().terminating()) {
            let mut object = T::clone(&old);
            object.meta_mut().deletion_timestamp = Some(jiff::Timestamp::now().into());
            self.replace(context, key, Some(Rc::new(object)));
        }
    }

    fn put(&self, context: &Context, mut object: T) {
        object.meta_mut().managed_fields = None;
        let key = object.key();
        if self.get(&key).is_none_or(|old| version(old.meta()) < version(object.meta())) {
            object.share(context);
            // A copy has none of the spare capacity that parsing leaves in every list.
            self.replace(context, &key, Some(Rc::new(object.clone())));
        }
    }

    fn remove(&self, context: &Context, meta: &ObjectMeta) {
        let key = Key::of(meta);
        if self.get(&key).is_some_and(|old| version(old.meta()) <= version(meta)) {
            self.replace(context, &key, None);
        }
    }

    fn replace(&self, context: &Context, key: &Key, new: Option<Rc<T>>) {
        let old = match &new {
            Some(new) => self.objects.borrow_mut().insert(key.clone(), new.clone()),
            None => self.objects.borrow_mut().remove(key),
        };
        let entry = |object: &Option<Rc<T>>| Some((key.sibling(object.as_ref()?.group()?), key.name.clone()));
        if let Some(entry) = entry(&old) {
            self.groups.borrow_mut().remove(&entry);
        }
        self.groups.borrow_mut().extend(entry(&new));
        T::route(context, old.as_deref(), new.as_deref());
    }

    pub async fn watch(&self, context: &Context) {
        let api = Api::<DeserializeGuard<T>>::all(context.client.clone());
        let config = watcher::Config::default().labels(T::LABEL.unwrap_or_default()).page_size(50);
        let mut events = watcher(api, config).default_backoff().boxed_local();
        let mut unlisted = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => unlisted = self.keys().into_iter().collect(),
                Ok(watcher::Event::InitApply(object)) => {
                    unlisted.remove(&Key::of(object.meta()));
                    self.see(context, object);
                }
                Ok(watcher::Event::InitDone) => {
                    unlisted.drain().for_each(|key| self.replace(context, &key, None));
                    self.synced.set(true);
                }
                Ok(watcher::Event::Apply(object)) => self.see(context, object),
                Ok(watcher::Event::Delete(object)) => {
                    self.watched.set(self.watched.get().max(version(object.meta())));
                    self.remove(context, object.meta());
                }
                Err(error) => tracing::warn!("watching {}: {error}", T::KIND.plural),
            }
        }
    }

    fn see(&self, context: &Context, object: DeserializeGuard<T>) {
        self.watched.set(self.watched.get().max(version(object.meta())));
        match object.0 {
            Ok(object) => self.put(context, object),
            Err(bad) => tracing::warn!("skipping malformed {}: {}", Key::of(&bad.metadata).id(&T::KIND), bad.error),
        }
    }
}
