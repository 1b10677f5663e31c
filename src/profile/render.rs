//! Fits the profile to the flags and to a cluster. Pure.

use anyhow::Result;
use serde_json::json;

use super::{
    definition::Profile,
    limits,
    options::{Cores, Options},
    remote::Endpoint,
    template::{CONTAINER, POD_SPEC, merge_at, set_variable},
    work_folders,
};
use crate::{
    api::{
        self, PROFILE_NAMESPACE,
        abilities::{EFFICIENT_CLASS, GPU, NVIDIA_CLASS},
        keys,
    },
    cluster::abilities::Abilities,
    config::share,
    k8s::{json::text, object::Object, quantity::Quantity},
};

impl Profile {
    pub fn fitted(&self, options: &Options, abilities: &Abilities) -> Result<Vec<Object>> {
        let mut objects = self.objects.clone();
        if options.gpu {
            objects.extend(self.twins_for_gpu());
        }
        objects.extend(options.remote.as_ref().and_then(Endpoint::secret));
        let default_image = share::image("runtime")?;
        for object in &mut objects {
            if object.id.kind == api::POOL {
                fit_pool(object, options, abilities);
            } else if object.id.kind == api::TEMPLATE {
                fit_template(object, options, abilities, &default_image);
            } else if let Some(endpoint) = &options.remote {
                endpoint.confine(object);
            }
        }
        Ok(objects)
    }

    /// Copies of the CPU pool and its template, where the profile has none of its own for the GPU.
    fn twins_for_gpu(&self) -> Vec<Object> {
        let mut twins = Vec::new();
        for object in self.objects.iter().filter(|it| it.id.name == api::CPU_POOL && api::KINDS.contains(&it.id.kind)) {
            let id = object.id.kind.at(PROFILE_NAMESPACE, api::GPU_POOL);
            if self.objects.iter().all(|other| other.id != id) {
                twins.push(Object::new(id, object.body.clone()));
            }
        }
        twins
    }
}

fn fit_pool(pool: &mut Object, options: &Options, abilities: &Abilities) {
    let mut replicas = options.replicas.map_or(pool.at("/spec/replicas").as_i64().unwrap_or(1), i64::from);
    if pool.id.name == api::GPU_POOL {
        replicas = replicas.min(abilities.gpus().into());
        pool.merge(&json!({"spec": {"sandboxTemplateRef": {"name": api::GPU_POOL}}}));
    }
    // Always stated, since upstream v0.5.0 requires it.
    pool.merge(&json!({"spec": {"replicas": replicas}}));
}

fn fit_template(template: &mut Object, options: &Options, abilities: &Abilities, default_image: &str) {
    let gpu = template.id.name == api::GPU_POOL;
    fit_container(template, options, abilities, default_image);
    place(template, gpu, options, abilities);
    limits::fit(template);
    work_folders::mount(template, abilities);
    if let Some(endpoint) = &options.remote {
        endpoint.confine(template);
    }
    let is_pinned = !gpu && options.cores == Cores::Efficient;
    let cpus = abilities.efficient_cpus(None).filter(|_| is_pinned).unwrap_or_default();
    let secret = options.remote.as_ref().map(|endpoint| endpoint.revision);
    let revision = keys::hash(&format!("{} {cpus} {secret:?}", template.at("/spec/podTemplate")));
    set_variable(template, keys::PROFILE_VARIABLE, Some(&revision));
}

fn fit_container(template: &mut Object, options: &Options, abilities: &Abilities, default_image: &str) {
    let builtin = abilities.builtin().filter(|_| template.at(CONTAINER)["image"] == default_image);
    if let Some(image) = options.image.clone().or(builtin.map(|images| images.runtime)) {
        merge_at(template, CONTAINER, &json!({"image": image}));
    }
    if abilities.is_local() {
        // A missing image is then named at once, and not after pulls that cannot work.
        merge_at(template, CONTAINER, &json!({"imagePullPolicy": "Never"}));
    }
    if let Some(cpu) = &options.cpu {
        set_amounts(template, "cpu", cpu, cpu);
    }
    if let Some(limit) = &options.memory {
        let request = text(&template.at(CONTAINER)["resources"]["requests"]["memory"]).parse::<Quantity>().ok();
        let request = request.filter(|request| request.value < limit.value);
        set_amounts(template, "memory", request.as_ref().unwrap_or(limit), limit);
    }
}

fn set_amounts(template: &mut Object, resource: &str, request: &Quantity, limit: &Quantity) {
    let resources = json!({"requests": {resource: request.text}, "limits": {resource: limit.text}});
    merge_at(template, CONTAINER, &json!({"resources": resources}));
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
