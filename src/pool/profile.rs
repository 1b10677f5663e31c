//! The profile: what `sandbox up` puts into its namespace, from its flags or from a pool file.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    description::Description,
    fields, file,
    file::PoolFile,
    template::{CONTAINER, POD_SPEC},
    wanted::{Cores, PoolOrigin, WantedModel, WantedNetwork, WantedPool},
};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, keys, share},
    daemons::gateway::{endpoint::ModelEndpoint, rules::Rules},
    id::{Id, Kind},
    image::builtin,
    k8s::{Meta, Object, Quantity, kinds},
    ownership::{APPLIED, Installation},
};

/// For `--image`: back to the profile's.
const DEFAULT_IMAGE: &str = "default";

#[derive(Clone)]
pub(crate) struct Profile {
    pub(super) objects: Vec<Object>,
    pub(crate) is_built_in: bool,
    /// With one, `objects` are only the pattern for its pools.
    pub(crate) file: Option<PoolFile>,
}

/// All that a pool may consist of.
pub(crate) fn ids_of_pool(name: &str) -> [Id; 4] {
    let [template, pool] = [api::TEMPLATE, api::POOL].map(|kind| kind.at(PROFILE_NAMESPACE, name));
    [api::policy_of_pool(name), api::secret_of_pool(name), template, pool]
}

/// What the default pools share.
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
        let mut file = file::read(path)?;
        for WantedPool { name, network, .. } in &mut file.pools {
            let key = network.model.iter_mut().try_for_each(fields::read_key);
            key.with_context(|| format!("{}: pool {name}: model: keyFrom", path.display()))?;
        }
        Self::of_pools(file)
    }

    /// The same without the models' keys.
    pub(crate) fn of_pools(file: PoolFile) -> Result<Self> {
        Ok(Self { objects: share::parse(share::PROFILE.text, "the profile")?, is_built_in: false, file: Some(file) })
    }

    /// The same pool file with this pool alone.
    pub(crate) fn with_only(&self, pool: WantedPool) -> Self {
        let file = self.file.clone().map(|file| PoolFile { pools: vec![pool], ..file });
        Self { file, ..self.clone() }
    }

    pub(crate) fn file_pools(&self) -> &[WantedPool] {
        self.file.as_ref().map_or(&[], |file| &file.pools)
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

/// The flags of `sandbox up`. One that is left out keeps its stored value. As JSON, this is the annotation `keys::FLAGS`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PoolFlags {
    pub(crate) replicas: Option<u16>,
    pub(crate) cpu: Option<String>,
    pub(crate) memory: Option<String>,
    pub(crate) cores: Option<Cores>,
    pub(crate) image: Option<String>,
    /// The pool itself is its record.
    #[serde(skip)]
    pub(crate) gpu: bool,
    /// The pool's Secret is its record.
    #[serde(skip)]
    pub(crate) remote: Remote,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Remote {
    #[default]
    AsStored,
    On(Box<ModelEndpoint>),
    Off,
}

impl Profile {
    /// Its pools, with what the cluster remembers of them. `may_be_open` is `None` if this run does not say.
    pub(crate) fn pools(
        &self,
        flags: &PoolFlags,
        user: &str,
        may_be_open: Option<bool>,
        live: &Installation,
    ) -> Vec<WantedPool> {
        let mut pools = match &self.file {
            Some(file) => file.pools.iter().map(|pool| WantedPool { user: user.into(), ..pool.clone() }).collect(),
            None => self.pools_of(flags, user, live),
        };
        for WantedPool { name, network, .. } in &mut pools {
            let template = live.ours(&api::TEMPLATE.at(PROFILE_NAMESPACE, name));
            network.may_be_open =
                may_be_open.unwrap_or(template.is_some_and(|it| Description::of(it).allow_open_network));
            let with_rules = live.ours(&api::policy_of_pool(name)).or(template);
            network.first_rules = with_rules.map(|object| Rules::first_of(&object.meta)).unwrap_or_default();
        }
        pools
    }

    /// One for each name that the profile gives a template or a pool.
    fn pools_of(&self, given: &PoolFlags, user: &str, live: &Installation) -> Vec<WantedPool> {
        let stored = self.stored_flags(live);
        let flags = PoolFlags {
            replicas: given.replicas.or(stored.replicas),
            cpu: given.cpu.clone().or(stored.cpu),
            memory: given.memory.clone().or(stored.memory),
            cores: given.cores.or(stored.cores),
            image: given.image.clone().or(stored.image).filter(|image| image != DEFAULT_IMAGE),
            ..PoolFlags::default()
        };
        let endpoint = match &given.remote {
            Remote::AsStored => self.stored_endpoint(live),
            Remote::On(endpoint) => Some(ModelEndpoint::clone(endpoint)),
            Remote::Off => None,
        };
        let endpoint = endpoint.map(|mut endpoint| {
            if endpoint.owner.is_empty() {
                endpoint.owner = user.into();
            }
            endpoint
        });
        let mut names = self.names();
        if given.gpu || live.ours(&template_id(api::GPU_POOL)).is_some() {
            names.insert(api::GPU_POOL);
        }
        let pool = |name: &str| WantedPool {
            name: name.into(),
            // A key stays the property of whoever gave it.
            user: endpoint.as_ref().map_or(user, |endpoint| &endpoint.owner).into(),
            image: flags.image.clone(),
            replicas: flags.replicas,
            cpu: flags.cpu.as_ref().and_then(|cpu| cpu.parse().ok()),
            memory: flags.memory.as_ref().and_then(|memory| memory.parse().ok()),
            cores: flags.cores.unwrap_or_default(),
            gpu: name == api::GPU_POOL,
            shell: true,
            network: WantedNetwork {
                is_public: endpoint.is_none(),
                model: endpoint.clone().map(|endpoint| WantedModel { endpoint, key_from: None, paths: Vec::new() }),
                ..WantedNetwork::default()
            },
            origin: PoolOrigin::Flags(json!(flags).to_string()),
            ..WantedPool::default()
        };
        names.into_iter().map(pool).collect()
    }

    /// The names of the pools that flags may have made, the GPU's last.
    fn possible_names(&self) -> impl Iterator<Item = &str> {
        self.names().into_iter().filter(|name| *name != api::GPU_POOL).chain([api::GPU_POOL])
    }

    fn stored_flags(&self, live: &Installation) -> PoolFlags {
        let Some(template) = self.possible_names().find_map(|name| live.ours(&template_id(name))) else {
            return PoolFlags::default();
        };
        match template.meta.annotation(keys::FLAGS) {
            Some(record) => serde_json::from_str(record).unwrap_or_default(),
            None => self.flags_behind(template, live).unwrap_or_default(),
        }
    }

    /// Version 0.2 kept no record, so its flags are what its objects have in place of the profile's values.
    fn flags_behind(&self, template: &Object, live: &Installation) -> Option<PoolFlags> {
        // The shell k3d-gpu had no such flags.
        template.meta.annotation(APPLIED)?;
        let name = &template.id.name;
        let has = Description::of(template);
        let usual = Description::of(self.pattern(&api::TEMPLATE, name)?);
        let replicas = |pool: &Object| u16::try_from(pool.at("/spec/replicas").as_u64()?).ok();
        let usual_replicas = self.pattern(&api::POOL, name).and_then(replicas).unwrap_or(1);
        let repository = |image: &str| image.split('@').next()?.rsplit_once(':').map(|(name, _)| name.to_owned());
        let is_usual_image = builtin::is_runtime(&has.image) || repository(&has.image) == repository(&usual.image);
        Some(PoolFlags {
            replicas: live
                .ours(&api::POOL.at(PROFILE_NAMESPACE, name))
                .and_then(replicas)
                .filter(|it| *it != usual_replicas),
            cpu: has.cpu.filter(|cpu| Some(cpu) != usual.cpu.as_ref()),
            memory: has.memory.filter(|memory| Some(memory) != usual.memory.as_ref()),
            cores: (has.cores != usual.cores && !has.gpu).then_some(Cores::Any),
            image: Some(has.image).filter(|_| !is_usual_image),
            ..PoolFlags::default()
        })
    }

    /// Of the last `--remote`, unless a `--no-remote` has followed.
    pub(crate) fn stored_endpoint(&self, live: &Installation) -> Option<ModelEndpoint> {
        let own_secret = self.possible_names().find_map(|name| live.ours(&api::secret_of_pool(name)));
        let mut templates = self.possible_names().filter_map(|name| live.ours(&template_id(name)));
        let was_remote = templates.any(|template| template.meta.annotation(keys::OLD_REMOTE_HOST).is_some());
        let secret = own_secret.or(live.ours(&api::old_remote_secret()).filter(|_| was_remote))?;
        ModelEndpoint::of_secret(&secret.body["data"])
    }
}

fn template_id(name: &str) -> Id {
    api::TEMPLATE.at(PROFILE_NAMESPACE, name)
}
