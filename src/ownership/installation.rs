//! The verdicts on a whole installation, where one object can show whose another is.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Container;
use serde_json::{Value, json};

use super::{
    managers,
    managers::release_patch,
    marks::judge,
    verdict::{APPLIED, EvidenceKind, Loan, Owner, Title, US, Verdict},
};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, SandboxTemplate, SandboxWarmPool, keys},
    finding::{Finding, Reason},
    id::{Id, Kind},
    k8s::{ContainerExt, Meta, Object, Typed, Workload, image_reference, image_reference::Image, kinds, text},
};

/// What the controller records of its install.
pub(crate) const RECORDED_IMAGE: &str = "k3d-gpu.io/image";
pub(crate) const RECORDED_VERSION: &str = "k3d-gpu.io/version";
/// The CRDs that `--reclaim` put to use, comma-separated.
pub(crate) const RECORDED_CRDS: &str = "k3d-gpu.io/reclaimed-crds";

#[derive(Clone, Debug)]
pub(crate) struct Installation {
    judged: BTreeMap<Id, (Object, Verdict)>,
    /// Controllers other than the manifest's.
    others: Vec<Id>,
}

/// Whose agent-sandbox is on a cluster.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InstallOwner {
    Nobody,
    Us,
    Another,
}

impl Installation {
    /// `objects` are the live ones of the manifest and the profile.
    pub(crate) fn judge(objects: Vec<Object>, others: Vec<Object>, manifest: &[Id], pins: &[String]) -> Self {
        let mut all = Self { judged: BTreeMap::new(), others: others.iter().map(|other| other.id.clone()).collect() };
        for object in objects {
            let verdict = if object.id == api::controller_id() {
                judge_controller(&object, pins)
            } else if object.id == api::router_service() && !manifest.contains(&object.id) {
                judge_router_service(&object)
            } else {
                judge(&object)
            };
            all.judged.insert(object.id.clone(), (object, verdict));
        }
        for other in others {
            let verdict = judge_other_controller(&other);
            all.judged.insert(other.id.clone(), (other, verdict));
        }
        if all.has_shell_controller() {
            all.claim_unmarked(manifest, "was installed with the shell k3d-gpu's controller");
        }
        all.claim_unmarked(&all.shell_profile(), "part of the shell k3d-gpu's profile");
        all
    }

    fn has_shell_controller(&self) -> bool {
        let Some((controller, verdict)) = self.get(&api::controller_id()) else { return false };
        verdict.title().is_some() && controller.meta.annotation(RECORDED_IMAGE).is_none()
    }

    /// The profile's objects, if the shell k3d-gpu made its template.
    fn shell_profile(&self) -> Vec<Id> {
        let template = api::TEMPLATE.at(PROFILE_NAMESPACE, api::CPU_POOL);
        let Some((live, verdict)) = self.get(&template) else { return Vec::new() };
        let has_our_pod_label =
            |it: SandboxTemplate| it.spec.blueprint.pod_template.metadata.labels.contains_key(keys::CORES);
        if verdict.owner().is_some()
            || live.meta.annotation(APPLIED).is_some()
            || !live.read().is_ok_and(has_our_pod_label)
        {
            return Vec::new();
        }
        let mut profile = vec![template, api::old_remote_secret(), kinds::NAMESPACE.named(PROFILE_NAMESPACE)];
        let pool = self.object(&api::POOL.at(PROFILE_NAMESPACE, api::CPU_POOL));
        if let Some(pool) = pool.and_then(|pool| pool.read::<SandboxWarmPool>().ok())
            && pool.spec.sandbox_template_ref.name == api::CPU_POOL
        {
            profile.push(pool.id());
        }
        profile
    }

    fn claim_unmarked(&mut self, ids: &[Id], evidence: &str) {
        for (object, verdict) in self.judged.values_mut().filter(|(object, _)| ids.contains(&object.id)) {
            if *verdict == Verdict::Unmarked {
                *verdict = Verdict::Ours(Title::new(object, evidence));
            }
        }
    }

    pub(crate) fn get(&self, id: &Id) -> Option<(&Object, &Verdict)> {
        self.judged.get(id).map(|(object, verdict)| (object, verdict))
    }

    pub(crate) fn object(&self, id: &Id) -> Option<&Object> {
        Some(self.get(id)?.0)
    }

    pub(crate) fn title(&self, id: &Id) -> Option<&Title> {
        self.get(id)?.1.title()
    }

    /// The object, if it is k3d-gpu's.
    pub(crate) fn ours(&self, id: &Id) -> Option<&Object> {
        self.title(id).and(self.object(id))
    }

    /// Every controller, the manifest's first.
    pub(crate) fn controllers(&self) -> Vec<(&Object, &Verdict)> {
        [&api::controller_id()].into_iter().chain(&self.others).filter_map(|id| self.get(id)).collect()
    }

    pub(crate) fn crds(&self) -> Vec<(&Object, &Verdict)> {
        api::KINDS.iter().filter_map(|kind| self.get(&api::crd_id(kind))).collect()
    }

    /// One finding for each controller that is not ours, naming its image.
    pub(crate) fn foreign_controllers(&self) -> Vec<Finding> {
        let foreign = self.controllers().into_iter().filter(|(_, verdict)| verdict.title().is_none());
        let findings = foreign.map(|(controller, verdict)| {
            let owner = verdict.owner();
            let taken = owner.is_some_and(|owner| matches!(owner.kind, EvidenceKind::Edit | EvidenceKind::Takeover));
            let why = owner.map_or("k3d-gpu did not install it", |owner| &owner.evidence);
            let reason = if taken { Reason::TakenOver } else { Reason::ForeignController };
            Finding::about(&controller.id, reason, format!("runs {}; {why}", image_of(controller)))
                .owned_by(owner.map_or("another installer", |owner| &owner.name))
        });
        findings.collect()
    }

    /// One finding for each CRD that is another's and is not on loan to us.
    pub(crate) fn foreign_crds(&self, reclaim: bool) -> Vec<Finding> {
        let foreign =
            self.crds().into_iter().filter(|(crd, verdict)| verdict.owner().is_some() && !self.reclaimed(crd, reclaim));
        foreign.filter_map(|(crd, verdict)| verdict.finding(&crd.id, Reason::ForeignCrd)).collect()
    }

    /// Whether a CRD that only a field manager speaks for is ours to use, by `--reclaim` now or in an earlier run.
    pub(crate) fn reclaimed(&self, crd: &Object, reclaim: bool) -> bool {
        let asked = reclaim || self.was_reclaimed(crd);
        let leftover = self
            .get(&crd.id)
            .and_then(|(_, verdict)| verdict.owner())
            .is_some_and(|it| it.kind == EvidenceKind::Manager);
        asked && leftover && self.foreign_controllers().is_empty()
    }

    pub(crate) fn was_reclaimed(&self, crd: &Object) -> bool {
        let record =
            self.object(&api::controller_id()).and_then(|controller| controller.meta.annotation(RECORDED_CRDS));
        record.is_some_and(|names| names.split(',').any(|name| name == crd.id.name))
    }

    /// Each CRD that an earlier run widened and still has a hold on, with the patch that ends that.
    pub(crate) fn loans_to_end(&self) -> Vec<(Loan, Value)> {
        let borrowed =
            self.crds().into_iter().filter(|(crd, verdict)| verdict.title().is_none() && !crd.meta.terminating());
        let ending = |crd: &Object| Some((Loan(Title::new(crd, "k3d-gpu had widened it")), release_patch(crd)?));
        borrowed.filter_map(|(crd, _)| ending(crd)).collect()
    }

    pub(crate) fn all_of(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.judged.values().map(|(object, _)| object).filter(move |object| object.id.kind == kind)
    }

    /// Adds objects whose own marks tell whose they are.
    pub(crate) fn add(&mut self, objects: impl Iterator<Item = Object>) {
        for object in objects {
            let verdict = judge(&object);
            self.judged.insert(object.id.clone(), (object, verdict));
        }
    }

    /// Adds objects that a plan must take into account, and will not change.
    pub(crate) fn add_related(&mut self, objects: Vec<Object>) {
        for object in objects {
            self.judged.entry(object.id.clone()).or_insert((object, Verdict::Unmarked));
        }
    }

    /// The loan of a CRD that nobody else runs a controller for.
    pub(crate) fn loan(&self, crd: &Id, reclaim: bool) -> Option<Loan> {
        let (crd, verdict) = self.get(crd)?;
        let is_unclaimed = *verdict == Verdict::Unmarked || self.reclaimed(crd, reclaim);
        if !is_unclaimed || !self.foreign_controllers().is_empty() {
            return None;
        }
        Some(Loan(Title::new(crd, "no other controller uses it")))
    }

    /// Takes our controller back from an edit by hand, and returns the image that it had been given.
    pub(crate) fn revert_edit(&mut self) -> Option<String> {
        let (controller, verdict) = self.judged.get_mut(&api::controller_id())?;
        verdict.owner().filter(|owner| owner.kind == EvidenceKind::Edit)?;
        *verdict = Verdict::Ours(Title::new(controller, "--reclaim"));
        Some(image_of(controller))
    }

    pub(crate) fn holder(&self) -> InstallOwner {
        if !self.foreign_controllers().is_empty() || !self.foreign_crds(false).is_empty() {
            InstallOwner::Another
        } else if self.controllers().into_iter().chain(self.crds()).any(|(_, verdict)| verdict.title().is_some()) {
            InstallOwner::Us
        } else {
            InstallOwner::Nobody
        }
    }

    /// `none`, `k3d-gpu` or `other`.
    pub(crate) fn owner(&self) -> &'static str {
        match self.holder() {
            InstallOwner::Nobody => "none",
            InstallOwner::Us => US,
            InstallOwner::Another => "other",
        }
    }
}

fn is_controller_image(container: &Container) -> bool {
    Image::parse(container.image()).name == api::CONTROLLER
}

/// Where the controller's own container stands, among any sidecars.
pub(crate) fn controller_position(containers: &[Container]) -> usize {
    let by_name = containers.iter().position(|container| container.name == api::CONTROLLER);
    by_name.or(containers.iter().position(is_controller_image)).unwrap_or(0)
}

/// An empty one if the workload has none.
pub(crate) fn container_of(controller: &Object) -> Container {
    let containers = Workload::of_live(controller).pod.containers;
    let position = controller_position(&containers);
    containers.into_iter().nth(position).unwrap_or_default()
}

pub(crate) fn image_of(controller: &Object) -> String {
    container_of(controller).image.unwrap_or_default()
}

/// The live image, unless that is only what admission made of the one that we applied.
pub(crate) fn image_asked_for(controller: &Object) -> String {
    let container = container_of(controller);
    match controller.meta.annotation(RECORDED_IMAGE) {
        Some(recorded) if managers::image_holders(controller, &container.name) == [US] => recorded.into(),
        _ => container.image().into(),
    }
}

/// Whether a Deployment or StatefulSet runs a controller image, or holds the controller's rights through `bindings`.
pub(crate) fn is_controller(workload: &Object, bindings: &[&Object]) -> bool {
    let pod = Workload::of_live(workload).pod;
    let account = pod.service_account_name.as_deref().unwrap_or("default");
    let bound = |subject: &Value| {
        subject["kind"] == "ServiceAccount"
            && subject["name"] == account
            && workload.id.is_in(text(&subject["namespace"]))
    };
    pod.containers.iter().any(is_controller_image)
        || bindings.iter().any(|binding| binding.items("/subjects").iter().any(bound))
}

/// `pins` are the images that make an unlabelled controller ours.
fn judge_controller(controller: &Object, pins: &[String]) -> Verdict {
    let verdict = judge(controller);
    let container = container_of(controller);
    let image = container.image();
    let digest = Image::parse(image).digest;
    match (&verdict, controller.meta.annotation(RECORDED_IMAGE)) {
        (Verdict::Unmarked, _) if digest.is_some() && pins.iter().any(|pin| Image::parse(pin).digest == digest) => {
            Verdict::Ours(Title::new(controller, "runs the pinned image"))
        }
        (Verdict::Ours(_), Some(recorded)) if !image_reference::same(image, recorded) => {
            let holders = managers::image_holders(controller, &container.name);
            // An admission webhook that rewrites our own request leaves no manager.
            if holders == [US] {
                return verdict;
            }
            let by_hand = !holders.is_empty() && holders.iter().all(|holder| managers::BY_HAND.contains(holder));
            let by = if holders.is_empty() { "someone".into() } else { holders.join(", ") };
            Verdict::Foreign(Owner {
                name: format!("whoever changed its image ({by})"),
                evidence: format!("k3d-gpu had applied {recorded}"),
                kind: if by_hand { EvidenceKind::Edit } else { EvidenceKind::Takeover },
                removal: None,
            })
        }
        _ => verdict,
    }
}

/// kubectl and Ansible leave our label on it when they apply another router's Service over ours.
fn judge_router_service(service: &Object) -> Verdict {
    match judge(service) {
        Verdict::Ours(_) if *service.at("/spec/selector") != json!({"app": api::ROUTER}) => Verdict::Foreign(Owner {
            name: "whoever changed its selector".into(),
            evidence: "it selects other pods than k3d-gpu's router".into(),
            kind: EvidenceKind::Takeover,
            removal: None,
        }),
        verdict => verdict,
    }
}

/// A controller that is not the manifest's is never ours, even as a copy that has our label.
fn judge_other_controller(other: &Object) -> Verdict {
    match judge(other) {
        Verdict::Ours(_) => Verdict::Unmarked,
        verdict => verdict,
    }
}
