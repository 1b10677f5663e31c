//! The plan of `sandbox up`. Pure.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Manifest, crd, refusal};
use crate::{
    api::{self, PROFILE_NAMESPACE},
    apply::{Plan, Step, Write, health, wait::Wait},
    cluster::{Abilities, gpu_test::no_gpu, local::images, share},
    finding::{Finding, Reason},
    object::{Id, Meta, Object, kinds},
    ownership::{
        self, CONTAINERS, Installation, RECORDED_CRDS, RECORDED_IMAGE, RECORDED_VERSION, controller_container,
        controller_image,
    },
    profile::{self, Profile, pool, remote},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Controller {
    Upstream,
    Builtin,
    Image(String),
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub adopt: bool,
    pub reclaim: bool,
    pub wait: bool,
    pub leave_remote: bool,
    pub controller: Option<Controller>,
    pub profile: profile::Options,
}

impl Options {
    pub(super) fn command(&self) -> String {
        if self.adopt { format!("{} --adopt", refusal::UP) } else { refusal::UP.into() }
    }
}

struct Planner<'a> {
    live: &'a Installation,
    abilities: &'a Abilities,
    options: &'a Options,
    plan: Plan,
}

pub fn plan_up(
    cluster: &str,
    manifest: &Manifest,
    profile: &Profile,
    options: &Options,
    live: &Installation,
    abilities: &Abilities,
) -> Result<Plan> {
    let (mut live, mut plan) = (std::borrow::Cow::Borrowed(live), Plan::default());
    if options.reclaim
        && let Some(image) = live.to_mut().revert_edit()
    {
        plan.warnings.push(format!("the controller's image had been set to {image} by hand; --reclaim reverts that"));
    }
    let adopted = match options.adopt.then(|| refusal::adoptable(cluster, &live)).transpose() {
        Ok(adopted) => adopted,
        Err(refusal) => return Ok(*refusal),
    };
    if !options.adopt
        && let Some(refusal) = refusal::foreign(cluster, &live, options.reclaim).or_else(|| refusal::downgrade(&live))
    {
        return Ok(refusal);
    }
    if options.profile.gpu && abilities.gpus() == 0 {
        let plan = Plan::refusal("--gpu needs a node with a GPU", vec![no_gpu(cluster)]);
        return Ok(plan.way_out(options.command(), "go without the GPU pool"));
    }
    let ids = [manifest.ids(), profile.ids()].concat();
    if let Some(waiting) = await_terminating(&ids, &live) {
        return Ok(waiting);
    }

    let mut planner = Planner { live: &live, abilities, options, plan };
    planner.plan.write(labels(&if options.adopt { profile.ids() } else { ids }, &live));
    let controller = match adopted {
        Some(controller) => controller.clone(),
        None => planner.manifest(manifest)?,
    };
    let unready = api::KINDS
        .map(|kind| api::crd_id(&kind))
        .into_iter()
        .filter(|id| live.object(id).map_or(!options.adopt, |crd| !crd.is("Established")));
    planner.plan.wait(crd::established(unready.collect()));
    planner.plan.wait(options.wait.then(|| health::rolled_out(&controller)));
    planner.profile(profile)?;

    let mut plan = planner.plan;
    if !plan.problems.is_empty() {
        let plan = Plan::refusal(
            format!("agent-sandbox cannot be installed on {cluster} without harming what is there"),
            plan.problems,
        );
        return Ok(plan.way_out("have the owner remove or migrate each of these", "then run the command again"));
    }
    plan.summary = Some(match (options.adopt, options.wait) {
        (true, _) => format!("the profile is on {cluster}, served by {}", controller.id),
        (false, true) => format!("agent-sandbox is up on {cluster}"),
        (false, false) => {
            format!("agent-sandbox is applied to {cluster}; `k3d-gpu sandbox status` shows when it is ready")
        }
    });
    Ok(plan)
}

/// What is ours only by its company is labelled first, since the changes that follow may end that company.
pub(super) fn labels(ids: &[Id], live: &Installation) -> Vec<Write> {
    ids.iter()
        .filter_map(|id| Write::label(live.object(id).filter(|it| !it.meta.terminating())?, live.title(id)?))
        .collect()
}

pub(super) fn loan_endings(live: &Installation) -> Vec<Write> {
    live.loans_to_end().into_iter().map(|(loan, patch)| Write::Widen(loan, patch)).collect()
}

/// The problems show only in a dry run: a real one waits, and then plans again or names what holds the object.
fn await_terminating(ids: &[Id], live: &Installation) -> Option<Plan> {
    let going = Vec::from_iter(ids.iter().filter_map(|id| live.object(id)).filter(|object| object.meta.terminating()));
    let wait = Wait::gone(going.iter().map(|object| (object.id.clone(), object.meta.uid().into())).collect(), true)?;
    let problems =
        going.iter().map(|object| Finding::about(&object.id, Reason::Terminating, "still Terminating")).collect();
    Some(Plan {
        steps: vec![Step::Wait(wait), Step::Replan],
        ..Plan::refusal("some objects must finish terminating first", problems)
    })
}

impl Planner<'_> {
    /// One step that brings `wanted` about. A namespace that is not ours is used as it is.
    fn apply(&mut self, wanted: impl IntoIterator<Item = Object>) -> Vec<Write> {
        let mut writes = Vec::new();
        for object in wanted {
            let (is_namespace, live) = (object.id.kind == kinds::NAMESPACE, self.live.get(&object.id));
            match Write::towards(object, live) {
                Ok(write) => writes.extend(write),
                Err(finding) if is_namespace => self.plan.kept.push(*finding),
                Err(finding) => self.plan.problems.push(*finding),
            }
        }
        writes
    }

    /// Returns the controller as it will be.
    fn manifest(&mut self, manifest: &Manifest) -> Result<Object> {
        let mut objects = manifest.objects.clone();
        let position = objects.iter().position(|object| object.id == api::controller_id());
        let controller = objects.remove(position.context("the manifest has no controller")?);
        let controller = self.controller(controller, manifest.built_in)?;
        let (mut global, namespaced): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| object.id.namespace.is_none());
        let namespace = kinds::NAMESPACE.named(api::SYSTEM_NAMESPACE);
        global.extend(global.iter().all(|object| object.id != namespace).then(|| Object::new(namespace, json!({}))));

        let mut first = self.apply(global);
        first.extend(manifest.crds().iter().filter_map(|wanted| self.crd(wanted)));
        // A widening ends with this anyway.
        let mut endings = loan_endings(self.live);
        endings.retain(|ending| first.iter().all(|write| write.id() != ending.id()));
        self.plan.write(first.into_iter().chain(endings));
        let known_valid = manifest.crds().iter().filter(|crd| manifest.built_in && self.live.object(&crd.id).is_none());
        self.plan.stand_ins.extend(known_valid.map(|crd| Write::create(crd::without_schema(crd))));
        // The controller comes last: its pod needs the rest, and its record ends the shell k3d-gpu's claim to them.
        for step in [namespaced, vec![controller.clone()]] {
            let writes = self.apply(step);
            self.plan.write(writes);
        }
        Ok(controller)
    }

    fn crd(&mut self, wanted: &Object) -> Option<Write> {
        let Some((live, verdict)) = self.live.get(&wanted.id) else { return Some(Write::create(wanted.clone())) };
        self.plan.problems.extend(crd::stranded_version(live, wanted));
        self.plan.kept.extend(verdict.finding(&live.id, Reason::ForeignCrd));
        let patch = crd::widening(live, wanted, verdict.title().is_some())?;
        match verdict.title() {
            Some(title) => Some(Write::Patch(title.clone(), patch)),
            None => Some(Write::Widen(self.live.loan(&live.id, self.options.reclaim)?, patch)),
        }
    }

    fn controller(&mut self, mut wanted: Object, is_built_in: bool) -> Result<Object> {
        let running = self.live.object(&wanted.id).map(ownership::image_asked_for);
        let stated = controller_image(&wanted).to_owned();
        let was_builtin = running.is_some_and(|image| image.starts_with(images::CONTROLLER));
        let by_default = (self.abilities.is_local() || was_builtin) && stated == share::image("controller")?;
        let image = match (&self.options.controller, self.abilities.builtin()) {
            (Some(Controller::Image(image)), _) => image.clone(),
            (Some(Controller::Builtin), None) => {
                anyhow::bail!(
                    "this cluster does not have the built-in images; `k3d-gpu image import --builtin` loads them into a k3d cluster"
                )
            }
            (Some(Controller::Builtin), Some(builtin)) => builtin.controller,
            (None, Some(builtin)) if by_default => builtin.controller,
            // The same image on a mirror stays there.
            _ => running.filter(|running| ownership::image::same(running, &stated)).unwrap_or(&stated).into(),
        };
        let name = controller_container(&wanted)["name"].clone();
        let containers = wanted.body.pointer_mut(CONTAINERS).and_then(|containers| containers.as_array_mut());
        for container in
            containers.into_iter().flatten().filter(|container| container.is_object() && container["name"] == name)
        {
            container["image"] = image.as_str().into();
            if self.abilities.is_local() {
                container["imagePullPolicy"] = "Never".into();
            }
            if is_built_in {
                json_patch::merge(container, &self.left_to_limit_ranges());
            }
        }
        let crds = self
            .live
            .crds()
            .into_iter()
            .map(|(crd, _)| crd)
            .filter(|crd| self.live.was_reclaimed(crd) || self.live.reclaimed(crd, self.options.reclaim));
        let crds = Vec::from_iter(crds.map(|crd| crd.id.name.as_str())).join(",");
        for (key, value) in [(RECORDED_IMAGE, &*image), (RECORDED_VERSION, crate::VERSION), (RECORDED_CRDS, &crds)] {
            if !value.is_empty() {
                wanted.meta.set_annotation(key, value);
            }
        }
        Ok(wanted)
    }

    /// The merge patch that drops from a container what its namespace has defaults for. Those are within its bounds.
    fn left_to_limit_ranges(&self) -> Value {
        let mut patch = json!({"resources": {"requests": {}, "limits": {}}});
        let ranges = self.live.all_of(kinds::LIMIT_RANGE).flat_map(|range| range.items("/spec/limits"));
        for range in ranges.filter(|range| range["type"] == "Container") {
            for (defaults, bound) in [("defaultRequest", "requests"), ("default", "limits")] {
                for resource in range[defaults].as_object().into_iter().flat_map(|amounts| amounts.keys()) {
                    patch["resources"][bound][resource] = Value::Null;
                }
            }
        }
        patch
    }

    fn profile(&mut self, profile: &Profile) -> Result<()> {
        let ours = |id: Id| self.live.title(&id).and(self.live.object(&id));
        let mut options = self.options.profile.clone();
        options.gpu |= ours(api::TEMPLATE.at(PROFILE_NAMESPACE, api::GPU_POOL)).is_some();
        if options.remote.is_none() && !self.options.leave_remote {
            options.remote =
                ours(api::TEMPLATE.at(PROFILE_NAMESPACE, api::CPU_POOL)).and_then(remote::Endpoint::of_template);
            let up = self.options.command();
            let stays = |endpoint| format!("remote mode ({endpoint:?}) stays on; `{up} --no-remote` leaves it");
            self.plan.warnings.extend(options.remote.as_ref().map(stays));
        }
        options.remote = options.remote.map(|endpoint| endpoint.after(self.live.object(&remote::secret_id())));
        if options.remote.is_some() && self.abilities.is_local() {
            self.plan.warnings.push("a local cluster has no route out, so sandboxes cannot reach the endpoint".into());
        }
        self.plan.warnings.extend(
            self.abilities.denied.as_ref().map(|denial| format!("the profile is not fitted to the nodes: {denial}")),
        );

        let objects = profile.fitted(&options, self.abilities)?;
        // Each needs those before it. Nothing runs before its policy and its key are in place.
        let stage = |object: &Object| match &object.id.kind {
            kind if *kind == kinds::NAMESPACE => 0,
            kind if *kind == api::TEMPLATE => 2,
            kind if *kind == api::POOL => 3,
            _ => 1,
        };
        for current in 0..4 {
            let writes = self.apply(objects.iter().filter(|object| stage(object) == current).cloned());
            self.plan.write(writes);
        }
        self.plan.write(
            self.live.title(&remote::secret_id()).filter(|_| self.options.leave_remote).cloned().map(Write::Delete),
        );
        let pools = objects.into_iter().map(|object| object.id).filter(|id| id.kind == api::POOL && self.options.wait);
        self.plan.wait(pool::filled(pools.collect()));
        Ok(())
    }
}
