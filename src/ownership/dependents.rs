//! What goes along with the things that we delete.

use std::collections::{HashMap, HashSet};

use super::{Owner, Title, Verdict, judge};
use crate::{
    api,
    object::{Id, Kind, Meta, Object},
};

/// An object in a namespace, cut down so that many thousands fit in little memory.
#[derive(Clone, Debug)]
pub struct Resident {
    pub id: Id,
    pub uid: String,
    pub terminating: bool,
    pub ours: bool,
    /// Boxed: most have none.
    pub owner: Option<Box<Owner>>,
    pub claim: Option<ClaimFacts>,
    /// The template of a pool.
    pub template: Option<String>,
    version: String,
    /// Kind and UID of each owner reference.
    parents: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct ClaimFacts {
    pub pool: String,
    pub has_volume: bool,
}

impl Resident {
    pub fn new(object: Object) -> Self {
        let verdict = judge(&object);
        let claim = (object.id.kind == api::CLAIM).then(|| ClaimFacts {
            pool: object.text("/spec/warmPoolRef/name").into(),
            has_volume: !object.items("/spec/volumeClaimTemplates").is_empty(),
        });
        Self {
            uid: object.meta.uid().into(),
            terminating: object.meta.terminating(),
            ours: verdict.title().is_some(),
            owner: if let Verdict::Anothers(owner) = verdict { Some(owner.into()) } else { None },
            claim,
            template: object
                .at("/spec/sandboxTemplateRef/name")
                .as_str()
                .filter(|_| object.id.kind == api::POOL)
                .map(Into::into),
            version: object.meta.resource_version.unwrap_or_default(),
            parents: object
                .meta
                .owner_references
                .into_iter()
                .flatten()
                .map(|parent| (parent.kind, parent.uid))
                .collect(),
            id: object.id,
        }
    }

    pub fn parents(&self) -> impl Iterator<Item = &str> {
        self.parents.iter().map(|(_, uid)| uid.as_str())
    }

    fn title(&self, evidence: String) -> Title {
        Title { id: self.id.clone(), uid: self.uid.clone(), version: self.version.clone(), evidence }
    }

    /// A claim on a pool of ours is a use of the profile, and goes with it unless an installer made it.
    /// `ours` is the title to that pool, or to its template where an earlier run removed the pool.
    pub fn as_use_of(&self, ours: &Title) -> Option<Title> {
        let claim = self.claim.as_ref().filter(|claim| !claim.has_volume && self.owner.is_none())?;
        let pool = [api::POOL, api::TEMPLATE].contains(&ours.id.kind) && ours.id.name == claim.pool;
        (pool && ours.id.namespace == self.id.namespace).then(|| self.title(format!("a claim on pool {}", claim.pool)))
    }
}

/// The residents of one namespace that the garbage collector removes once some titled objects are gone.
pub struct Doomed<'a> {
    uids: HashSet<&'a str>,
}

impl<'a> Doomed<'a> {
    /// `listed` are the kinds that `residents` holds in full: an owner of such a kind that is not there is gone.
    pub fn new(residents: &'a [Resident], listed: &[Kind], titles: impl IntoIterator<Item = &'a Title>) -> Self {
        let present: HashSet<_> = residents.iter().map(|resident| resident.uid.as_str()).collect();
        let mut uids: HashSet<_> = titles.into_iter().map(Title::uid).collect();
        let mut children = HashMap::<_, Vec<_>>::new();
        for resident in residents {
            for (kind, uid) in &resident.parents {
                children.entry(uid.as_str()).or_default().push(resident);
                if !present.contains(uid.as_str()) && listed.iter().any(|listed| listed.name == *kind) {
                    uids.insert(uid);
                }
            }
        }
        let mut open = Vec::from_iter(uids.iter().copied());
        while let Some(parent) = open.pop() {
            for child in children.get(parent).into_iter().flatten() {
                if child.parents().all(|uid| uids.contains(uid)) && uids.insert(&child.uid) {
                    open.push(&child.uid);
                }
            }
        }
        Self { uids }
    }

    pub fn contains(&self, resident: &Resident) -> bool {
        self.uids.contains(resident.uid.as_str())
    }

    /// The right to do the garbage collector's work for it.
    pub fn title(&self, resident: &Resident) -> Option<Title> {
        (self.contains(resident) && !resident.parents.is_empty()).then(|| resident.title("its owner is deleted".into()))
    }
}
