//! The verdicts on a whole installation, where one object vouches for another.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Basis, Loan, RECORDED_CRDS, RECORDED_IMAGE, Title, Verdict,
    controller::{controller_image, judge_controller, judge_rival},
    judge, letting_go,
};
use crate::{
    api::{self, keys},
    finding::{Finding, Reason},
    object::{Id, Kind, Meta, Object, kinds},
};

#[derive(Clone, Debug)]
pub struct Installation {
    judged: BTreeMap<Id, (Object, Verdict)>,
    /// Controllers other than the manifest's.
    rivals: Vec<Id>,
}

impl Installation {
    /// `objects` are the live ones of the manifest and the profile.
    pub fn judge(objects: Vec<Object>, rivals: Vec<Object>, manifest: &[Id], pins: &[String]) -> Self {
        let verdict = |it: &Object| if it.id == api::controller_id() { judge_controller(it, pins) } else { judge(it) };
        let rival_ids = rivals.iter().map(|rival| rival.id.clone()).collect();
        let judged =
            objects.into_iter().map(|it| (verdict(&it), it)).chain(rivals.into_iter().map(|it| (judge_rival(&it), it)));
        let judged = judged.map(|(verdict, object)| (object.id.clone(), (object, verdict))).collect();
        let mut all = Self { judged, rivals: rival_ids };

        let unrecorded = all.get(&api::controller_id()).is_some_and(|(controller, verdict)| {
            verdict.title().is_some() && controller.meta.annotation(RECORDED_IMAGE).is_none()
        });
        if unrecorded {
            all.vouch(manifest, "stands beside the shell k3d-gpu's controller");
        }
        let template = api::TEMPLATE.at(api::PROFILE_NAMESPACE, api::CPU_POOL);
        let shell_profile = all.get(&template).is_some_and(|(template, verdict)| {
            let applied_by_us = template.meta.annotation(super::APPLIED).is_some();
            verdict.owner().is_none()
                && !applied_by_us
                && template.at("/spec/podTemplate/metadata/labels")[keys::CORES].is_string()
        });
        if shell_profile {
            let pool = api::POOL.at(api::PROFILE_NAMESPACE, api::CPU_POOL);
            let its_pool =
                all.get(&pool).is_some_and(|(pool, _)| pool.text("/spec/sandboxTemplateRef/name") == api::CPU_POOL);
            let secret = kinds::SECRET.at(api::PROFILE_NAMESPACE, api::REMOTE_SECRET);
            let mut profile = vec![template, secret, kinds::NAMESPACE.named(api::PROFILE_NAMESPACE)];
            profile.extend(its_pool.then_some(pool));
            all.vouch(&profile, "part of the shell k3d-gpu's profile");
        }
        all
    }

    fn vouch(&mut self, ids: &[Id], evidence: &str) {
        for (object, verdict) in self.judged.values_mut().filter(|(object, _)| ids.contains(&object.id)) {
            if *verdict == Verdict::Unmarked {
                *verdict = Verdict::Ours(Title::new(object, evidence));
            }
        }
    }

    pub fn get(&self, id: &Id) -> Option<(&Object, &Verdict)> {
        self.judged.get(id).map(|(object, verdict)| (object, verdict))
    }

    pub fn object(&self, id: &Id) -> Option<&Object> {
        Some(self.get(id)?.0)
    }

    pub fn title(&self, id: &Id) -> Option<&Title> {
        self.get(id)?.1.title()
    }

    /// Every controller, the manifest's first.
    pub fn controllers(&self) -> Vec<(&Object, &Verdict)> {
        [&api::controller_id()].into_iter().chain(&self.rivals).filter_map(|id| self.get(id)).collect()
    }

    pub fn crds(&self) -> Vec<(&Object, &Verdict)> {
        api::KINDS.iter().filter_map(|kind| self.get(&api::crd_id(kind))).collect()
    }

    /// One finding for each controller that is not ours, naming its image.
    pub fn foreign_controllers(&self) -> Vec<Finding> {
        let foreign = self.controllers().into_iter().filter(|(_, verdict)| verdict.title().is_none());
        let findings = foreign.map(|(controller, verdict)| {
            let owner = verdict.owner();
            let taken = owner.is_some_and(|owner| matches!(owner.basis, Basis::Edit | Basis::Takeover));
            let why = owner.map_or("k3d-gpu did not install it", |owner| &owner.evidence);
            let reason = if taken { Reason::TakenOver } else { Reason::ForeignController };
            Finding::about(&controller.id, reason, format!("runs {}; {why}", controller_image(controller)))
                .owned_by(owner.map_or("another installer", |owner| &owner.name))
        });
        findings.collect()
    }

    /// One finding for each CRD that is another's and is not on loan to us.
    pub fn foreign_crds(&self, reclaim: bool) -> Vec<Finding> {
        let foreign =
            self.crds().into_iter().filter(|(crd, verdict)| verdict.owner().is_some() && !self.reclaimed(crd, reclaim));
        foreign.filter_map(|(crd, verdict)| verdict.finding(&crd.id, Reason::ForeignCrd)).collect()
    }

    /// Whether a CRD that only a field manager speaks for is ours to use, by `--reclaim` now or in an earlier run.
    pub fn reclaimed(&self, crd: &Object, reclaim: bool) -> bool {
        let asked = reclaim || self.was_reclaimed(crd);
        let leftover =
            self.get(&crd.id).and_then(|(_, verdict)| verdict.owner()).is_some_and(|it| it.basis == Basis::Manager);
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
        let ending = |crd: &Object| Some((Loan(Title::new(crd, "k3d-gpu had widened it")), letting_go(crd)?));
        borrowed.filter_map(|(crd, _)| ending(crd)).collect()
    }

    pub(crate) fn all_of(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.judged.values().map(|(object, _)| object).filter(move |object| object.id.kind == kind)
    }

    /// Adds objects that a plan must take into account, and will not change.
    pub(crate) fn add_bystanders(&mut self, objects: Vec<Object>) {
        for object in objects {
            self.judged.entry(object.id.clone()).or_insert((object, Verdict::Unmarked));
        }
    }

    /// The loan of a CRD that nobody else runs a controller for.
    pub fn loan(&self, crd: &Id, reclaim: bool) -> Option<Loan> {
        let (crd, verdict) = self.get(crd).filter(|_| self.foreign_controllers().is_empty())?;
        (*verdict == Verdict::Unmarked || self.reclaimed(crd, reclaim))
            .then(|| Loan(Title::new(crd, "no other controller uses it")))
    }

    /// Takes our controller back from an edit by hand, and returns the image that it had been given.
    pub fn revert_edit(&mut self) -> Option<String> {
        let (controller, verdict) = self.judged.get_mut(&api::controller_id())?;
        verdict.owner().filter(|owner| owner.basis == Basis::Edit)?;
        *verdict = Verdict::Ours(Title::new(controller, "--reclaim"));
        Some(controller_image(controller).into())
    }

    /// `none`, `k3d-gpu` or `other`.
    pub fn owner(&self) -> &'static str {
        if !self.foreign_controllers().is_empty() || !self.foreign_crds(false).is_empty() {
            "other"
        } else if self.controllers().into_iter().chain(self.crds()).any(|(_, verdict)| verdict.title().is_some()) {
            super::US
        } else {
            "none"
        }
    }
}
