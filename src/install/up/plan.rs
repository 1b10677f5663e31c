//! The plan of `sandbox up`. Pure.

use std::{borrow::Cow, net::IpAddr};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{
    gateway,
    key_holders::KeyHolders,
    options::{Controller, Options},
    pool_checks, refusal, router,
    router::Router,
};
use crate::{
    api,
    api::share,
    apply::{Plan, Step, Write},
    cluster::abilities::{Abilities, no_gpu},
    daemons::node::layout::NODE_ADDRESS,
    finding::{Finding, Reason},
    id::{Id, Kind},
    image::builtin,
    install::{crd, manifest::Manifest},
    k8s::{Meta, Object, Wait, Workload, health, image_reference, kinds},
    ownership::{
        InstallOwner, Installation, RECORDED_CRDS, RECORDED_IMAGE, RECORDED_VERSION, controller_position,
        image_asked_for, image_of,
    },
    pool::{
        profile::{Profile, Remote, shared_ids},
        readiness,
        render::Addresses,
        wanted::WantedPool,
    },
};

const CONTAINERS: &str = "/spec/template/spec/containers";

/// Refuses, or waits for what is terminating. Otherwise labels, applies the manifest and the router unless it adopts,
/// waits for the controller, applies the profile, and waits for the pools.
pub(crate) fn plan_up(
    cluster: &str,
    manifest: &Manifest,
    profile: &Profile,
    options: &Options,
    live: &Installation,
    abilities: &Abilities,
) -> Result<Plan> {
    let mut live = Cow::Borrowed(live);
    let mut plan = Plan::default();
    if options.reclaim
        && let Some(image) = live.to_mut().revert_edit()
    {
        plan.warnings.push(format!("the controller's image had been set to {image} by hand; --reclaim reverts that"));
    }
    let wanted = options.pools(profile, &live);
    let is_public = wanted.iter().any(|pool| pool.network.is_public);
    let holders = KeyHolders::of(&live, is_public, abilities.is_local());
    let refusal = refusal_at_once(cluster, options, &live, abilities)
        .or_else(|| pool_checks::refusal_for_other_users(profile, options, &live))
        .or_else(|| pool_checks::refusal(cluster, profile.file_pools(), abilities))
        .or_else(|| gateway::refusal(cluster, &wanted, options, &live, abilities))
        .or_else(|| (is_public && !holders.in_use.is_empty()).then(|| holders.refusal(options)));
    if let Some(refusal) = refusal {
        return Ok(refusal);
    }
    let mut of_profile = profile.ids();
    if gateway::runs_as_pod(&wanted, abilities) {
        of_profile.extend(api::gateway_ids());
    }
    let router = Router::of(manifest, options, &live, abilities);
    let of_system = if matches!(router, Router::Runs { .. }) { manifest.ids_with_router() } else { manifest.ids() };
    let ids = [of_system, of_profile.clone()].concat();
    if let Some(waiting) = await_terminating(&ids, &live) {
        return Ok(waiting);
    }

    let to_write = if options.adopt { of_profile } else { ids };
    plan.write(Write::labels(&to_write, &live));
    let mut planner = Planner { live: &live, abilities, options, holders, plan };
    let controller = if options.adopt {
        refusal::to_adopt(&live).context("there is no controller to adopt")?.clone()
    } else {
        planner.apply_manifest(manifest)?
    };
    let router = planner.apply_router(router)?;
    planner.await_crds();
    let pools = if is_first_builtin(&controller, &live) {
        let pools = planner.apply_profile(profile, wanted)?;
        planner.await_controller(&controller);
        pools
    } else {
        planner.await_controller(&controller);
        planner.apply_profile(profile, wanted)?
    };
    planner.await_warm_key_holders();
    let mut plan = planner.plan;
    if options.wait {
        plan.wait(readiness::filled(pools));
        plan.wait(router.map(|deployment| health::rolled_out("the router", &deployment)));
    }
    if !plan.problems.is_empty() {
        let summary = format!("agent-sandbox cannot be installed on {cluster} without harming what is there");
        let refusal = Plan::refusal(summary, plan.problems);
        return Ok(refusal.way_out("have the owner remove or migrate each of these", "then run the command again"));
    }
    Ok(Plan { summary: Some(summary(cluster, options, &controller.id)), ..plan })
}

/// It has no webhook that the profile needs, and no predecessor that would act on the profile. So it can fill the pools as
/// soon as it runs, which is up to a second before kubelet says so.
fn is_first_builtin(controller: &Object, live: &Installation) -> bool {
    live.holder() == InstallOwner::Nobody && image_of(controller).starts_with(builtin::CONTROLLER)
}

/// For what is plain before any object is compared.
fn refusal_at_once(cluster: &str, options: &Options, live: &Installation, abilities: &Abilities) -> Option<Plan> {
    let of_ownership = if options.adopt {
        refusal::unadoptable(cluster, live)
    } else {
        refusal::foreign(cluster, live, options.reclaim).or_else(|| refusal::downgrade(live))
    };
    if of_ownership.is_none() && options.pool.gpu && abilities.gpus() == 0 {
        let refusal = Plan::refusal("--gpu needs a node with a GPU", vec![no_gpu(cluster)]);
        return Some(refusal.way_out(options.command(), "go without the GPU pool"));
    }
    of_ownership
}

fn summary(cluster: &str, options: &Options, controller: &Id) -> String {
    if options.adopt {
        format!("the profile is on {cluster}, served by {controller}")
    } else if options.wait {
        format!("agent-sandbox is up on {cluster}")
    } else {
        format!("agent-sandbox is applied to {cluster}; `k3d-gpu sandbox status` shows when it is ready")
    }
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

/// The parts of the profile. Each needs those before it: nothing runs before its policy and its key are in place.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Namespace,
    /// `down` finds a pool by its policy, so that is the first to come and the last to go.
    Policies,
    Others,
    Templates,
    Pools,
}

impl Stage {
    fn of(object: &Object) -> Self {
        match &object.id.kind {
            kind if *kind == kinds::NAMESPACE => Self::Namespace,
            kind if *kind == kinds::NETWORK_POLICY => Self::Policies,
            kind if *kind == api::TEMPLATE => Self::Templates,
            kind if *kind == api::POOL => Self::Pools,
            _ => Self::Others,
        }
    }
}

struct Planner<'a> {
    live: &'a Installation,
    abilities: &'a Abilities,
    options: &'a Options,
    holders: KeyHolders<'a>,
    plan: Plan,
}

impl Planner<'_> {
    /// The writes that bring `wanted` about. A namespace that is not ours is used as it is.
    fn writes_for(&mut self, wanted: impl IntoIterator<Item = Object>) -> Vec<Write> {
        let mut writes = Vec::new();
        for object in wanted {
            let is_namespace = object.id.kind == kinds::NAMESPACE;
            let live = self.live.get(&object.id);
            match Write::towards(object, live) {
                Ok(write) => writes.extend(write),
                Err(finding) if is_namespace => self.plan.kept.push(*finding),
                Err(finding) => self.plan.problems.push(*finding),
            }
        }
        writes
    }

    fn apply(&mut self, wanted: impl IntoIterator<Item = Object>) {
        let writes = self.writes_for(wanted);
        self.plan.write(writes);
    }

    /// Returns the controller as it will be.
    fn apply_manifest(&mut self, manifest: &Manifest) -> Result<Object> {
        let mut objects = manifest.objects.clone();
        let position = objects.iter().position(|object| object.id == api::controller_id());
        let controller = objects.remove(position.context("the manifest has no controller")?);
        let controller = fit_controller(controller, manifest.built_in, self)?;
        let (global, namespaced) = objects.into_iter().partition::<Vec<_>, _>(|object| object.id.namespace.is_none());

        self.apply_global(manifest, global);
        self.apply(namespaced);
        // The controller comes last: its pod needs the rest, and its record ends the shell k3d-gpu's claim to them.
        self.apply([controller.clone()]);
        Ok(controller)
    }

    /// Returns its Deployment, if it is to run.
    fn apply_router(&mut self, router: Router) -> Result<Option<Object>> {
        let Self { live, abilities, .. } = *self;
        let image = match router {
            Router::Runs { image } => image,
            Router::LeftOut => return Ok(None),
            Router::GivesWay(finding) => {
                self.plan.kept.push(finding);
                self.plan.warnings.extend(router::warning_of_leftover(live));
                self.plan.write(api::router_ids().iter().filter_map(|id| live.title(id)).cloned().map(Write::Delete));
                return Ok(None);
            }
        };
        let mut objects = share::parse(share::ROUTER.text, "the router")?;
        let mut deployment = objects.pop().context("the router has no Deployment")?;
        let container =
            deployment.body.pointer_mut(&format!("{CONTAINERS}/0")).context("the router has no container")?;
        json_patch::merge(container, &left_to_limit_ranges(live));
        json_patch::merge(container, &json!({"imagePullPolicy": abilities.pull_policy(&image), "image": image}));
        let (bindings, others): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|it| it.id.kind == kinds::CLUSTER_ROLE_BINDING);
        self.apply(others);
        self.apply(bindings.into_iter().chain([deployment.clone()]));
        Ok(Some(deployment))
    }

    /// The CRDs, and all else that is in no namespace.
    fn apply_global(&mut self, manifest: &Manifest, mut objects: Vec<Object>) {
        let namespace = kinds::NAMESPACE.named(api::SYSTEM_NAMESPACE);
        if objects.iter().all(|object| object.id != namespace) {
            objects.push(Object::new(namespace, json!({})));
        }
        let mut writes = self.writes_for(objects);
        for wanted in manifest.crds() {
            writes.extend(self.write_for_crd(wanted));
            // Ours are known to be valid, so their dry runs need no schema.
            if manifest.built_in && self.live.object(&wanted.id).is_none() {
                self.plan.dry_run_substitutes.push(Write::create(crd::without_schema(wanted)));
            }
        }
        // A widening ends with this anyway.
        let mut endings = Write::loan_endings(self.live);
        endings.retain(|ending| writes.iter().all(|write| write.id() != ending.id()));
        self.plan.write(writes.into_iter().chain(endings));
    }

    fn write_for_crd(&mut self, wanted: &Object) -> Option<Write> {
        let Some((live, verdict)) = self.live.get(&wanted.id) else { return Some(Write::create(wanted.clone())) };
        self.plan.problems.extend(crd::stranded_version(live, wanted));
        self.plan.kept.extend(verdict.finding(&live.id, Reason::ForeignCrd));
        let patch = crd::widening(live, wanted, verdict.title().is_some())?;
        match verdict.title() {
            Some(title) => Some(Write::Patch(title.clone(), patch)),
            None => Some(Write::Widen(self.live.loan(&live.id, self.options.reclaim)?, patch)),
        }
    }

    fn await_crds(&mut self) {
        let is_awaited = |id: &Id| match self.live.object(id) {
            Some(crd) => !crd.is("Established"),
            None => !self.options.adopt,
        };
        let crds = Vec::from_iter(api::KINDS.iter().map(api::crd_id).filter(is_awaited));
        self.plan.wait(crd::established(crds));
    }

    fn await_controller(&mut self, controller: &Object) {
        if self.options.wait {
            self.plan.wait(health::rolled_out("the controller", controller));
        }
    }

    /// The next plan then finds none, and makes the changes that they stood in the way of.
    fn await_warm_key_holders(&mut self) {
        if let Some(gone) = self.holders.gone().filter(|_| self.holders.in_use.is_empty()) {
            self.plan.steps.extend([Step::Wait(gone), Step::Replan]);
        }
    }

    /// Returns its pools.
    fn apply_profile(&mut self, profile: &Profile, mut wanted: Vec<WantedPool>) -> Result<Vec<Id>> {
        self.warn_of(profile, &wanted);
        if !self.holders.is_empty() {
            wanted.iter_mut().for_each(|pool| pool.network.is_public = false);
        }
        let as_pod = gateway::runs_as_pod(&wanted, self.abilities);
        let of_service = gateway::address(self.live).unwrap_or(gateway::NO_ADDRESS_YET);
        let gateway = if self.abilities.is_local() { NODE_ADDRESS.parse()? } else { of_service };
        let addresses = Addresses { gateway, api_server: gateway::public_api_addresses(self.live) };
        let mut objects = profile.render(&wanted, self.abilities, &addresses)?;

        let mut unused = Vec::from_iter(
            wanted.iter().flat_map(|pool| [api::secret_of_pool(&pool.name), api::policy_of_pool(&pool.name)]),
        );
        if !self.holders.is_empty() {
            let kept = Vec::from_iter(shared_ids().into_iter().filter(|id| self.live.title(id).is_some()));
            objects.retain(|object| !kept.contains(&object.id));
            self.plan.kept.extend(kept.iter().filter_map(|id| self.holders.keeping(id)));
        } else if matches!(self.options.pool.remote, Remote::Off) || profile.stored_endpoint(self.live).is_some() {
            unused.push(api::old_remote_secret());
        }
        unused.retain(|id| objects.iter().all(|object| object.id != *id));

        let of_stage = |stage: Stage| objects.iter().filter(move |object| Stage::of(object) == stage).cloned();
        self.apply(of_stage(Stage::Namespace));
        if as_pod {
            self.apply_gateway(of_service)?;
        }
        for stage in [Stage::Policies, Stage::Others, Stage::Templates, Stage::Pools] {
            self.apply(of_stage(stage));
        }
        self.plan.write(unused.iter().filter_map(|id| self.live.title(id)).cloned().map(Write::Delete));
        Ok(of_stage(Stage::Pools).map(|pool| pool.id).collect())
    }

    fn warn_of(&mut self, profile: &Profile, wanted: &[WantedPool]) {
        let Self { live, abilities, options, .. } = *self;
        let warnings = &mut self.plan.warnings;
        if let Some(denial) = &abilities.denied {
            warnings.push(format!("cannot read the nodes, so the pools are not adjusted to them: {denial}"));
        }
        warnings.extend(wanted.iter().flat_map(|pool| pool_checks::warnings(pool, abilities)));
        warnings.extend(gateway::warnings(wanted, options, abilities));
        if let Some(file) = &profile.file {
            warnings.extend(pool_checks::left_out(file, live));
        } else if let (Remote::AsStored, Some(endpoint)) = (&options.pool.remote, profile.stored_endpoint(live)) {
            warnings
                .push(format!("remote mode ({endpoint:?}) stays on; `{} --no-remote` leaves it", options.command()));
        }
    }

    /// Sandboxes have no DNS, so their templates need the address that the server gives the Service.
    fn apply_gateway(&mut self, address: IpAddr) -> Result<()> {
        let objects = gateway::objects(self.options, address, self.live, self.abilities)?;
        let of_kinds =
            |kinds: &[Kind]| Vec::from_iter(objects.iter().filter(|it| kinds.contains(&it.id.kind)).cloned());
        self.apply(of_kinds(&[kinds::NETWORK_POLICY]));
        let writes = self.writes_for(of_kinds(&[kinds::SERVICE, kinds::SERVICE_ACCOUNT, kinds::ROLE]));
        let makes_service =
            writes.iter().any(|write| matches!(write, Write::Create(it) if it.id.kind == kinds::SERVICE));
        self.plan.write(writes);
        if makes_service {
            self.plan.steps.push(Step::Replan);
        } else if address == gateway::NO_ADDRESS_YET && self.plan.problems.is_empty() {
            let why = "it has no cluster address; delete it, and run the command again";
            self.plan.problems.push(Finding::about(&api::gateway_id(&kinds::SERVICE), Reason::Unhealthy, why));
        }
        self.apply(of_kinds(&[kinds::ROLE_BINDING, kinds::DEPLOYMENT]));
        if self.options.wait {
            self.plan.wait(of_kinds(&[kinds::DEPLOYMENT]).first().map(|it| health::rolled_out("the gateway", it)));
        }
        Ok(())
    }
}

/// A manifest of the user's keeps the resources that it states.
fn fit_controller(mut controller: Object, is_built_in: bool, planner: &Planner) -> Result<Object> {
    let Planner { options, live, abilities, .. } = *planner;
    let image = image_to_run(&controller, options, live, abilities)?;
    let mut patch = if is_built_in { left_to_limit_ranges(live) } else { json!({}) };
    patch["image"] = image.as_str().into();
    if let Some(policy) = abilities.pull_policy(&image) {
        patch["imagePullPolicy"] = policy.into();
    }
    let position = controller_position(&Workload::read(&controller)?.pod.containers);
    let container = controller.body.pointer_mut(&format!("{CONTAINERS}/{position}"));
    json_patch::merge(container.context("the manifest's controller has no container")?, &patch);

    controller.meta.set_annotation(RECORDED_IMAGE, &image);
    controller.meta.set_annotation(RECORDED_VERSION, crate::VERSION);
    let crds = live.crds().into_iter().map(|(crd, _)| crd);
    let reclaimed = crds.filter(|crd| live.was_reclaimed(crd) || live.reclaimed(crd, options.reclaim));
    let reclaimed = Vec::from_iter(reclaimed.map(|crd| crd.id.name.as_str()));
    if !reclaimed.is_empty() {
        controller.meta.set_annotation(RECORDED_CRDS, &reclaimed.join(","));
    }
    Ok(controller)
}

fn image_to_run(wanted: &Object, options: &Options, live: &Installation, abilities: &Abilities) -> Result<String> {
    let running = live.object(&wanted.id).map(image_asked_for);
    let stated = image_of(wanted);
    let was_builtin = running.as_ref().is_some_and(|image| image.starts_with(builtin::CONTROLLER));
    let is_builtin_by_default = (abilities.is_local() || was_builtin) && stated == share::image("controller")?;
    match (&options.controller, abilities.builtin()) {
        (Some(Controller::Image(image)), _) => Ok(image.clone()),
        (Some(Controller::Builtin), None) => bail!(
            "this cluster does not have the built-in images; `k3d-gpu image import --builtin` loads them into a k3d cluster"
        ),
        (Some(Controller::Builtin), Some(builtin)) => Ok(builtin.controller),
        (None, Some(builtin)) if is_builtin_by_default => Ok(builtin.controller),
        // The same image on a mirror stays there.
        _ => Ok(running.filter(|running| image_reference::same(running, &stated)).unwrap_or(stated)),
    }
}

/// The merge patch that drops from a container what its namespace has defaults for. Those are within its bounds.
fn left_to_limit_ranges(live: &Installation) -> Value {
    let mut patch = json!({"resources": {"requests": {}, "limits": {}}});
    let ranges = live.all_of(kinds::LIMIT_RANGE).flat_map(|range| range.items("/spec/limits"));
    for range in ranges.filter(|range| range["type"] == "Container") {
        for (defaults, bound) in [("defaultRequest", "requests"), ("default", "limits")] {
            for resource in range[defaults].as_object().into_iter().flat_map(|amounts| amounts.keys()) {
                patch["resources"][bound][resource] = Value::Null;
            }
        }
    }
    patch
}
