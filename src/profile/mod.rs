//! The profile: the templates and pools that k3d-gpu offers, fitted to a cluster. Pure, but for `checks`.

pub mod checks;
mod limits;
pub mod pool;
mod refill;
pub mod remote;
mod work_folders;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub use crate::quantity::Quantity;
use remote::Endpoint;

use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    client::own_container,
    cluster::{
        Abilities, GPU,
        local::{EFFICIENT_CLASS, NVIDIA_CLASS},
        share,
    },
    object::{Id, Object, items, kinds, text},
};

const POD_SPEC: &str = "/spec/podTemplate/spec";
const CONTAINER: &str = "/spec/podTemplate/spec/containers/0";

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Cores {
    /// Only efficiency cores, where the machine has them
    #[default]
    Efficient,
    /// All cores
    Any,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub gpu: bool,
    pub replicas: Option<u16>,
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    pub cores: Cores,
    pub image: Option<String>,
    pub remote: Option<Endpoint>,
}

#[derive(Clone)]
pub struct Profile {
    objects: Vec<Object>,
    is_built_in: bool,
}

impl Profile {
    pub fn load() -> Result<Self> {
        let mut objects = share::PROFILE.objects()?;
        let namespace = kinds::NAMESPACE.named(PROFILE_NAMESPACE);
        objects.retain(|object| object.id != namespace);
        for object in &objects {
            ensure!(
                object.id.is_in(PROFILE_NAMESPACE),
                "the profile's {} is not in namespace {PROFILE_NAMESPACE}; move it there",
                object.id
            );
            let complete = object.id.kind != api::TEMPLATE || object.at(CONTAINER).is_object();
            ensure!(
                complete,
                "the profile's {} has no container; add one under spec.podTemplate.spec.containers",
                object.id
            );
            check_amounts(object).with_context(|| format!("the profile's {} cannot be used", object.id))?;
        }
        objects.insert(0, Object::new(namespace, json!({})));
        Ok(Self { objects, is_built_in: share::PROFILE.replacement()?.is_none() })
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    /// All that it may consist of, under any options.
    pub fn ids(&self) -> Vec<Id> {
        let pools = [api::CPU_POOL, api::GPU_POOL]
            .into_iter()
            .flat_map(|name| [api::TEMPLATE, api::POOL].map(|kind| kind.at(PROFILE_NAMESPACE, name)));
        let own = [remote::secret_id(), kinds::NETWORK_POLICY.at(PROFILE_NAMESPACE, "k3d-gpu-sandboxes")];
        let ids = std::collections::BTreeSet::from_iter(
            self.objects.iter().map(|object| object.id.clone()).chain(pools).chain(own),
        );
        ids.into_iter().collect()
    }

    pub fn fitted(&self, options: &Options, abilities: &Abilities) -> Result<Vec<Object>> {
        let mut objects = self.objects.clone();
        if options.gpu {
            let twins = self
                .objects
                .iter()
                .filter(|object| object.id.name == api::CPU_POOL && api::KINDS.contains(&object.id.kind));
            let twins = twins
                .map(|object| Object::new(object.id.kind.at(PROFILE_NAMESPACE, api::GPU_POOL), object.body.clone()));
            objects.extend(twins.filter(|twin| self.objects.iter().all(|object| object.id != twin.id)));
        }
        objects.extend(options.remote.as_ref().and_then(Endpoint::secret));
        let default_image = share::image("runtime")?;
        for object in &mut objects {
            let gpu = object.id.name == api::GPU_POOL;
            if object.id.kind == api::POOL {
                let replicas = options.replicas.map_or(object.at("/spec/replicas").as_i64().unwrap_or(1), i64::from);
                // Always stated, since upstream v0.5.0 requires it.
                object.merge(
                    &json!({"spec": {"replicas": if gpu { replicas.min(abilities.gpus().into()) } else { replicas }}}),
                );
                if gpu {
                    object.merge(&json!({"spec": {"sandboxTemplateRef": {"name": api::GPU_POOL}}}));
                }
            } else if object.id.kind == api::TEMPLATE {
                fit_container(object, options, abilities, &default_image);
                place(object, gpu, options, abilities);
                limits::fit(object);
                work_folders::mount(object, abilities);
            }
            options.remote.iter().for_each(|endpoint| endpoint.confine(object));
            if object.id.kind == api::TEMPLATE {
                let cpus = abilities
                    .efficient_cpus(None)
                    .filter(|_| !gpu && options.cores == Cores::Efficient)
                    .unwrap_or_default();
                let secret = options.remote.as_ref().map(|endpoint| endpoint.revision);
                let revision = keys::hash(&format!("{} {cpus} {secret:?}", object.at("/spec/podTemplate")));
                set_variable(object, keys::PROFILE_VARIABLE, Some(&revision));
            }
        }
        Ok(objects)
    }
}

/// What the server would accept, or we would pass over, though the user cannot have meant it.
fn check_amounts(object: &Object) -> Result<()> {
    let replicas = object.at("/spec/replicas");
    if object.id.kind == api::POOL {
        ensure!(
            replicas.is_null() || replicas.is_u64(),
            "replicas is {replicas}; write a whole number, with no quotes"
        );
    }
    for container in object.items(&format!("{POD_SPEC}/containers")) {
        for (bound, amounts) in container["resources"].as_object().into_iter().flatten() {
            for (resource, amount) in amounts.as_object().into_iter().flatten() {
                let amount = amount.as_str().map_or_else(|| amount.to_string(), String::from);
                // The server judges what we cannot read.
                let Ok(quantity) = amount.parse::<Quantity>() else { continue };
                let checked = match resource.as_str() {
                    "cpu" => quantity.of_cpu(),
                    "memory" | "ephemeral-storage" if bound == "limits" || amount.ends_with('m') => quantity.of_bytes(),
                    _ => continue,
                };
                checked.map_err(anyhow::Error::msg).with_context(|| format!("{bound}.{resource} is {amount}"))?;
            }
        }
    }
    Ok(())
}

fn merge_at(template: &mut Object, pointer: &str, patch: &Value) {
    template.body.pointer_mut(pointer).into_iter().for_each(|part| json_patch::merge(part, patch));
}

fn set_variable(template: &mut Object, name: &str, value: Option<&str>) {
    let others =
        template.items(&format!("{CONTAINER}/env")).iter().filter(|variable| variable["name"] != name).cloned();
    let variables = Value::from_iter(others.chain(value.map(|value| json!({"name": name, "value": value}))));
    merge_at(template, CONTAINER, &json!({"env": variables}));
}

fn fit_container(template: &mut Object, options: &Options, abilities: &Abilities, default_image: &str) {
    let builtin =
        abilities.builtin().filter(|_| template.at(CONTAINER)["image"] == default_image).map(|images| images.runtime);
    let mut patches = Vec::from_iter(options.image.clone().or(builtin).map(|image| json!({"image": image})));
    // A missing image is then named at once, and not after pulls that cannot work.
    patches.extend(abilities.is_local().then(|| json!({"imagePullPolicy": "Never"})));
    patches.extend(
        options
            .cpu
            .as_ref()
            .map(|cpu| json!({"resources": {"requests": {"cpu": cpu.text}, "limits": {"cpu": cpu.text}}})),
    );
    if let Some(limit) = &options.memory {
        let request = text(&template.at(CONTAINER)["resources"]["requests"]["memory"]).parse::<Quantity>().ok();
        let request = request.filter(|request| request.value < limit.value).unwrap_or_else(|| limit.clone());
        patches.push(json!({"resources": {"requests": {"memory": request.text}, "limits": {"memory": limit.text}}}));
    }
    patches.iter().for_each(|patch| merge_at(template, CONTAINER, patch));
}

/// Chooses the cores or the GPU.
fn place(template: &mut Object, gpu: bool, options: &Options, abilities: &Abilities) {
    if gpu || options.cores == Cores::Any {
        template.merge(&json!({"spec": {"podTemplate": {"metadata": {"labels": {keys::CORES: "any"}}}}}));
    } else if abilities.is_local() && abilities.has_class(EFFICIENT_CLASS) && abilities.efficient_cpus(None).is_some() {
        merge_at(template, POD_SPEC, &json!({"runtimeClassName": EFFICIENT_CLASS}));
    }
    if gpu {
        set_variable(template, "NVIDIA_VISIBLE_DEVICES", None);
        merge_at(template, CONTAINER, &json!({"resources": {"requests": {GPU: "1"}, "limits": {GPU: "1"}}}));
        let tolerations = json!([{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]);
        merge_at(
            template,
            POD_SPEC,
            &json!({"runtimeClassName": abilities.has_class(NVIDIA_CLASS).then_some(NVIDIA_CLASS), "tolerations": tolerations}),
        );
    }
}

/// Of a template or of a Sandbox.
fn revision(object: &Object) -> Option<&Value> {
    items(&container_of(object)["env"]).iter().find(|variable| variable["name"] == keys::PROFILE_VARIABLE)
}

/// Of a live template or Sandbox.
fn container_of(object: &Object) -> &Value {
    own_container(object.items(&format!("{POD_SPEC}/containers")))
}
