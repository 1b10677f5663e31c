//! The plan of `sandbox up`. Pure.

use std::{borrow::Cow, net::IpAddr};

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    crd, deployment, file_pools, gateway,
    manifest::Manifest,
    marks::{labels, loan_endings},
    options::Options,
    refusal,
};
use crate::{
    api::{self, PROFILE_NAMESPACE},
    apply::{
        plan::{Plan, Step},
        write::Write,
    },
    cluster::abilities::{Abilities, no_gpu},
    finding::{Finding, Reason},
    id::{Id, Kind},
    image::builtin,
    k8s::{health, kinds, meta::Meta, object::Object, wait::Wait},
    ownership::{
        controller::image_of,
        installation::{Holder, Installation},
    },
    profile::{
        definition::{PoolFile, Profile},
        options::Options as ProfileOptions,
        pools,
        remote::{self, Endpoint},
    },
};

/// Refuses, or waits for what is terminating. Otherwise labels, applies the manifest unless it adopts, waits for the
/// controller, applies the profile, and waits for the pools.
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
    if let Some(refusal) = refusal_at_once(cluster, options, &live, abilities) {
        return Ok(refusal);
    }
    if let Some(refusal) = file_pools::refusal(cluster, profile.file_pools(), abilities) {
        return Ok(refusal);
    }
    if let Some(refusal) =
        profile.file.as_ref().and_then(|file| gateway::refusal(cluster, file, options, &live, abilities))
    {
        return Ok(refusal);
    }
    let ids = [manifest.ids(), profile.ids()].concat();
    if let Some(waiting) = await_terminating(&ids, &live) {
        return Ok(waiting);
    }

    let to_write = if options.adopt { profile.ids() } else { ids };
    plan.write(labels(&to_write, &live));
    let mut planner = Planner { live: &live, abilities, options, plan };
    let controller = if options.adopt {
        refusal::to_adopt(&live).context("there is no controller to adopt")?.clone()
    } else {
        planner.apply_manifest(manifest)?
    };
    planner.await_crds();
    let pools = if is_first_builtin(&controller, &live) {
        let pools = planner.apply_profile(profile)?;
        planner.await_controller(&controller);
        pools
    } else {
        planner.await_controller(&controller);
        planner.apply_profile(profile)?
    };
    planner.await_pools(pools);

    let plan = planner.plan;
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
    live.holder() == Holder::Nobody && image_of(controller).starts_with(builtin::CONTROLLER)
}

/// For what is plain before any object is compared.
fn refusal_at_once(cluster: &str, options: &Options, live: &Installation, abilities: &Abilities) -> Option<Plan> {
    let of_ownership = if options.adopt {
        refusal::unadoptable(cluster, live)
    } else {
        refusal::foreign(cluster, live, options.reclaim).or_else(|| refusal::downgrade(live))
    };
    if of_ownership.is_none() && options.profile.gpu && abilities.gpus() == 0 {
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
    Surroundings,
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
            _ => Self::Surroundings,
        }
    }
}

struct Planner<'a> {
    live: &'a Installation,
    abilities: &'a Abilities,
    options: &'a Options,
    plan: Plan,
}

impl<'a> Planner<'a> {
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
        let controller = deployment::fitted(controller, manifest.built_in, self.options, self.live, self.abilities)?;
        let (global, namespaced) = objects.into_iter().partition::<Vec<_>, _>(|object| object.id.namespace.is_none());

        self.apply_global(manifest, global);
        self.apply(namespaced);
        // The controller comes last: its pod needs the rest, and its record ends the shell k3d-gpu's claim to them.
        self.apply([controller.clone()]);
        Ok(controller)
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
                self.plan.stand_ins.push(Write::create(crd::without_schema(wanted)));
            }
        }
        // A widening ends with this anyway.
        let mut endings = loan_endings(self.live);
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
            self.plan.wait(health::rolled_out(controller));
        }
    }

    fn await_pools(&mut self, pools: Vec<Id>) {
        if self.options.wait {
            self.plan.wait(pools::filled(pools));
        }
    }

    /// Returns its pools.
    fn apply_profile(&mut self, profile: &Profile) -> Result<Vec<Id>> {
        let options = self.profile_options();
        if options.remote.is_some() && self.abilities.is_local() && self.abilities.gateway().is_none() {
            self.plan.warnings.push(format!("{}; `k3d-gpu up --online` gives it one", remote::OFFLINE));
        }
        if let Some(denial) = &self.abilities.denied {
            self.plan.warnings.push(format!("the profile is not fitted to the nodes: {denial}"));
        }
        for pool in profile.file_pools() {
            self.plan.warnings.extend(file_pools::warnings(pool, self.abilities));
        }

        self.plan.warnings.extend(profile.file.iter().flat_map(|file| gateway::warnings(file, self.abilities)));

        let with_gateway = profile.file.as_ref().filter(|file| gateway::runs_as_pod(file, self.abilities));
        let of_service = gateway::address(self.live).unwrap_or(gateway::NO_ADDRESS_YET);
        let address = with_gateway.map(|_| of_service).or(self.abilities.gateway());
        let objects = profile.fitted(&options, self.abilities, address)?;
        let of_stage = |stage: Stage| objects.iter().filter(move |object| Stage::of(object) == stage).cloned();
        self.apply(of_stage(Stage::Namespace));
        if let Some(file) = with_gateway {
            self.apply_gateway(file, of_service)?;
        }
        for stage in [Stage::Policies, Stage::Surroundings, Stage::Templates, Stage::Pools] {
            self.apply(of_stage(stage));
        }
        let without_model = profile.file_pools().iter().filter(|pool| pool.network.model.is_none());
        let unused_keys = without_model.filter_map(|pool| self.live.title(&api::secret_of_pool(&pool.name)));
        self.plan.write(unused_keys.cloned().map(Write::Delete));
        if self.options.leave_remote
            && let Some(secret) = self.live.title(&remote::secret_id())
        {
            self.plan.write([Write::Delete(secret.clone())]);
        }
        Ok(of_stage(Stage::Pools).map(|pool| pool.id).collect())
    }

    /// Sandboxes have no DNS, so their templates need the address that the server gives the Service.
    fn apply_gateway(&mut self, file: &PoolFile, address: IpAddr) -> Result<()> {
        let objects = gateway::objects(file, address, self.live, self.abilities)?;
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
            self.plan.wait(of_kinds(&[kinds::DEPLOYMENT]).first().map(|it| health::rollout_of("the gateway", it)));
        }
        Ok(())
    }

    /// The flags, and the two choices that stay once they are made: the GPU pool and remote mode.
    fn profile_options(&mut self) -> ProfileOptions {
        let mut options = self.options.profile.clone();
        options.gpu |= self.our_template(api::GPU_POOL).is_some();
        if options.remote.is_none()
            && !self.options.leave_remote
            && let Some(endpoint) = self.our_template(api::CPU_POOL).and_then(Endpoint::of_template)
        {
            let up = self.options.command();
            self.plan.warnings.push(format!("remote mode ({endpoint:?}) stays on; `{up} --no-remote` leaves it"));
            options.remote = Some(endpoint);
        }
        if let Some(gateway) = self.abilities.gateway() {
            options.remote = options.remote.map(|endpoint| endpoint.through(gateway));
        }
        options.remote = options.remote.map(|endpoint| endpoint.after(self.live.object(&remote::secret_id())));
        options
    }

    fn our_template(&self, name: &str) -> Option<&'a Object> {
        let id = api::TEMPLATE.at(PROFILE_NAMESPACE, name);
        self.live.title(&id).and(self.live.object(&id))
    }
}
