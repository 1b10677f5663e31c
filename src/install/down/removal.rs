//! What `sandbox down` removes, and what it keeps and why. Pure.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;

use super::inventory::{Contents, Inventory};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, SYSTEM_NAMESPACE, keys},
    finding::{Finding, Reason},
    id::Id,
    k8s::{Meta, Object, kinds},
    ownership::{Cascade, Installation, ObjectSummary, Title, US, Verdict, mark_volumes},
};

const WAY_OUT: &str = "--force removes it";

/// In the order in which it goes.
#[derive(Default)]
pub(crate) struct Removal {
    /// Pools, and the claims on them.
    pub(crate) users: Vec<Title>,
    /// What those need until they are gone: templates, policies, keys and the gateway.
    pub(crate) parts: Vec<Title>,
    pub(crate) crds: Vec<Title>,
    /// The controller and the router, with their rights.
    pub(crate) rest: Vec<Title>,
    pub(crate) namespaces: Vec<Title>,
    pub(crate) kept: Vec<Finding>,
}

pub(crate) struct Observed<'a> {
    pub(crate) manifest: &'a [Id],
    pub(crate) profile: &'a [Id],
    pub(crate) live: &'a Installation,
    pub(crate) inventory: &'a Inventory,
    options: &'a DownOptions,
    /// All that is in the profile's namespace, whatever its kind.
    pub(crate) beside: Contents,
}

/// One of the two namespaces, as it will be once our objects in it are gone.
struct Leftovers<'a> {
    namespace: &'a str,
    staying: Vec<&'a ObjectSummary>,
    /// Of those, these have a finding of their own.
    named: &'a [Id],
    was_read_whole: bool,
}

impl<'a> Observed<'a> {
    pub(crate) fn new(
        manifest: &'a [Id],
        profile: &'a [Id],
        live: &'a Installation,
        inventory: &'a Inventory,
        options: &'a DownOptions,
    ) -> Self {
        let mut beside = inventory.beside_profile.joined_with(&inventory.profile_namespace, PROFILE_NAMESPACE);
        mark_volumes(&mut beside.objects);
        Self { manifest, profile, live, inventory, options, beside }
    }
}

impl Removal {
    /// Decides on the profile and its namespace, and then, knowing what stays there, on the manifest and its namespace.
    pub(crate) fn of(observed: &Observed) -> Self {
        let mut removal = Self::default();
        removal.take_profile(observed);

        let staying = removal.staying_beside(observed);
        let was_read_whole = observed.inventory.profile_namespace.failures.is_empty();
        let leftovers = Leftovers { namespace: PROFILE_NAMESPACE, staying, named: observed.profile, was_read_whole };
        removal.take_namespace(observed, &leftovers);
        removal.take_manifest(observed, &leftovers.staying);
        removal.name_each_once();
        removal
    }

    /// For one pool, whose objects are those of `observed.profile`. What holds a part of it back is named.
    pub(crate) fn of_pool(observed: &Observed, pool: &str) -> Self {
        let mut removal = Self::default();
        removal.take_profile(observed);
        if observed.live.title(&api::TEMPLATE.at(PROFILE_NAMESPACE, pool)).is_none() {
            return removal;
        }
        for object in removal.staying_beside(observed).into_iter().filter(|it| !observed.profile.contains(&it.id)) {
            let is_claim_on_it = object.claim.as_ref().is_some_and(|claim| claim.pool == pool);
            let is_loose = object.parents().next().is_none() && object.made_from.as_deref() == Some(pool);
            if is_claim_on_it && object.claim.as_ref().is_some_and(|claim| claim.has_volume) {
                removal.kept.push(why_it_needs_its_crd(object));
            } else if is_claim_on_it || is_loose || object.template.as_deref() == Some(pool) {
                removal.kept.push(about(object, Reason::SandboxObject, "uses this pool or its template"));
            }
        }
        removal.name_each_once();
        removal
    }

    /// The first reason that was found stands for an object.
    fn name_each_once(&mut self) {
        let mut named = BTreeSet::new();
        self.kept.retain(|finding| named.insert(finding.object.clone()));
    }

    /// What is in the profile's namespace once the pools, their claims and their parts are gone.
    fn staying_beside<'a>(&self, observed: &'a Observed) -> Vec<&'a ObjectSummary> {
        let going =
            Cascade::new(&observed.beside.objects, &observed.beside.listed, self.users.iter().chain(&self.parts));
        observed.beside.objects.iter().filter(|object| !going.contains(object)).collect()
    }

    fn keep(&mut self, titles: impl IntoIterator<Item = Title>, reason: Reason, why: &str) {
        for title in titles {
            self.kept.push(Finding::about(title.id(), reason, why).owned_by(US));
        }
    }

    /// The title to an object that exists and may be deleted. Any other that exists is kept.
    fn title_or_keep(&mut self, live: &Installation, id: &Id) -> Option<Title> {
        let (_, verdict) = live.get(id)?;
        let Verdict::Ours(title) = verdict else {
            let reason = if id.kind == kinds::CRD { Reason::ForeignCrd } else { Reason::ForeignObject };
            self.kept.extend(verdict.finding(id, reason));
            return None;
        };
        if id.kind == kinds::VOLUME_CLAIM {
            let why = format!("may hold data; `kubectl delete {}` removes it", id.kubectl());
            self.keep([title.clone()], Reason::ClaimHasVolume, &why);
            return None;
        }
        Some(title.clone())
    }

    /// The same for many. A namespace has a rule of its own.
    fn titles_or_keep(&mut self, live: &Installation, ids: &[Id]) -> Vec<Title> {
        ids.iter().filter(|id| id.kind != kinds::NAMESPACE).filter_map(|id| self.title_or_keep(live, id)).collect()
    }

    fn take_profile(&mut self, observed: &Observed) {
        let titles = self.titles_or_keep(observed.live, observed.profile);
        let templates = Vec::from_iter(titles.iter().map(Title::id).filter(|id| id.kind == api::TEMPLATE));
        let objects = titles.iter().filter_map(|title| observed.live.object(title.id()));
        let spared = Vec::from_iter(objects.filter_map(|part| observed.options.why_part_stays(part)));
        let is_spared = |id: &Id| spared.iter().any(|finding| finding.object.as_ref() == Some(id));
        self.kept.extend_from_slice(&spared);

        let ours = titles.iter().filter(|title| !is_spared(title.id())).cloned();
        let (pools, parts): (Vec<_>, Vec<_>) = ours.partition(|title| title.id().kind == api::POOL);
        let spared_pools = spared.iter().filter_map(|finding| Some(finding.object.as_ref()?.name.as_str()));
        self.take_pools_and_claims(observed, pools, spared_pools.collect());

        let mut needed = templates_needed(observed, &self.users, &templates);
        needed.extend(templates.iter().copied().filter(|template| is_spared(template)).cloned());
        for part in &parts {
            if needed.iter().any(|template| serves(observed, part.id(), template)) {
                self.keep([part.clone()], Reason::InUse, "a claim, pool or Sandbox that stays needs it");
            } else {
                self.parts.push(part.clone());
            }
        }
    }

    /// A pool stays with a claim that is spared, which may still wait for its sandbox. `staying` names other pools that do.
    fn take_pools_and_claims<'a>(&mut self, observed: &'a Observed, pools: Vec<Title>, mut staying: HashSet<&'a str>) {
        let mut claims = Vec::new();
        for object in &observed.beside.objects {
            let Some((claim, title)) = object.claim.as_ref().zip(title_to_claim(observed, object)) else {
                continue;
            };
            match observed.options.why_claim_stays(object) {
                Some(finding) => {
                    self.kept.push(finding);
                    staying.insert(&claim.pool);
                }
                None => claims.push((object, claim, title)),
            }
        }
        for pool in pools {
            if staying.contains(pool.id().name.as_str()) {
                self.keep([pool], Reason::InUse, "a claim that stays is on it");
            } else {
                self.users.push(pool);
            }
        }
        // A list that failed may hide a claim's volume.
        if observed.inventory.profile_namespace.failures.is_empty() {
            // A claim that names no user, as the SDK's, goes only with its pool.
            claims.retain(|(object, claim, _)| object.user.is_some() || !staying.contains(claim.pool.as_str()));
            self.users.extend(claims.into_iter().map(|(_, _, title)| title));
        }
    }

    /// A namespace goes if it is ours and nothing else is in it.
    fn take_namespace(&mut self, observed: &Observed, leftovers: &Leftovers) {
        let id = kinds::NAMESPACE.named(leftovers.namespace);
        let Some(title) = self.title_or_keep(observed.live, &id) else { return };
        if observed.live.object(&id).is_some_and(|namespace| namespace.meta.terminating()) {
            self.namespaces.push(title);
            return;
        }
        let others =
            Vec::from_iter(leftovers.staying.iter().filter(|it| !is_created_by_default(&it.id, leftovers.named)));
        for other in others.iter().filter(|it| !api::KINDS.contains(&it.id.kind) && !leftovers.named.contains(&it.id)) {
            self.kept.push(about(other, Reason::NamespaceContent, "would be lost with its namespace"));
        }
        if !others.is_empty() {
            self.keep([title], Reason::NamespaceNotEmpty, "other objects are in it");
        } else if !leftovers.was_read_whole {
            self.keep([title], Reason::ReadFailed, "its contents could not be read");
        } else if let Some(failure) = observed.inventory.undiscovered.first() {
            self.keep([title], Reason::DiscoveryFailed, &format!("its contents are not all known: {failure}"));
        } else {
            self.namespaces.push(title);
        }
    }

    /// The manifest goes whole or not at all: only if nothing needs it, and every read has worked.
    fn take_manifest(&mut self, observed: &Observed, staying_beside: &[&ObjectSummary]) {
        let Observed { live, inventory, .. } = observed;
        // With no controller left, CRDs that an uninstall left behind stay without holding back what is ours.
        let foreign = [live.foreign_controllers(), live.foreign_crds(live.controllers().is_empty())].concat();
        self.kept.extend_from_slice(&foreign);
        let titles = self.titles_or_keep(live, observed.manifest);

        let system = inventory.elsewhere.joined_with(&inventory.system_namespace, SYSTEM_NAMESPACE);
        let going = Cascade::new(&system.objects, &system.listed, &titles);
        let staying = Vec::from_iter(system.objects.iter().filter(|object| !going.contains(object)));
        let sandbox_objects = staying_beside.iter().copied().filter(|object| api::KINDS.contains(&object.id.kind));
        let mut users = Vec::from_iter(sandbox_objects.chain(&inventory.elsewhere.objects).map(why_it_needs_its_crd));
        let of_controller = controllers_own(live, &system.objects);
        for workload in
            staying.iter().filter(|it| kinds::WORKLOADS.contains(&it.id.kind) && !of_controller.contains(&it.uid))
        {
            users.push(about(workload, Reason::Workload, "runs beside the controller"));
        }
        let blocker = foreign.iter().chain(&users).find_map(|finding| finding.object.clone());
        self.kept.append(&mut users);

        if let Some(blocker) = blocker {
            self.keep_manifest(live, titles, Reason::InUse, &format!("kept for {blocker}"));
        } else if inventory.failures().next().is_some() {
            self.keep_manifest(live, titles, Reason::ReadFailed, "a read failed");
        } else {
            let leftovers =
                Leftovers { namespace: SYSTEM_NAMESPACE, staying, named: observed.manifest, was_read_whole: true };
            self.take_namespace(observed, &leftovers);
            (self.crds, self.rest) = titles.into_iter().partition(|title| title.id().kind == kinds::CRD);
        }
    }

    /// The router stays with it, unless its Service has become another's.
    fn keep_manifest(&mut self, live: &Installation, mut titles: Vec<Title>, reason: Reason, why: &str) {
        if live.title(&api::router_service()).is_none() {
            (self.rest, titles) = titles.into_iter().partition(|title| api::router_ids().contains(title.id()));
        }
        let namespace = self.title_or_keep(live, &kinds::NAMESPACE.named(SYSTEM_NAMESPACE));
        self.keep(titles.into_iter().chain(namespace), reason, why);
    }
}

/// A pool may have a policy and a key of its own, and the gateway serves those with a network. Any other part that is no
/// template serves the default pools.
fn serves(observed: &Observed, part: &Id, template: &Id) -> bool {
    let is_own_part_of = |pool: &str| [api::policy_of_pool(pool), api::secret_of_pool(pool)].contains(part);
    let object = observed.beside.objects.iter().find(|object| object.id == *template);
    if part.kind == api::TEMPLATE {
        part == template
    } else if api::gateway_ids().contains(part) {
        object.is_some_and(|template| template.has_network)
    } else if observed.profile.iter().any(|id| id.kind == api::POOL && is_own_part_of(&id.name)) {
        is_own_part_of(&template.name)
    } else {
        !object.is_some_and(|template| template.is_from_pool_file)
    }
}

fn pool_named<'a>(observed: &'a Observed, name: &str) -> Option<&'a ObjectSummary> {
    observed.beside.objects.iter().find(|object| object.id.kind == api::POOL && object.id.name == name)
}

/// `None` unless it is a claim that goes with a pool of ours. Where an earlier run removed the pool, its template stands
/// for it.
fn title_to_claim(observed: &Observed, object: &ObjectSummary) -> Option<Title> {
    let pool = &object.claim.as_ref()?.pool;
    let kind = if pool_named(observed, pool).is_some() { api::POOL } else { api::TEMPLATE };
    object.as_use_of(observed.live.title(&kind.at(PROFILE_NAMESPACE, pool))?)
}

/// Those of `templates` that something needs after `users` have gone.
fn templates_needed(observed: &Observed, users: &[Title], templates: &[&Id]) -> Vec<Id> {
    let going = Cascade::new(&observed.beside.objects, &observed.beside.listed, users);
    let deleted = HashSet::<_>::from_iter(users.iter().map(Title::uid));
    let mut names = HashSet::new();
    for object in observed.beside.objects.iter().filter(|object| !deleted.contains(object.uid.as_str())) {
        if object.is_unread() && !going.contains(object) {
            return templates.iter().copied().cloned().collect();
        }
        if let Some(claim) = &object.claim {
            names.insert(
                pool_named(observed, &claim.pool).and_then(|pool| pool.template.as_deref()).unwrap_or(&claim.pool),
            );
        }
        names.extend(object.template.as_deref());
        // A Sandbox that was cut loose from its claim is confined by the same policy.
        if !going.contains(object) && !object.terminating {
            names.extend(object.made_from.as_deref());
        }
    }
    templates.iter().copied().filter(|template| names.contains(template.name.as_str())).cloned().collect()
}

fn why_it_needs_its_crd(object: &ObjectSummary) -> Finding {
    if object.claim.as_ref().is_some_and(|claim| claim.has_volume) {
        return about(object, Reason::ClaimHasVolume, "has a volume, which would be deleted with it");
    }
    about(object, Reason::SandboxObject, "would be lost with its CRD")
}

fn about(object: &ObjectSummary, reason: Reason, evidence: &str) -> Finding {
    let owner = object.owner.as_ref().map(|owner| owner.name.clone()).or(object.ours.then(|| US.into()));
    Finding { owner, ..Finding::about(&object.id, reason, evidence) }
}

/// What Kubernetes or the controller puts in a namespace unasked. `ours` are the objects that we name.
fn is_created_by_default(id: &Id, ours: &[Id]) -> bool {
    let service = Id { kind: kinds::SERVICE, ..id.clone() };
    match (&*id.kind.group, &*id.kind.name, &*id.name) {
        ("", "ServiceAccount", "default") | ("", "ConfigMap", "kube-root-ca.crt") => true,
        ("coordination.k8s.io", "Lease", api::CONTROLLER_LEASE) => id.is_in(SYSTEM_NAMESPACE),
        ("", "Endpoints", _) => ours.contains(&service),
        _ => false,
    }
}

/// The UIDs of another's controller and of its ReplicaSets and pods, which its one finding stands for.
fn controllers_own(live: &Installation, objects: &[ObjectSummary]) -> Vec<String> {
    let foreign = live.controllers().into_iter().filter(|(_, verdict)| verdict.title().is_none());
    let mut uids = Vec::from_iter(foreign.map(|(controller, _)| controller.meta.uid().to_owned()));
    for _generation in ["ReplicaSets", "pods"] {
        let children = objects.iter().filter(|it| it.parents().any(|parent| uids.iter().any(|uid| uid == parent)));
        uids.extend(Vec::from_iter(children.map(|child| child.uid.clone())));
    }
    uids
}

/// Who runs `down`, and when by the API server's clock.
#[derive(Clone, Default)]
pub(crate) struct DownOptions {
    pub(crate) user: String,
    pub(crate) now: Timestamp,
    pub(crate) force: bool,
}

impl DownOptions {
    /// Why a part of a pool stays. One that names no user is anybody's.
    fn why_part_stays(&self, part: &Object) -> Option<Finding> {
        let user = part.meta.annotation(keys::APPLIED_BY).filter(|user| *user != self.user && !self.force)?;
        Some(Finding::about(&part.id, Reason::OtherUser, format!("{user} applied this pool; {WAY_OUT}")).owned_by(US))
    }

    /// Why a claim stays.
    fn why_claim_stays(&self, claim: &ObjectSummary) -> Option<Finding> {
        if self.force || claim.terminating {
            return None;
        }
        let user = claim.user.as_deref();
        let (reason, why) = match claim.claim.as_ref()?.renewed_until {
            Some(expiry) if expiry <= self.now => return None,
            Some(_) => (Reason::RunInProgress, format!("a run of {} is in progress", user.unwrap_or("someone"))),
            None => (Reason::OtherUser, format!("{} keeps this sandbox", user.filter(|user| *user != self.user)?)),
        };
        Some(Finding::about(&claim.id, reason, format!("{why}; {WAY_OUT}")).owned_by(US))
    }
}
