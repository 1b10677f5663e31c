//! The profile: what `sandbox up` puts into its namespace, from the profile's file or from a pool file.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    network_fields,
    pool_file::{self, PoolFile},
    template::{CONTAINER, POD_SPEC},
    wanted::WantedPool,
};
use crate::{
    api::{self, PROFILE_NAMESPACE},
    config::share,
    id::{Id, Kind},
    k8s::{kinds, object::Object, quantity::Quantity},
};

#[derive(Clone)]
pub(crate) struct Profile {
    pub(super) objects: Vec<Object>,
    is_built_in: bool,
    /// With one, `objects` are only the pattern for its pools.
    pub(crate) file: Option<PoolFile>,
}

/// All that a pool may consist of.
pub(crate) fn ids_of_pool(name: &str) -> [Id; 4] {
    let [template, pool] = [api::TEMPLATE, api::POOL].map(|kind| kind.at(PROFILE_NAMESPACE, name));
    [api::policy_of_pool(name), api::secret_of_pool(name), template, pool]
}

/// What the pools of the flags share.
pub(crate) fn shared_ids() -> [Id; 2] {
    [api::old_remote_secret(), api::shared_policy()]
}

impl Profile {
    pub(crate) fn load() -> Result<Self> {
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
        Ok(Self { objects, is_built_in: share::PROFILE.replacement()?.is_none(), file: None })
    }

    /// A pool file means the same to everyone, so its pattern is the built-in profile, whatever replaces that.
    pub(crate) fn of_file(path: &Path) -> Result<Self> {
        let mut file = pool_file::read(path)?;
        for WantedPool { name, network, .. } in &mut file.pools {
            let key = network.model.iter_mut().try_for_each(network_fields::read_key);
            key.with_context(|| format!("{}: pool {name}: model: keyFrom", path.display()))?;
        }
        Ok(Self { objects: share::parse(share::PROFILE.text, "the profile")?, is_built_in: false, file: Some(file) })
    }

    pub(crate) fn file_pools(&self) -> &[WantedPool] {
        self.file.as_ref().map_or(&[], |file| &file.pools)
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    /// Of its templates and pools.
    pub(super) fn names(&self) -> BTreeSet<&str> {
        let is_of_pool = |object: &&Object| [api::TEMPLATE, api::POOL].contains(&object.id.kind);
        self.objects.iter().filter(is_of_pool).map(|object| object.id.name.as_str()).collect()
    }

    /// The profile's own template or pool of that name, or else the one that all others are copies of.
    pub(super) fn pattern(&self, kind: &Kind, name: &str) -> Option<&Object> {
        let named = |name: &str| self.objects.iter().find(|object| object.id == kind.at(PROFILE_NAMESPACE, name));
        let is_copy = self.file.is_some() || name == api::GPU_POOL;
        named(name).or_else(|| named(api::CPU_POOL).filter(|_| is_copy))
    }

    /// All that it may consist of under any options, but for the gateway.
    pub(crate) fn ids(&self) -> Vec<Id> {
        if let Some(file) = &self.file {
            let of_pools = file.pools.iter().flat_map(|pool| ids_of_pool(&pool.name));
            return of_pools.chain([kinds::NAMESPACE.named(PROFILE_NAMESPACE)]).collect();
        }
        let of_pools = self.names().into_iter().chain([api::CPU_POOL, api::GPU_POOL]).flat_map(ids_of_pool);
        let ids = self.objects.iter().map(|object| object.id.clone()).chain(of_pools).chain(shared_ids());
        BTreeSet::from_iter(ids).into_iter().collect()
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
