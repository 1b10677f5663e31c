//! The plan of `sandbox down`. Pure.

use super::{
    Contents, Inventory,
    plan_up::{labels, loan_endings},
};
use crate::{
    api::{self, PROFILE_NAMESPACE, SYSTEM_NAMESPACE},
    apply::{Plan, Scope, Step, Write, wait::Wait},
    finding::{Finding, Reason},
    object::{Id, Kind, Meta, kinds},
    ownership::{Doomed, Installation, Resident, Title, US, mark_volumes},
};

struct Planner<'a> {
    live: &'a Installation,
    inventory: &'a Inventory,
    /// All that is in the profile's namespace.
    beside: &'a Contents,
    plan: Plan,
}

pub fn plan_down(cluster: &str, manifest: &[Id], profile: &[Id], live: &Installation, inventory: &Inventory) -> Plan {
    let areas =
        [&inventory.beside_profile, &inventory.elsewhere, &inventory.profile_namespace, &inventory.system_namespace];
    let problems = Vec::from_iter(areas.iter().flat_map(|area| area.failures.clone()));
    if !inventory.beside_profile.failures.is_empty() {
        return Plan::refusal(
            "k3d-gpu cannot see who uses the profile; docs/ci.md lists the permissions needed",
            problems,
        );
    }
    let mut beside = joined(&[&inventory.beside_profile, &inventory.profile_namespace], PROFILE_NAMESPACE);
    mark_volumes(&mut beside.residents);
    let mut planner = Planner { live, inventory, beside: &beside, plan: Plan { problems, ..Plan::default() } };
    planner.plan.write(loan_endings(live));
    let (users, parts) = planner.profile(profile);
    let gone_with_profile = Doomed::new(&beside.residents, &beside.listed, users.iter().chain(&parts));
    let profile_namespace =
        planner.namespace(PROFILE_NAMESPACE, &beside, &gone_with_profile, profile, &inventory.profile_namespace);
    let (crds, rest, system_namespace) = planner.manifest(manifest, &gone_with_profile);
    let namespaces = Vec::from_iter(profile_namespace.iter().cloned().chain(system_namespace));

    let doomed = Vec::from_iter(
        [&users, &parts, &crds, &rest, &namespaces].into_iter().flatten().map(|title| title.id().clone()),
    );
    if !doomed.is_empty() {
        // Ours by the company of what is about to go, whether it goes too or stays.
        let vouched = if rest.is_empty() && crds.is_empty() { profile.to_vec() } else { [manifest, profile].concat() };
        planner.plan.write(labels(&vouched, live));
    }
    planner.remove_profile(users, parts, profile_namespace.is_some());
    planner.sweep(crds, rest, namespaces);

    let mut plan = planner.plan;
    plan.summary = Some(match (plan.problems.is_empty(), plan.kept.is_empty()) {
        (false, _) => {
            "a read failed, so the controller and the CRDs stay; docs/ci.md lists the permissions needed".into()
        }
        (true, true) => format!("nothing of agent-sandbox is left on {cluster}"),
        (true, false) => format!("k3d-gpu has removed all that it safely can from {cluster}"),
    });
    plan
}

fn joined(parts: &[&Contents], namespace: &str) -> Contents {
    let residents =
        parts.iter().flat_map(|part| &part.residents).filter(|it| it.id.is_in(namespace)).cloned().collect();
    Contents { residents, listed: parts.iter().flat_map(|part| part.listed.clone()).collect(), failures: Vec::new() }
}

fn about(resident: &Resident, reason: Reason, evidence: &str) -> Finding {
    let owner = resident.owner.as_ref().map(|owner| owner.name.clone()).or(resident.ours.then(|| US.into()));
    Finding { owner, ..Finding::about(&resident.id, reason, evidence) }
}

/// What Kubernetes or the controller puts in a namespace unasked. `ours` are the objects that we name.
fn is_furniture(id: &Id, ours: &[Id]) -> bool {
    let service = Id { kind: kinds::SERVICE, ..id.clone() };
    match (&*id.kind.group, &*id.kind.name, &*id.name) {
        ("", "ServiceAccount", "default") | ("", "ConfigMap", "kube-root-ca.crt") => true,
        ("coordination.k8s.io", "Lease", api::CONTROLLER_LEASE) => id.is_in(SYSTEM_NAMESPACE),
        ("", "Endpoints", _) => ours.contains(&service),
        _ => false,
    }
}

/// The UIDs of another's controller and of its ReplicaSets and pods, which its one finding stands for.
fn controllers_own(live: &Installation, residents: &[Resident]) -> Vec<String> {
    let foreign = live.controllers().into_iter().filter(|(_, verdict)| verdict.title().is_none());
    let mut uids = Vec::from_iter(foreign.map(|(controller, _)| controller.meta.uid().to_owned()));
    for _generation in ["ReplicaSets", "pods"] {
        let children = residents.iter().filter(|it| it.parents().any(|parent| uids.iter().any(|uid| uid == parent)));
        uids.extend(Vec::from_iter(children.map(|child| child.uid.clone())));
    }
    uids
}

impl Planner<'_> {
    /// The titles to those of `ids` that are ours. The others are noted as kept.
    fn titles<'i>(&mut self, ids: impl Iterator<Item = &'i Id>) -> Vec<Title> {
        let mut titles = Vec::new();
        for (object, verdict) in ids.filter_map(|id| self.live.get(id)) {
            let reason = if object.id.kind == kinds::CRD { Reason::ForeignCrd } else { Reason::ForeignObject };
            let noted = self.plan.kept.iter().any(|kept| kept.object.as_ref() == Some(&object.id));
            self.plan.kept.extend(verdict.finding(&object.id, reason).filter(|_| !noted));
            match verdict.title().cloned() {
                Some(title) if object.id.kind == kinds::VOLUME_CLAIM => {
                    let why = format!("may hold data; `kubectl delete {}` removes it", object.id.kubectl());
                    self.keep([title], Reason::ClaimHasVolume, &why);
                }
                title => titles.extend(title),
            }
        }
        titles
    }

    fn keep(&mut self, titles: impl IntoIterator<Item = Title>, reason: Reason, why: &str) {
        self.plan.kept.extend(titles.into_iter().map(|title| Finding::about(title.id(), reason, why).owned_by(US)));
    }

    /// What goes first (claims and pools), and what those need until they are gone.
    fn profile(&mut self, ids: &[Id]) -> (Vec<Title>, Vec<Title>) {
        let titles = self.titles(ids.iter().filter(|id| id.kind != kinds::NAMESPACE));
        let (mut users, parts): (Vec<_>, Vec<_>) = titles.into_iter().partition(|title| title.id().kind == api::POOL);
        let residents = &self.beside.residents;
        // A list that failed may hide a claim's volume.
        let sees_all = self.inventory.profile_namespace.failures.is_empty();
        let mut needed = Vec::new();
        for resident in residents {
            let Some(claim) = &resident.claim else {
                let foreign_pool = resident.template.as_ref().filter(|_| self.live.title(&resident.id).is_none());
                needed.extend(foreign_pool.map(|template| api::TEMPLATE.at(PROFILE_NAMESPACE, template)));
                continue;
            };
            let pool = api::POOL.at(PROFILE_NAMESPACE, &claim.pool);
            let live_pool = residents.iter().find(|it| it.id == pool);
            let template = api::TEMPLATE
                .at(PROFILE_NAMESPACE, live_pool.and_then(|it| it.template.as_ref()).unwrap_or(&claim.pool));
            match self
                .live
                .title(if live_pool.is_some() { &pool } else { &template })
                .and_then(|ours| resident.as_use_of(ours))
            {
                Some(title) if sees_all => users.push(title),
                _ => needed.push(template),
            }
        }
        // A Sandbox that was cut loose from its claim is confined by the same policy.
        let going = Doomed::new(residents, &self.beside.listed, &users);
        let staying = residents.iter().filter(|resident| !going.contains(resident) && !resident.terminating);
        needed.extend(staying.filter_map(Resident::made_from).map(|name| api::TEMPLATE.at(PROFILE_NAMESPACE, name)));
        let in_use = parts.iter().any(|title| needed.contains(title.id()));
        let (kept, parts): (Vec<_>, Vec<_>) = parts
            .into_iter()
            .partition(|title| if title.id().kind == api::TEMPLATE { needed.contains(title.id()) } else { in_use });
        self.keep(kept, Reason::InUse, "a claim, pool or Sandbox that stays needs it");
        (users, parts)
    }

    /// The title to a namespace, if it is ours and nothing else is in it.
    fn namespace(
        &mut self,
        name: &str,
        contents: &Contents,
        doomed: &Doomed,
        ours: &[Id],
        read: &Contents,
    ) -> Option<Title> {
        let id = kinds::NAMESPACE.named(name);
        let title = self.titles([&id].into_iter()).pop()?;
        if self.live.object(&id).is_some_and(|namespace| namespace.meta.terminating()) {
            return Some(title);
        }
        let staying =
            Vec::from_iter(contents.residents.iter().filter(|it| !doomed.contains(it) && !is_furniture(&it.id, ours)));
        let unnamed = staying.iter().filter(|it| !api::KINDS.contains(&it.id.kind) && !ours.contains(&it.id));
        self.plan
            .kept
            .extend(unnamed.map(|it| about(it, Reason::NamespaceContent, "would be lost with its namespace")));
        let (reason, why) = match (staying.len(), self.inventory.undiscovered.first()) {
            (1.., _) => (Reason::NamespaceNotEmpty, "other objects are in it".into()),
            (0, _) if !read.failures.is_empty() => (Reason::ReadFailed, "its contents could not be read".into()),
            (0, Some(failure)) => (Reason::DiscoveryFailed, format!("its contents are not all known: {failure}")),
            (0, None) => return Some(title),
        };
        self.keep([title], reason, &why);
        None
    }

    /// The titles to the CRDs, to the rest, and to the namespace; none of them if anything needs the manifest.
    fn manifest(&mut self, ids: &[Id], gone_with_profile: &Doomed) -> (Vec<Title>, Vec<Title>, Option<Title>) {
        let (live, inventory) = (self.live, self.inventory);
        // With no controller left, CRDs that an uninstall left behind stay without holding back what is ours.
        let mut blockers = [live.foreign_controllers(), live.foreign_crds(live.controllers().is_empty())].concat();
        self.plan.kept.append(&mut blockers.clone());
        let titles = self.titles(ids.iter().filter(|id| id.kind != kinds::NAMESPACE));
        let system = joined(&[&inventory.elsewhere, &inventory.system_namespace], SYSTEM_NAMESPACE);
        let doomed = Doomed::new(&system.residents, &system.listed, &titles);

        let beside = self.beside.residents.iter();
        let beside = beside.filter(|it| api::KINDS.contains(&it.id.kind) && !gone_with_profile.contains(it));
        let users = beside.chain(&inventory.elsewhere.residents).map(|it| match &it.claim {
            Some(claim) if claim.has_volume => {
                about(it, Reason::ClaimHasVolume, "has a volume, which would go with it")
            }
            _ => about(it, Reason::SandboxObject, "would be lost with its CRD"),
        });
        let workloads =
            system.residents.iter().filter(|it| kinds::WORKLOADS.contains(&it.id.kind) && !doomed.contains(it));
        let of_controller = controllers_own(live, &system.residents);
        let workloads = workloads
            .filter(|it| !of_controller.contains(&it.uid))
            .map(|it| about(it, Reason::Workload, "runs beside the controller"));
        let noted = Vec::from_iter(
            self.plan
                .kept
                .iter()
                .filter_map(|kept| kept.object.clone())
                .filter(|id| ids.contains(id) || api::KINDS.contains(&id.kind)),
        );
        for finding in users.chain(workloads) {
            if blockers.is_empty() {
                blockers.push(finding.clone());
            }
            self.plan.kept.extend(finding.object.as_ref().is_none_or(|id| !noted.contains(id)).then_some(finding));
        }
        let blocker = blockers
            .first()
            .and_then(|finding| finding.object.as_ref())
            .map(|id| (Reason::InUse, format!("kept for {id}")));
        if let Some((reason, why)) =
            blocker.or((!self.plan.problems.is_empty()).then(|| (Reason::ReadFailed, "a read failed".into())))
        {
            let namespace = self.titles([&kinds::NAMESPACE.named(SYSTEM_NAMESPACE)].into_iter());
            self.keep(titles.into_iter().chain(namespace), reason, &why);
            return Default::default();
        }
        let namespace = self.namespace(SYSTEM_NAMESPACE, &system, &doomed, ids, &inventory.system_namespace);
        let (crds, rest) = titles.into_iter().partition(|title| title.id().kind == kinds::CRD);
        (crds, rest, namespace)
    }

    fn delete(&mut self, titles: &[Title]) {
        let terminating = |id: &Id| match self.live.object(id) {
            Some(object) => object.meta.terminating(),
            None => self.inventory.beside_profile.residents.iter().any(|it| it.id == *id && it.terminating),
        };
        let writes = Vec::from_iter(titles.iter().filter(|title| !terminating(title.id())).cloned().map(Write::Delete));
        self.plan.write(writes);
    }

    fn await_gone<'t>(&mut self, titles: impl IntoIterator<Item = &'t Title>) {
        self.plan.wait(Wait::gone(
            titles.into_iter().map(|title| (title.id().clone(), title.uid().into())).collect(),
            false,
        ));
    }

    /// Each step waits while the controller still runs, since only it may be able to release a finalizer.
    fn remove_profile(&mut self, users: Vec<Title>, parts: Vec<Title>, namespace_goes: bool) {
        let beside = self.beside;
        self.delete(&users);
        self.await_gone(&users);
        // The garbage collector notices a new CRD only after half a minute. We step in only below our own titles.
        let below = Doomed::new(&beside.residents, &[], &users);
        let of_kind = |kind: Kind| beside.residents.iter().filter(move |it| it.id.kind == kind);
        for kind in [api::SANDBOX, kinds::POD] {
            let children =
                Vec::from_iter(of_kind(kind.clone()).filter_map(|it| Some((it.terminating, below.title(it)?))));
            self.plan.write(
                children.iter().filter(|(terminating, _)| !terminating).map(|(_, title)| Write::Collect(title.clone())),
            );
            if kind == api::SANDBOX || !namespace_goes {
                self.await_gone(children.iter().map(|(_, title)| title));
            }
        }
        self.delete(&parts);
        self.await_gone(&parts);
    }

    fn sweep(&mut self, crds: Vec<Title>, rest: Vec<Title>, namespaces: Vec<Title>) {
        let standing = |title: &&Title| self.live.object(title.id()).is_some_and(|object| !object.meta.terminating());
        let scope = Scope {
            kinds: if crds.iter().any(|crd| standing(&crd)) { api::KINDS.into() } else { Vec::new() },
            namespaces: namespaces.iter().filter(standing).map(|title| title.id().name.clone()).collect(),
        };
        let fenced = scope != Scope::default();
        self.plan.steps.extend(fenced.then_some(Step::Fence(scope)));
        for titles in [&crds, &rest, &namespaces] {
            self.delete(titles);
        }
        // Until a CRD is gone, a server that has not heard of its deletion would still accept objects.
        self.await_gone(&crds);
        self.plan.steps.extend(fenced.then_some(Step::Lift));
        self.await_gone(namespaces.iter().chain(&rest));
    }
}
