//! Makes objects of the wanted pools, fitted to a cluster. Pure.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::json;

use super::{
    definition::Profile,
    limits, network,
    options::{Cores, Options},
    remote::Endpoint,
    serving,
    template::{CONTAINER, POD_MARKS, POD_SPEC, append, literal, merge_at, set_variable},
    wanted::{PoolOrigin, WantedPool},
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
    gateway::endpoint::MODEL,
    k8s::{json::text, kinds, meta::Meta, object::Object, quantity::Quantity},
};

struct Renderer<'a> {
    abilities: &'a Abilities,
    remote: Option<&'a Endpoint>,
    gateway: Option<IpAddr>,
    /// The profile's image, for which the built-in one stands in.
    default_image: String,
}

impl Profile {
    pub(crate) fn fitted(
        &self,
        options: &Options,
        abilities: &Abilities,
        gateway: Option<IpAddr>,
    ) -> Result<Vec<Object>> {
        let remote = options.remote.as_ref().filter(|_| self.file.is_none());
        let renderer = Renderer { abilities, remote, gateway, default_image: share::image("runtime")? };
        if let Some(file) = &self.file {
            let mut objects = vec![Object::new(kinds::NAMESPACE.named(PROFILE_NAMESPACE), json!({}))];
            for pool in &file.pools {
                let copies = self.objects.iter().filter_map(|pattern| copy_for(pool, pattern));
                objects.extend(copies.map(|object| renderer.render(object, pool)));
                objects.extend(secret_of(pool));
            }
            return Ok(objects);
        }
        let mut objects = self.objects.clone();
        if options.gpu {
            objects.extend(self.twins_for_gpu());
        }
        objects.extend(remote.and_then(Endpoint::secret));
        let render = |object: Object| {
            let wanted = WantedPool::of_flags(&object.id.name, options);
            renderer.render(object, &wanted)
        };
        Ok(objects.into_iter().map(render).collect())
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

/// A pool's own copy of one of the profile's objects, with no way out but the gateway. Policies add up, so its pods must not be selected
/// by the profile's.
fn copy_for(pool: &WantedPool, pattern: &Object) -> Option<Object> {
    let name = &pool.name;
    let mut copy = Object::new(pattern.id.kind.at(PROFILE_NAMESPACE, name), pattern.body.clone());
    let labels = json!({keys::SHARES_POLICY: null, keys::POOL: name});
    if pattern.id.kind == kinds::NETWORK_POLICY {
        copy = Object::new(api::policy_of_pool(name), copy.body);
        copy.merge(&json!({"spec": {"podSelector": {"matchLabels": labels}, "egress": null}}));
        network::state_rules(&mut copy, &pool.network.rules());
    } else if pattern.id.kind == api::TEMPLATE {
        copy.merge(&json!({"spec": {"networkPolicy": {"egress": []}}}));
        merge_at(&mut copy, POD_MARKS, &json!({"labels": labels}));
        network::state_rules(&mut copy, &pool.network.rules());
        if !pool.packages.is_empty() {
            copy.meta.set_annotation(keys::PACKAGES, &json!(pool.packages.shown()).to_string());
        }
    } else if pattern.id.kind == api::POOL {
        copy.merge(&json!({"spec": {"sandboxTemplateRef": {"name": name}}}));
    } else {
        return None;
    }
    copy.meta.set_label(keys::POOL, name);
    Some(copy)
}

/// Only the gateway reads it.
fn secret_of(wanted: &WantedPool) -> Option<Object> {
    let data = wanted.network.model.as_ref()?.endpoint.secret_data();
    let mut secret = Object::new(api::secret_of_pool(&wanted.name), json!({"data": data}));
    secret.meta.set_label(keys::POOL, &wanted.name);
    Some(secret)
}

impl Renderer<'_> {
    fn render(&self, mut object: Object, wanted: &WantedPool) -> Object {
        if object.id.kind == api::POOL {
            self.fit_pool(&mut object, wanted);
        } else if object.id.kind == api::TEMPLATE {
            self.fit_template(&mut object, wanted);
        } else if let Some(endpoint) = self.remote {
            endpoint.confine(&mut object);
        } else if !wanted.network.is_empty() && !self.abilities.is_local() {
            network::open_to_gateway(&mut object);
        }
        object
    }

    fn fit_pool(&self, pool: &mut Object, wanted: &WantedPool) {
        let mut replicas = wanted.replicas.map_or(pool.at("/spec/replicas").as_i64().unwrap_or(1), i64::from);
        if wanted.gpu {
            replicas = replicas.min(self.abilities.gpus().into());
            pool.merge(&json!({"spec": {"sandboxTemplateRef": {"name": wanted.name}}}));
        }
        // Always stated, since upstream v0.5.0 requires it.
        pool.merge(&json!({"spec": {"replicas": replicas}}));
    }

    fn fit_template(&self, template: &mut Object, wanted: &WantedPool) {
        // A local node's gateway is there anyway. With it, a refusal says what to add, and adding it needs no new sandbox.
        let uses_gateway =
            wanted.origin == PoolOrigin::File && (self.abilities.is_local() || !wanted.network.is_empty());
        if let Some(gateway) = self.gateway.filter(|_| uses_gateway) {
            let model = wanted.network.model.as_ref();
            network::point_at_gateway(template, gateway, model.is_some());
            if let Some(name) = model.and_then(|model| model.name.as_ref()) {
                set_variable(template, MODEL, Some(&literal(name)));
            }
        }
        self.fit_container(template, wanted);
        let is_pinned = self.place(template, wanted);
        limits::fit(template, wanted);
        work_folders::mount(template, wanted, self.abilities);
        if wanted.origin == PoolOrigin::File {
            serving::fit(template, wanted, self.abilities);
        }
        if let Some(endpoint) = self.remote {
            endpoint.confine(template);
        }
        let cpus = self.abilities.efficient_cpus(None).filter(|_| is_pinned).unwrap_or_default();
        let secret = self.remote.map(|endpoint| endpoint.revision);
        let revision = keys::hash(&format!("{} {cpus} {secret:?}", template.at("/spec/podTemplate")));
        set_variable(template, keys::PROFILE_VARIABLE, Some(&revision));
    }

    fn fit_container(&self, template: &mut Object, wanted: &WantedPool) {
        let builtin = self.abilities.builtin().filter(|_| template.at(CONTAINER)["image"] == self.default_image);
        if let Some(image) = wanted.image.clone().or(builtin.map(|images| images.runtime)) {
            merge_at(template, CONTAINER, &json!({"image": image}));
        }
        if let Some(policy) = self.abilities.pull_policy(text(&template.at(CONTAINER)["image"])) {
            merge_at(template, CONTAINER, &json!({"imagePullPolicy": policy}));
        }
        if let Some(limit) = &wanted.cpu {
            set_amounts(template, "cpu", wanted.cpu_request.as_ref().unwrap_or(limit), limit);
        }
        if let Some(limit) = &wanted.memory {
            let request = text(&template.at(CONTAINER)["resources"]["requests"]["memory"]).parse::<Quantity>().ok();
            let request = request.filter(|request| request.value < limit.value);
            set_amounts(template, "memory", request.as_ref().unwrap_or(limit), limit);
        }
        for (name, value) in &wanted.env {
            set_variable(template, name, Some(&literal(value)));
        }
    }

    /// Chooses the node, and the cores or the GPU. Returns whether it is to stay on the efficiency cores.
    fn place(&self, template: &mut Object, wanted: &WantedPool) -> bool {
        let abilities = self.abilities;
        // A local node pins through a class, and a pod has only one.
        let has_other_class = wanted.runtime_class.as_ref().is_some_and(|class| class != EFFICIENT_CLASS);
        let is_pinned = !wanted.gpu && wanted.cores == Cores::Efficient && !(has_other_class && abilities.is_local());
        if !is_pinned {
            template.merge(&json!({"spec": {"podTemplate": {"metadata": {"labels": {keys::CORES: "any"}}}}}));
        } else if abilities.is_local()
            && abilities.has_class(EFFICIENT_CLASS)
            && abilities.efficient_cpus(None).is_some()
        {
            merge_at(template, POD_SPEC, &json!({"runtimeClassName": EFFICIENT_CLASS}));
        }
        if wanted.gpu {
            set_variable(template, "NVIDIA_VISIBLE_DEVICES", None);
            merge_at(template, CONTAINER, &json!({"resources": {"requests": {GPU: "1"}, "limits": {GPU: "1"}}}));
            let tolerations = json!([{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]);
            let class = abilities.has_class(NVIDIA_CLASS).then_some(NVIDIA_CLASS);
            merge_at(template, POD_SPEC, &json!({"runtimeClassName": class, "tolerations": tolerations}));
        }
        if let Some(class) = &wanted.runtime_class {
            merge_at(template, POD_SPEC, &json!({"runtimeClassName": class}));
        }
        if !wanted.node_selector.is_empty() {
            merge_at(template, POD_SPEC, &json!({"nodeSelector": wanted.node_selector}));
        }
        if !wanted.tolerations.is_empty() {
            append(template, POD_SPEC, "tolerations", wanted.tolerations.iter().map(|toleration| json!(toleration)));
        }
        is_pinned
    }
}

fn set_amounts(template: &mut Object, resource: &str, request: &Quantity, limit: &Quantity) {
    let resources = json!({"requests": {resource: request.text}, "limits": {resource: limit.text}});
    merge_at(template, CONTAINER, &json!({"resources": resources}));
}
