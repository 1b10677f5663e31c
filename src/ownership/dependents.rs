//! What goes along with the things that we delete.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    marks::judge,
    verdict::{Owner, Title, labelled},
};
use crate::{
    api,
    api::{Blueprint, ClaimSpec, PoolSpec, SandboxSpec, TemplateSpec, keys},
    id::{Id, Kind, group_of},
    k8s::{Meta, Object, kinds},
};

/// An object in a namespace, cut down so that many thousands fit in little memory.
#[derive(Clone, Debug)]
pub(crate) struct ObjectSummary {
    pub(crate) id: Id,
    pub(crate) uid: String,
    pub(crate) terminating: bool,
    pub(crate) ours: bool,
    /// Boxed: most have none.
    pub(crate) owner: Option<Box<Owner>>,
    pub(crate) claim: Option<ClaimSummary>,
    /// The template of a pool.
    pub(crate) template: Option<String>,
    /// Who applied a pool's object, or made a claim.
    pub(crate) user: Option<String>,
    version: String,
    declares_volume: bool,
    /// It is the template or the pool of the pool that it is named after. A renamed copy keeps the label, and so is told
    /// from the real one.
    pub(crate) is_marked_as_pool: bool,
    pub(crate) is_from_pool_file: bool,
    /// It is a template whose sandboxes need the gateway.
    pub(crate) has_network: bool,
    /// The template of a Sandbox.
    pub(crate) made_from: Option<String>,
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

/// What an object of the four sandbox kinds says of others.
#[derive(Default)]
struct Declared {
    pool: Option<String>,
    template: Option<String>,
    volume: bool,
    expiry: Option<Timestamp>,
}

impl Declared {
    fn read(object: &Object) -> Result<Self> {
        let mut declared = Self::default();
        if object.id.kind == api::CLAIM {
            let spec = object.read_spec::<ClaimSpec>()?;
            declared.pool = Some(spec.warm_pool_ref.name);
            declared.expiry = spec.lifecycle.and_then(|lifecycle| lifecycle.shutdown_time?.timestamp());
            declared.volume = !spec.volume_claim_templates.is_empty();
        } else if object.id.kind == api::POOL {
            declared.template = Some(object.read_spec::<PoolSpec>()?.sandbox_template_ref.name);
        } else if object.id.kind == api::SANDBOX {
            declared.volume = has_volume(&object.read_spec::<SandboxSpec>()?.blueprint)?;
        } else if object.id.kind == api::TEMPLATE {
            declared.volume = has_volume(&object.read_spec::<TemplateSpec>()?.blueprint)?;
        }
        Ok(declared)
    }

    /// What cannot be read may have a volume.
    fn unknown(kind: &Kind) -> Self {
        Self { volume: [api::SANDBOX, api::TEMPLATE].contains(kind), ..Self::default() }
    }
}

fn has_volume(blueprint: &Blueprint) -> Result<bool> {
    let of_pod = blueprint.pod_template.spec.read()?.volumes.unwrap_or_default();
    Ok(!blueprint.volume_claim_templates.is_empty() || of_pod.iter().any(|volume| volume.ephemeral.is_some()))
}

/// Tells each claim among the objects of one namespace whether a volume would go with it, wherever that is declared.
pub(crate) fn mark_volumes(objects: &mut [ObjectSummary]) {
    let by_uid = HashMap::<_, _>::from_iter(objects.iter().map(|object| (object.uid.as_str(), object)));
    let mut open = Vec::from_iter(objects.iter().filter(|it| it.declares_volume || it.id.kind == kinds::VOLUME_CLAIM));
    let mut above_volume = HashSet::new();
    while let Some(object) = open.pop() {
        if above_volume.insert(object.uid.clone()) {
            open.extend(object.parents().filter_map(|uid| by_uid.get(uid)));
        }
    }
    let templates = objects.iter().filter(|it| it.id.kind == api::TEMPLATE && it.declares_volume);
    let templates = HashSet::<_>::from_iter(templates.map(|template| template.id.name.clone()));
    let template_of_pool =
        HashMap::<_, _>::from_iter(objects.iter().filter_map(|it| Some((it.id.name.clone(), it.template.clone()?))));
    for object in objects {
        let Some(claim) = &mut object.claim else { continue };
        // Where an earlier run removed the pool, its template has its name.
        let template = template_of_pool.get(&claim.pool).unwrap_or(&claim.pool);
        claim.has_volume = above_volume.contains(&object.uid) || templates.contains(template);
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ClaimSummary {
    pub(crate) pool: String,
    pub(crate) has_volume: bool,
    /// For the claim of a `run`, an `mcp` or an `e2b`, which renew it for as long as they live.
    pub(crate) renewed_until: Option<Timestamp>,
}

impl ObjectSummary {
    pub(crate) fn new(object: Object) -> Self {
        let verdict = judge(&object);
        let declared = Declared::read(&object).unwrap_or_else(|_| Declared::unknown(&object.id.kind));
        let Object { id, meta, .. } = object;
        let (command, maker) = meta.annotation(keys::MADE_BY).and_then(|mark| mark.split_once(" by ")).unzip();
        let is_renewed = verdict.title().is_some()
            && (matches!(command, Some("mcp" | "e2b")) || meta.annotation(keys::KEPT_POD).is_none());
        let claim = ClaimSummary {
            pool: declared.pool.unwrap_or_default(),
            has_volume: declared.volume,
            renewed_until: declared.expiry.filter(|_| is_renewed),
        };
        let is_marked_as_pool =
            meta.label(keys::POOL) == Some(&id.name) && [api::TEMPLATE, api::POOL].contains(&id.kind);
        let made_from = meta.annotation(keys::TEMPLATE_REF).filter(|_| id.kind == api::SANDBOX).map(String::from);
        Self {
            uid: meta.uid().into(),
            terminating: meta.terminating(),
            ours: verdict.title().is_some(),
            owner: verdict.owner().cloned().map(Box::new),
            claim: (id.kind == api::CLAIM).then_some(claim),
            template: declared.template,
            user: maker.or(meta.annotation(keys::APPLIED_BY)).map(String::from),
            is_from_pool_file: is_marked_as_pool && api::is_from_pool_file(&meta),
            declares_volume: declared.volume,
            is_marked_as_pool,
            has_network: id.kind == api::TEMPLATE && meta.annotation(keys::NETWORK).is_some(),
            made_from,
            version: meta.resource_version.unwrap_or_default(),
            parents: meta.owner_references.into_iter().flatten().map(Parent::new).collect(),
            id,
        }
    }

    pub(crate) fn parents(&self) -> impl Iterator<Item = &str> {
        self.parents.iter().map(|parent| parent.uid.as_str())
    }

    /// A claim or a pool that does not show which template it needs.
    pub(crate) fn is_unread(&self) -> bool {
        match &self.claim {
            Some(claim) => claim.pool.is_empty(),
            None => self.id.kind == api::POOL && self.template.is_none(),
        }
    }

    fn title(&self, evidence: String) -> Title {
        Title::to_version(&self.id, &self.uid, &self.version, evidence)
    }

    /// A claim on a pool of ours is a use of the profile, and goes with it unless an installer made it.
    /// `ours` is the title to that pool, or to its template where an earlier run removed the pool.
    pub(crate) fn as_use_of(&self, ours: &Title) -> Option<Title> {
        let claim = self.claim.as_ref().filter(|claim| !claim.has_volume && self.owner.is_none())?;
        let pool = [api::POOL, api::TEMPLATE].contains(&ours.id().kind) && ours.id().name == claim.pool;
        (pool && ours.id().namespace == self.id.namespace)
            .then(|| self.title(format!("a claim on pool {}", claim.pool)))
    }
}

/// The title to an object that we made below one of ours, so that it goes with that one at the latest.
pub(crate) fn title_below(owner: &Title, object: &Object) -> Option<Title> {
    let owners = object.meta.owner_references.as_deref().unwrap_or_default();
    let is_below = matches!(owners, [only] if only.uid == owner.uid());
    (is_below && labelled(object)).then(|| Title::new(object, format!("k3d-gpu made it below {}", owner.id())))
}

/// The objects of one namespace that the garbage collector removes once some titled objects are gone.
pub(crate) struct Cascade<'a> {
    uids: HashSet<&'a str>,
}

impl<'a> Cascade<'a> {
    /// `listed` are the kinds that `objects` holds in full: an owner of such a kind that is not there is gone.
    pub(crate) fn new(
        objects: &'a [ObjectSummary],
        listed: &[Kind],
        titles: impl IntoIterator<Item = &'a Title>,
    ) -> Self {
        let present: HashSet<_> = objects.iter().map(|object| object.uid.as_str()).collect();
        let mut uids: HashSet<_> = titles.into_iter().map(Title::uid).collect();
        let mut children = HashMap::<_, Vec<_>>::new();
        for object in objects {
            for parent in &object.parents {
                children.entry(parent.uid.as_str()).or_default().push(object);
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

    pub(crate) fn contains(&self, object: &ObjectSummary) -> bool {
        self.uids.contains(object.uid.as_str())
    }

    /// The right to do the garbage collector's work for it.
    pub(crate) fn title(&self, object: &ObjectSummary) -> Option<Title> {
        (self.contains(object) && !object.parents.is_empty()).then(|| object.title("its owner is deleted".into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each owner is `group/Kind/name`, and a name is a UID too.
    fn object(kind: &Kind, name: &str, owners: &[&str], body: Value) -> Object {
        let reference = |owner: &&str| {
            let [group, kind, name] = owner.split('/').collect::<Vec<_>>()[..] else { panic!("{owner}") };
            let version = if group.is_empty() { "v1".into() } else { format!("{group}/v1") };
            json!({"apiVersion": version, "kind": kind, "name": name, "uid": name})
        };
        let mut object = Object::new(kind.at("here", name), body);
        object.meta.uid = Some(name.into());
        object.meta.owner_references = serde_json::from_value(owners.iter().map(reference).collect()).unwrap();
        object
    }

    #[test]
    fn an_object_goes_only_if_all_of_its_owners_do() {
        let ours = Title::new(&object(&kinds::SECRET, "ours", &[], json!({})), "");
        type Named<'a> = (&'a str, &'a [&'a str]);
        let cases: [(&[Named], &[&str]); 9] = [
            (&[("free", &[])], &[]),
            (&[("child", &["/Secret/ours"])], &["child"]),
            (&[("grandchild", &["/Secret/child"]), ("child", &["/Secret/ours"])], &["grandchild", "child"]),
            (&[("free", &[]), ("shared", &["/Secret/ours", "/Secret/free"])], &[]),
            (&[("orphan", &["/Secret/deleted"])], &["orphan"]),
            (&[("of-unlisted", &["/ConfigMap/unseen"])], &[]),
            (&[("of-namesake", &["example.com/Secret/unseen"])], &[]),
            (&[("half", &["/Secret/ours", "/ConfigMap/unseen"])], &[]),
            (&[("a", &["/Secret/b"]), ("b", &["/Secret/a"])], &[]),
        ];
        for (objects, expected) in cases {
            let object = |(name, owners): &Named| ObjectSummary::new(object(&kinds::SECRET, name, owners, json!({})));
            let objects = Vec::from_iter(objects.iter().map(object));
            let cascade = Cascade::new(&objects, &[kinds::SECRET], [&ours]);
            let going = Vec::from_iter(objects.iter().filter(|it| cascade.contains(it)).map(|it| it.id.name.as_str()));
            assert_eq!(going, expected, "{objects:?}");
        }
    }

    #[test]
    fn a_claim_has_a_volume_wherever_that_is_declared_or_may_be() {
        let with_pod = |pod: Value| json!({"spec": {"podTemplate": {"spec": pod}}});
        let ephemeral = with_pod(json!({"volumes": [{"name": "data", "ephemeral": {}}]}));
        let sandbox = |body| object(&api::SANDBOX, "s", &["extensions.agents.x-k8s.io/SandboxClaim/c"], body);
        let plain = || sandbox(with_pod(json!({"volumes": [{"name": "scratch", "emptyDir": {}}]})));
        for (others, expected) in [
            (vec![plain()], false),
            (vec![plain(), object(&kinds::VOLUME_CLAIM, "loose", &[], json!({}))], false),
            (vec![plain(), object(&kinds::VOLUME_CLAIM, "data", &["agents.x-k8s.io/Sandbox/s"], json!({}))], true),
            (vec![sandbox(ephemeral.clone())], true),
            (vec![object(&api::TEMPLATE, "pool", &[], ephemeral.clone())], true),
            (vec![object(&api::TEMPLATE, "other", &[], ephemeral)], false),
            (vec![sandbox(with_pod(json!({"volumes": "unreadable"})))], true),
            (vec![sandbox(json!({"spec": {"newerShape": {}}}))], true),
        ] {
            let claim = object(&api::CLAIM, "c", &[], json!({"spec": {"warmPoolRef": {"name": "pool"}}}));
            let mut objects = Vec::from_iter([claim].into_iter().chain(others.clone()).map(ObjectSummary::new));
            mark_volumes(&mut objects);
            assert_eq!(objects[0].claim.as_ref().unwrap().has_volume, expected, "{others:?}");
        }
    }
}
