//! One kind's objects, fed by a watch and by the responses to our own writes, so that no decision rests on a view from
//! before them. kube's store takes only the watch, and has no index.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashSet, VecDeque},
    fmt,
    hash::{BuildHasher, RandomState},
    ops::ControlFlow,
    rc::Rc,
};

use jiff::Timestamp;
use kube::{api::ObjectMeta, runtime::watcher::Event};

use super::raw_object::RawObject;
use crate::{
    id::{Id, Kind},
    k8s::{Meta, Typed},
};

/// How many unlike objects a new one is held against, to share memory with.
const SAMPLES: usize = 16;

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

pub(super) trait Cached: Typed + Clone + fmt::Debug {
    /// Only objects that have this label are watched.
    const LABEL: Option<&str> = None;

    /// What `Cache::group` finds the object by, within its namespace.
    fn group(&self) -> Option<&str> {
        self.meta().controller()
    }

    /// Gives up the memory that the controller can do without. `managedFields` are large, and seldom of use here.
    fn trim(&mut self) {
        self.meta_mut().managed_fields = None;
    }

    /// Uses the memory of a part that one of `others` has too. Returns whether it has a part that none of them has.
    fn share<'a>(&mut self, _others: impl Iterator<Item = &'a Self>) -> bool {
        false
    }

    fn key(&self) -> Key {
        Key::of(self.meta())
    }
}

pub(super) struct CacheChange<T> {
    pub(super) old: Option<Rc<T>>,
    pub(super) new: Option<Rc<T>>,
}

/// With a hash of namespace and group, since most groups have one member and their names would take more memory.
type PlaceInGroup = (u64, Rc<Key>);

pub(super) struct Cache<T> {
    objects: RefCell<BTreeMap<Rc<Key>, Rc<T>>>,
    groups: RefCell<BTreeMap<PlaceInGroup, Rc<T>>>,
    hasher: RandomState,
    samples: RefCell<VecDeque<Rc<T>>>,
    /// While the watch lists afresh: what it has not shown yet.
    unlisted: RefCell<HashSet<Key>>,
    /// The newest version that the watch has shown.
    watched: Cell<u64>,
    is_filled: Cell<bool>,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            objects: RefCell::default(),
            groups: RefCell::default(),
            hasher: RandomState::new(),
            samples: RefCell::default(),
            unlisted: RefCell::default(),
            watched: Cell::new(0),
            is_filled: Cell::new(false),
        }
    }
}

fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl<T: Cached> Cache<T> {
    pub(super) fn is_filled(&self) -> bool {
        self.is_filled.get()
    }

    pub(super) fn get(&self, key: &Key) -> Option<Rc<T>> {
        self.objects.borrow().get(key).cloned()
    }

    /// Unless it is being deleted.
    pub(super) fn live(&self, key: &Key) -> Option<Rc<T>> {
        self.get(key).filter(|object| !object.meta().terminating())
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.objects.borrow().keys().map(|key| Key::clone(key)).collect()
    }

    /// The objects of a group in the namespace of `near`.
    pub(super) fn group(&self, near: &Key, group: &str) -> Vec<Rc<T>> {
        let mut members = Vec::new();
        self.walk_group(near, group, |member| {
            members.push(member.clone());
            ControlFlow::Continue(())
        });
        members
    }

    /// Shows those objects to `visit` until it has seen enough.
    pub(super) fn walk_group(&self, near: &Key, group: &str, visit: impl FnMut(&Rc<T>) -> ControlFlow<()>) {
        let groups = self.groups.borrow();
        let hash = self.hash_of(near, group);
        let entries = groups.range((hash, Rc::new(near.sibling("")))..);
        let entries = entries.take_while(|((other, key), _)| *other == hash && key.namespace == near.namespace);
        let mut members = entries.map(|(_, object)| object).filter(|object| object.group() == Some(group));
        let _ = members.try_for_each(visit);
    }

    fn hash_of(&self, near: &Key, group: &str) -> u64 {
        self.hasher.hash_one((&near.namespace, group))
    }

    /// Takes in the server's answer to a request, unless the watch is already past it.
    pub(super) fn apply_response(&self, object: T) -> Option<CacheChange<T>> {
        let is_watched = T::LABEL.is_none_or(|key| object.meta().label(key).is_some());
        if version(object.meta()) <= self.watched.get() || !is_watched || self.has_same_or_newer(object.meta()) {
            return None;
        }
        Some(self.put(object))
    }

    /// Marks an object that we deleted, until the watch tells more.
    pub(super) fn expect_gone(&self, key: &Key, uid: &str) -> Option<CacheChange<T>> {
        let mut object = T::clone(&*self.live(key).filter(|old| old.meta().uid() == uid)?);
        object.meta_mut().deletion_timestamp = Some(Timestamp::now().into());
        Some(self.replace(key, Some(Rc::new(object))))
    }

    /// Takes in an event of the watch.
    pub(super) fn apply_event(&self, event: Event<RawObject>) -> Vec<CacheChange<T>> {
        let change = match event {
            Event::Init => {
                self.unlisted.replace(self.keys().into_iter().collect());
                None
            }
            Event::InitApply(object) => {
                self.unlisted.borrow_mut().remove(&Key::of(&object.metadata));
                self.see(&object)
            }
            Event::InitDone => {
                self.is_filled.set(true);
                return self.unlisted.take().iter().map(|key| self.replace(key, None)).collect();
            }
            Event::Apply(object) => self.see(&object),
            Event::Delete(object) => self.remove(&object.metadata),
        };
        Vec::from_iter(change)
    }

    fn see(&self, raw: &RawObject) -> Option<CacheChange<T>> {
        self.watched.set(self.watched.get().max(version(&raw.metadata)));
        if self.has_same_or_newer(&raw.metadata) {
            return None;
        }
        match raw.parse() {
            Ok(object) => Some(self.put(object)),
            Err(error) => {
                tracing::warn!("skipping malformed {}: {error}", Key::of(&raw.metadata).id(&T::KIND));
                None
            }
        }
    }

    fn has_same_or_newer(&self, meta: &ObjectMeta) -> bool {
        self.get(&Key::of(meta)).is_some_and(|old| version(old.meta()) >= version(meta))
    }

    fn put(&self, mut object: T) -> CacheChange<T> {
        object.trim();
        let mut samples = self.samples.borrow_mut();
        let is_unlike = object.share(samples.iter().map(|sample| &**sample));
        // A copy has none of the spare capacity that parsing leaves in every list.
        let object = Rc::new(object.clone());
        if is_unlike {
            samples.truncate(SAMPLES - 1);
            samples.push_front(object.clone());
        }
        self.replace(&object.key(), Some(object))
    }

    fn remove(&self, meta: &ObjectMeta) -> Option<CacheChange<T>> {
        self.watched.set(self.watched.get().max(version(meta)));
        let key = Key::of(meta);
        let is_same_or_older = version(self.get(&key)?.meta()) <= version(meta);
        is_same_or_older.then(|| self.replace(&key, None))
    }

    fn replace(&self, key: &Key, new: Option<Rc<T>>) -> CacheChange<T> {
        let key = Rc::new(key.clone());
        // An insert alone would keep the old key, which the index would then not share.
        let old = self.objects.borrow_mut().remove(&key);
        self.objects.borrow_mut().extend(new.clone().map(|new| (key.clone(), new)));
        let entry = |object: &Option<Rc<T>>| Some((self.hash_of(&key, object.as_ref()?.group()?), key.clone()));
        if let Some(entry) = entry(&old) {
            self.groups.borrow_mut().remove(&entry);
        }
        self.groups.borrow_mut().extend(entry(&new).zip(new.clone()));
        CacheChange { old, new }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::PersistentVolume as Thing;

    use super::*;

    impl Cached for Thing {}

    #[derive(Clone, Copy, Debug)]
    enum Input {
        Watched(u64),
        Deleted(u64),
        Answered(u64),
        WeDeleted(&'static str),
        Relisted(Option<u64>),
    }

    fn thing(version: u64) -> Thing {
        let owner = serde_json::json!({"apiVersion": "v1", "kind": "K", "name": "n", "uid": format!("owner-{version}"), "controller": true});
        let metadata = serde_json::json!({"name": "a", "uid": "uid", "resourceVersion": version.to_string(), "ownerReferences": [owner]});
        Thing { metadata: serde_json::from_value(metadata).unwrap(), ..Thing::default() }
    }

    fn raw(object: impl serde::Serialize) -> RawObject {
        serde_json::from_str(&serde_json::to_string(&object).unwrap()).unwrap()
    }

    /// Returns how many changes it made.
    fn tell(cache: &Cache<Thing>, input: Input) -> usize {
        let shown = |version| raw(thing(version));
        match input {
            Input::Watched(version) => cache.apply_event(Event::Apply(shown(version))).len(),
            Input::Deleted(version) => cache.apply_event(Event::Delete(shown(version))).len(),
            Input::Answered(version) => cache.apply_response(thing(version)).iter().count(),
            Input::WeDeleted(uid) => cache.expect_gone(&thing(0).key(), uid).iter().count(),
            Input::Relisted(version) => {
                let events = [Event::Init].into_iter().chain(version.map(shown).map(Event::InitApply));
                events.chain([Event::InitDone]).map(|event| cache.apply_event(event).len()).sum()
            }
        }
    }

    #[test]
    fn it_never_goes_back_in_time() {
        use Input::*;
        for (inputs, live_version, changes) in [
            (&[Watched(1), Watched(2)][..], Some(2), 2),
            (&[Answered(2), Watched(1)], Some(2), 1),
            (&[Answered(2), Watched(2)], Some(2), 1),
            (&[Watched(1), Deleted(3), Answered(2)], None, 2),
            (&[Answered(5), Deleted(3)], Some(5), 1),
            (&[Deleted(3)], None, 0),
            (&[Watched(1), WeDeleted("uid")], None, 2),
            (&[Watched(1), WeDeleted("uid"), WeDeleted("uid"), Watched(1)], None, 2),
            (&[Watched(1), WeDeleted("a namesake's")], Some(1), 1),
            (&[Watched(1), Relisted(None)], None, 2),
            (&[Watched(1), Relisted(Some(1))], Some(1), 1),
        ] {
            let cache = Cache::default();
            assert_eq!(inputs.iter().map(|input| tell(&cache, *input)).sum::<usize>(), changes, "{inputs:?}");
            assert_eq!(cache.live(&thing(0).key()).map(|it| version(&it.metadata)), live_version, "{inputs:?}");
        }
    }

    #[test]
    fn a_malformed_object_is_skipped_and_its_deletion_still_counts() {
        let cache = Cache::default();
        let malformed = |version| raw(serde_json::json!({"metadata": thing(version).metadata, "spec": "text"}));
        tell(&cache, Input::Watched(1));
        assert_eq!(cache.apply_event(Event::Apply(malformed(2))).len(), 0);
        assert_eq!(cache.get(&thing(0).key()).map(|it| version(&it.metadata)), Some(1));
        assert_eq!(cache.apply_event(Event::Delete(malformed(3))).len(), 1);
        assert!(cache.keys().is_empty());
    }

    #[test]
    fn a_walk_of_a_group_ends_when_enough_was_seen() {
        let cache = Cache::default();
        for name in ["a", "b", "c", "d", "e"] {
            let mut member = thing(1);
            member.metadata.name = Some(name.into());
            cache.apply_response(member);
        }
        let mut looked_at = String::new();
        cache.walk_group(&thing(0).key(), "owner-1", |member| {
            looked_at.push_str(&member.key().name);
            if looked_at.len() == 3 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        assert_eq!(looked_at, "abc");
    }

    #[test]
    fn an_object_is_in_its_latest_group_alone() {
        let cache = Cache::default();
        let sizes = || ["owner-1", "owner-2"].map(|group| cache.group(&thing(0).key(), group).len());
        for (input, expected) in [(Input::Watched(1), [1, 0]), (Input::Watched(2), [0, 1]), (Input::Deleted(3), [0, 0])]
        {
            tell(&cache, input);
            assert_eq!(sizes(), expected, "{input:?}");
            let elsewhere = Key { namespace: "other".into(), name: "a".into() };
            assert!(cache.group(&elsewhere, "owner-1").is_empty());
        }
    }
}
