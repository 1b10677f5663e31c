//! Makes objects of the wanted pools, fitted to a cluster. Pure.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    container, network,
    profile::Profile,
    template::{CONTAINER, POD_METADATA, POD_SPEC, append, literal, merge_at, set_variable},
    user, volumes,
    wanted::{Cores, PoolOrigin, WantedPool},
};
use crate::{
    api,
    api::{
        PROFILE_NAMESPACE,
        abilities::{EFFICIENT_CLASS, GPU, NVIDIA_CLASS},
        keys, share,
    },
    cluster::abilities::Abilities,
    id::Kind,
    k8s::{Meta, Object, Quantity, kinds, text},
};

/// Where sandboxes find what they may and may not reach.
pub(crate) struct Addresses {
    pub(crate) gateway: IpAddr,
    /// Only those that are public.
    pub(crate) api_server: Vec<IpAddr>,
}

struct Renderer<'a> {
    profile: &'a Profile,
    abilities: &'a Abilities,
    addresses: &'a Addresses,
    /// The profile's image, for which the built-in one stands in.
    default_image: String,
}

impl Profile {
    pub(crate) fn render(
        &self,
        pools: &[WantedPool],
        abilities: &Abilities,
        addresses: &Addresses,
    ) -> Result<Vec<Object>> {
        let renderer = Renderer { profile: self, abilities, addresses, default_image: share::image("runtime")? };
        let mut objects = renderer.shared_objects(pools);
        for pool in pools {
            objects.extend(renderer.objects_of(pool));
        }
        Ok(objects)
    }
}

fn mark(object: &mut Object, wanted: &WantedPool) {
    object.meta.set_label(keys::POOL, &wanted.name);
    object.meta.set_annotation(keys::APPLIED_BY, &wanted.user);
    match &wanted.origin {
        PoolOrigin::Flags(flags) => object.meta.set_annotation(keys::FLAGS, flags),
        PoolOrigin::File(project) => object.meta.set_annotation(keys::PROJECT, project),
    }
    if let Some(pool) = &wanted.sets_up {
        object.meta.set_annotation(keys::SETS_UP, pool);
    }
    if !wanted.volumes.is_empty() {
        let volumes = Value::from_iter(wanted.volumes.iter().map(ToString::to_string));
        object.meta.set_annotation(keys::VOLUMES, &volumes.to_string());
    }
    if !wanted.network.is_empty() && object.id.kind != kinds::SECRET {
        object.meta.set_annotation(keys::NETWORK, &json!(wanted.network.rules()).to_string());
    }
}

impl Renderer<'_> {
    /// The namespace, and all else of a profile that is neither a template nor a pool.
    fn shared_objects(&self, pools: &[WantedPool]) -> Vec<Object> {
        if self.profile.file.is_some() {
            return vec![Object::new(kinds::NAMESPACE.named(PROFILE_NAMESPACE), json!({}))];
        }
        let mut objects = self.profile.objects.clone();
        objects.retain(|object| ![api::TEMPLATE, api::POOL].contains(&object.id.kind));
        for policy in objects.iter_mut().filter(|object| object.id.kind == kinds::NETWORK_POLICY) {
            // Policies add up, so this one would let out what a pool's own keeps in.
            if pools.iter().any(|pool| !pool.network.is_public) {
                policy.merge(&json!({"spec": {"egress": null}}));
            } else if let Some(egress) = policy.body.pointer_mut("/spec/egress") {
                network::exclude_api_server(egress, &self.addresses.api_server);
            }
        }
        objects
    }

    fn objects_of(&self, wanted: &WantedPool) -> Vec<Object> {
        let mut objects = Vec::new();
        if let Some(mut template) = self.copy(&api::TEMPLATE, wanted) {
            self.fit_template(&mut template, wanted);
            objects.push(template);
        }
        if let Some(mut pool) = self.copy(&api::POOL, wanted) {
            self.fit_pool(&mut pool, wanted);
            objects.push(pool);
        }
        if !wanted.network.is_public {
            let shared = self.profile.objects.iter().find(|object| object.id == api::shared_policy());
            let ingress = shared.map_or(&Value::Null, |policy| policy.at("/spec/ingress"));
            objects.push(network::policy(wanted, ingress, self.abilities));
        }
        if let Some(model) = &wanted.network.model {
            objects.push(Object::new(api::secret_of_pool(&wanted.name), json!({"data": model.endpoint.secret_data()})));
        }
        objects.iter_mut().for_each(|object| mark(object, wanted));
        objects
    }

    fn copy(&self, kind: &Kind, wanted: &WantedPool) -> Option<Object> {
        let pattern = self.profile.pattern(kind, &wanted.name)?;
        let id = kind.at(PROFILE_NAMESPACE, &wanted.name);
        Some(if pattern.id == id { pattern.clone() } else { Object::new(id, pattern.body.clone()) })
    }

    fn fit_pool(&self, pool: &mut Object, wanted: &WantedPool) {
        let mut replicas = wanted.replicas.map_or(pool.at("/spec/replicas").as_i64().unwrap_or(1), i64::from);
        if wanted.gpu {
            replicas = replicas.min(self.abilities.gpus().into());
        }
        if wanted.gpu || wanted.is_from_file() {
            pool.merge(&json!({"spec": {"sandboxTemplateRef": {"name": wanted.name}}}));
        }
        // Always stated, since upstream v0.5.0 requires it.
        pool.merge(&json!({"spec": {"replicas": replicas}}));
    }

    fn fit_template(&self, template: &mut Object, wanted: &WantedPool) {
        template.merge(&json!({"spec": {"podTemplate": {"metadata": {"labels": {keys::POOL: wanted.name}}}}}));
        if wanted.is_from_file() {
            merge_at(template, POD_METADATA, &json!({"labels": {keys::SHARES_POLICY: null}}));
        }
        if !wanted.packages.is_empty() {
            template.meta.set_annotation(keys::PACKAGES, &json!(wanted.packages.shown()).to_string());
        }
        if !wanted.setup.is_empty() {
            template.meta.set_annotation(keys::SETUP, &json!(wanted.setup).to_string());
        }
        if let Some(image) = wanted.base_image.as_ref().filter(|_| wanted.needs_setup()) {
            template.meta.set_annotation(keys::BASE_IMAGE, image);
        }
        if !wanted.network.is_public {
            // A local node's gateway is there anyway. With it, a refusal says what to add.
            let uses_gateway = self.abilities.gateway().is_some() || !wanted.network.is_empty();
            network::confine(template, &wanted.network, uses_gateway.then_some(self.addresses.gateway), self.abilities);
        } else if let Some(egress) = template.body.pointer_mut("/spec/networkPolicy/egress") {
            network::exclude_api_server(egress, &self.addresses.api_server);
        }
        self.fit_container(template, wanted);
        let is_pinned = self.place(template, wanted);
        user::set_user(template, wanted, self.abilities);
        // A file on a writable one may be larger than the disk limit.
        volumes::mount(template, &wanted.volumes, true, self.abilities);
        container::set_limits(template, wanted);
        volumes::mount(template, &wanted.volumes, false, self.abilities);
        container::mount_volumes(template, wanted, self.abilities);
        container::set_command(template, wanted, self.abilities);
        user::set_workdir(template, wanted);
        network::check_at_start(template, wanted, self.abilities);
        let cpus = self.abilities.efficient_cpus(None).filter(|_| is_pinned).unwrap_or_default();
        let revision = keys::hash(&format!("{} {cpus}", template.at("/spec/podTemplate")));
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
            // A claim could now set that, and so take the GPUs of others.
            if template.text("/spec/envVarsInjectionPolicy") == "Allowed" {
                template.merge(&json!({"spec": {"envVarsInjectionPolicy": "Disallowed"}}));
            }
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
