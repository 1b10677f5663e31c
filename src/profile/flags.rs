//! From the flags of `sandbox up` to its pools. A flag that is left out keeps its stored value. Pure.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    definition::Profile,
    description::Description,
    wanted::{Cores, PoolOrigin, WantedModel, WantedNetwork, WantedPool},
};
use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    gateway::{endpoint::ModelEndpoint, rules::Rules},
    id::Id,
    image::builtin,
    k8s::{meta::Meta, object::Object},
    ownership::{installation::Installation, verdict::APPLIED},
};

/// For `--image`: back to the profile's.
pub(crate) const DEFAULT_IMAGE: &str = "default";

/// As JSON, this is the annotation `keys::FLAGS`.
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
