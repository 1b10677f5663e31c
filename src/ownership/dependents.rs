//! What goes along with the things that we delete.

use std::collections::{HashMap, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{Owner, Title, Verdict, judge};
use crate::{
    api::{self, keys},
    object::{Id, Kind, Meta, Object, group_of, kinds},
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
    declares_volume: bool,
    /// The template of a Sandbox.
    made_from: Option<String>,
    parents: Vec<Parent>,
}

/// An owner reference.
#[derive(Clone, Debug)]
struct Parent {
    group: String,
    kind: String,
    uid: String,
}

impl Parent {
    fn new(owner: OwnerReference) -> Self {
        Self { group: group_of(&owner.api_version).into(), kind: owner.kind, uid: owner.uid }
    }

    fn is_a(&self, kind: &Kind) -> bool {
        kind.name == self.kind && kind.group == self.group
    }
}

/// Of a claim, a Sandbox or a template.
fn declares_volume(object: &Object) -> bool {
    let of_pod = object.items("/spec/podTemplate/spec/volumes");
    !object.items("/spec/volumeClaimTemplates").is_empty()
        || of_pod.iter().any(|volume| volume["ephemeral"].is_object())
}

/// Tells each claim among the residents of one namespace whether a volume would go with it, wherever that is declared.
pub(crate) fn mark_volumes(residents: &mut [Resident]) {
    let by_uid = HashMap::<_, _>::from_iter(residents.iter().map(|resident| (resident.uid.as_str(), resident)));
    let mut open =
        Vec::from_iter(residents.iter().filter(|it| it.declares_volume || it.id.kind == kinds::VOLUME_CLAIM));
    let mut above_volume = HashSet::new();
    while let Some(resident) = open.pop() {
        if above_volume.insert(resident.uid.clone()) {
            open.extend(resident.parents().filter_map(|uid| by_uid.get(uid)));
        }
    }
    let templates = residents.iter().filter(|it| it.id.kind == api::TEMPLATE && it.declares_volume);
    let templates = HashSet::<_>::from_iter(templates.map(|template| template.id.name.clone()));
    let template_of_pool =
        HashMap::<_, _>::from_iter(residents.iter().filter_map(|it| Some((it.id.name.clone(), it.template.clone()?))));
    for resident in residents {
        let Some(claim) = &mut resident.claim else { continue };
        // Where an earlier run removed the pool, its template has its name.
        let template = template_of_pool.get(&claim.pool).unwrap_or(&claim.pool);
        claim.has_volume = above_volume.contains(&resident.uid) || templates.contains(template);
    }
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
            has_volume: declares_volume(&object),
        });
        Self {
            uid: object.meta.uid().into(),
            terminating: object.meta.terminating(),
            ours: verdict.title().is_some(),
            owner: if let Verdict::Anothers(owner) = verdict { Some(owner.into()) } else { None },
            claim,
            declares_volume: declares_volume(&object),
            made_from: object
                .meta
                .annotation(keys::TEMPLATE_REF)
                .filter(|_| object.id.kind == api::SANDBOX)
                .map(Into::into),
            template: object
                .at("/spec/sandboxTemplateRef/name")
                .as_str()
                .filter(|_| object.id.kind == api::POOL)
                .map(Into::into),
            version: object.meta.resource_version.unwrap_or_default(),
            parents: object.meta.owner_references.into_iter().flatten().map(Parent::new).collect(),
            id: object.id,
        }
    }

    pub fn parents(&self) -> impl Iterator<Item = &str> {
        self.parents.iter().map(|parent| parent.uid.as_str())
    }

    pub(crate) fn made_from(&self) -> Option<&str> {
        self.made_from.as_deref()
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
            for parent in &resident.parents {
                children.entry(parent.uid.as_str()).or_default().push(resident);
                if !present.contains(parent.uid.as_str()) && listed.iter().any(|kind| parent.is_a(kind)) {
                    uids.insert(&parent.uid);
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
