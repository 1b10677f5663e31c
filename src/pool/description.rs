//! A pool in the terms of a pool file, read back from its objects: what it offers, and what a change to it is.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Container, PodSpec, Toleration};
use serde::{Deserialize, Serialize};

use super::{
    container::SHELL_VARIABLE,
    fields::OWN_VARIABLES,
    network::is_for_gateway,
    readiness::template_id,
    user::{GIT_VARIABLE, ROOT_VARIABLE},
};
use crate::{
    api,
    api::{
        PROFILE_NAMESPACE, SandboxClaim, SandboxTemplate, SandboxWarmPool,
        abilities::{DISK, GPU},
        keys, own_container,
    },
    cluster::abilities::Abilities,
    daemons::gateway::rules::Rules,
    k8s::{Connection, ContainerExt, Detail, Meta, NodeExt, Object, Source, Typed, View, amount},
    ownership::{US, judge},
    sandbox::claim::is_offered,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Description {
    pub(crate) image: String,
    /// The image that `packages` and `setup` were added to, unless that is the built-in one.
    pub(crate) base_image: Option<String>,
    pub(crate) packages: Vec<String>,
    pub(crate) setup: Vec<String>,
    /// The pool file's `user`. A listed pool's `user` is whoever applied it.
    run_as: String,
    workdir: String,
    pub(crate) volumes: Vec<String>,
    pub(crate) cpu: Option<String>,
    pub(crate) cpu_request: Option<String>,
    pub(crate) memory: Option<String>,
    pub(crate) disk: Option<String>,
    pub(crate) processes: Option<u32>,
    pub(crate) cores: Option<String>,
    pub(crate) gpu: bool,
    shell: bool,
    runtime_class: Option<String>,
    pub(crate) network: String,
    pub(crate) allow_open_network: bool,
    #[serde(flatten)]
    pub(crate) rules: Rules,
    #[serde(skip)]
    env: BTreeMap<String, String>,
    #[serde(skip)]
    node_selector: BTreeMap<String, String>,
    #[serde(skip)]
    tolerations: Vec<Toleration>,
}

/// `None` is a field that is not set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FieldChange {
    pub(crate) pool: String,
    pub(crate) field: String,
    pub(crate) old: Option<String>,
    pub(crate) new: Option<String>,
}

const PUBLIC: &str = "public";
/// The key under which a report has them.
pub(crate) const FIELD_CHANGES: &str = "fieldChanges";

impl Description {
    /// Empty for a template that cannot be read.
    pub(crate) fn of(object: &Object) -> Self {
        let Ok(template) = object.read::<SandboxTemplate>() else { return Self::default() };
        let marks = &template.spec.blueprint.pod_template.metadata;
        let pod: PodSpec = template.spec.blueprint.pod_template.spec.read().unwrap_or_default();
        let container = own_container(&pod.containers).cloned().unwrap_or_default();
        let list =
            |key| object.meta.annotation(key).and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
        let run_as = match pod.security_context.and_then(|context| context.run_as_user) {
            None => "image".into(),
            Some(0) => "root".into(),
            Some(id) => id.to_string(),
        };
        let unstated = if container.variable(ROOT_VARIABLE).is_some() { "image" } else { "/app" };
        Self {
            image: container.image().into(),
            base_image: object.meta.annotation(keys::BASE_IMAGE).map(String::from),
            packages: list(keys::PACKAGES),
            setup: list(keys::SETUP),
            run_as,
            workdir: container.working_dir.clone().unwrap_or(unstated.into()),
            volumes: list(keys::VOLUMES),
            cpu: container.limit_of("cpu").map(String::from),
            cpu_request: container.request_of("cpu").map(String::from),
            memory: container.limit_of("memory").map(String::from),
            disk: container.limit_of(DISK).map(String::from),
            processes: marks.annotations.get(keys::PROCESSES).and_then(|count| count.parse().ok()),
            cores: marks.labels.get(keys::CORES).cloned(),
            gpu: container.limit_of(GPU).is_some(),
            shell: container.variable(SHELL_VARIABLE).is_some(),
            runtime_class: pod.runtime_class_name,
            network: network_of(object, &template),
            allow_open_network: marks.annotations.contains_key(keys::OPEN_NETWORK),
            env: plain_variables(&container),
            rules: Rules::of(&object.meta).unwrap_or_default(),
            node_selector: pod.node_selector.unwrap_or_default(),
            tolerations: pod.tolerations.unwrap_or_default(),
        }
    }

    /// Each that is set, with its value as text.
    fn fields(&self, replicas: i32) -> BTreeMap<String, String> {
        let list = |entries: Vec<String>| Some(entries.join(", ")).filter(|text| !text.is_empty());
        let tolerations = self.tolerations.iter().map(|toleration| serde_json::json!(toleration).to_string());
        let plain = [
            ("image", Some(self.image.clone())),
            ("packages", list(self.packages.clone())),
            ("setup", list(self.setup.clone())),
            ("user", Some(self.run_as.clone())),
            ("workdir", Some(self.workdir.clone())),
            ("volumes", list(self.volumes.clone())),
            ("replicas", Some(replicas.to_string())),
            ("cpu", self.cpu.clone()),
            ("cpuRequest", self.cpu_request.clone()),
            ("memory", self.memory.clone()),
            ("disk", self.disk.clone()),
            ("processes", self.processes.map(|count| count.to_string())),
            ("cores", self.cores.clone()),
            ("gpu", Some(self.gpu.to_string())),
            ("shell", Some(self.shell.to_string())),
            ("runtimeClass", self.runtime_class.clone()),
            ("network", Some(self.network.clone()).filter(|network| network == PUBLIC)),
            ("allowOpenNetwork", Some(self.allow_open_network.to_string())),
            ("allow", list(self.rules.allow.iter().map(ToString::to_string).collect())),
            ("hostPorts", list(self.rules.host_ports.iter().map(ToString::to_string).collect())),
            ("model", self.rules.model.clone()),
            ("model.api", self.rules.model.as_ref().map(|_| self.rules.model_api.name().into())),
            ("model.paths", list(self.rules.model_paths.clone())),
            ("tolerations", list(tolerations.collect())),
        ];
        let mut fields = BTreeMap::from_iter(plain.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        for (field, map) in [("env", &self.env), ("nodeSelector", &self.node_selector)] {
            fields.extend(map.iter().map(|(key, value)| (format!("{field}.{key}"), value.clone())));
        }
        fields
    }
}

/// A pool before or after a change.
pub(crate) struct PoolState<'a> {
    pub(crate) template: &'a Object,
    pub(crate) replicas: i32,
}

pub(crate) fn changes(pool: &str, old: &PoolState, new: &PoolState) -> Vec<FieldChange> {
    let [old, new] = [old, new].map(|state| Description::of(state.template).fields(state.replicas));
    let names = std::collections::BTreeSet::from_iter(old.keys().chain(new.keys()));
    let change = |field: &String| FieldChange {
        pool: pool.into(),
        field: field.clone(),
        old: old.get(field).cloned(),
        new: new.get(field).cloned(),
    };
    names.into_iter().map(change).filter(|change| change.old != change.new).collect()
}

/// A new pool has no changes to list, but for what it reaches outside the cluster.
pub(crate) fn volumes_of_new(template: &Object) -> Option<FieldChange> {
    let volumes = Some(Description::of(template).volumes.join(", ")).filter(|list| !list.is_empty())?;
    Some(FieldChange { pool: template.id.name.clone(), field: "volumes".into(), old: None, new: Some(volumes) })
}

fn plain_variables(container: &Container) -> BTreeMap<String, String> {
    let stated = container.env.iter().flatten().filter_map(|it| Some((it.name.clone(), it.value.as_ref()?)));
    let is_own = |name: &str| OWN_VARIABLES.contains(&name) || [ROOT_VARIABLE, GIT_VARIABLE].contains(&name);
    let plain = stated.filter(|(name, value)| !is_own(name) && !is_for_gateway(name, value));
    plain.map(|(name, value)| (name, value.replace("$$", "$"))).collect()
}

/// What its rules allow, where a network plugin enforces them.
fn network_of(object: &Object, template: &SandboxTemplate) -> String {
    if let Some(Rules { allow, host_ports, model, .. }) = Rules::of(&object.meta) {
        let hosts = allow.iter().map(ToString::to_string);
        let ports = host_ports.iter().map(|port| format!("host port {port}"));
        return Vec::from_iter(hosts.chain(ports).chain(model.map(|model| format!("model {model}")))).join(", ");
    }
    if let Some(host) = object.meta.annotation(keys::OLD_REMOTE_HOST) {
        return format!("model {host}");
    }
    let rules = template.spec.network_policy.as_ref();
    let is_shut = rules.is_some_and(|rules| rules.egress.as_ref().is_none_or(Vec::is_empty));
    let is_ours = template.spec.blueprint.pod_template.metadata.labels.contains_key(keys::CORES);
    match (is_ours, is_shut) {
        (true, true) => "none",
        (true, false) => PUBLIC,
        (false, _) => "unknown",
    }
    .into()
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListedPool {
    pub(crate) name: String,
    pub(crate) owner: Option<String>,
    pub(crate) project: Option<String>,
    pub(crate) user: Option<String>,
    /// Whether a server may give it to a client unless its user names it: it is k3d-gpu's, and `run` would take it too.
    #[serde(skip)]
    pub(crate) is_offered: bool,
    pub(crate) ready: i32,
    pub(crate) replicas: i32,
    pub(crate) in_use: usize,
    #[serde(flatten)]
    pub(crate) description: Description,
}

pub(crate) async fn list(cluster: &Connection) -> Result<Vec<ListedPool>> {
    let sources = [api::POOL, api::TEMPLATE, api::CLAIM].map(|kind| Source::within(&kind, PROFILE_NAMESPACE));
    let lists = try_join_all(sources.iter().map(|source| cluster.list_if_defined(source)));
    let (lists, abilities) = tokio::try_join!(lists, Abilities::read(cluster))?;
    let view: View = lists.into_iter().flatten().collect();
    Ok(view.every().map(|pool| listed(pool, &view, &abilities)).collect())
}

fn listed(pool: &SandboxWarmPool, view: &View, abilities: &Abilities) -> ListedPool {
    let owner = view.get(&pool.id()).and_then(|pool| judge(pool).owners_name());
    let uses_it = |claim: &&SandboxClaim| claim.spec.warm_pool_ref.name == pool.name() && !claim.metadata.terminating();
    let mut description = view.get(&template_id(pool)).map(Description::of).unwrap_or_default();
    // Its firewall shuts every sandbox in, whatever a NetworkPolicy says.
    if abilities.is_local() && (abilities.gateway().is_none() || description.rules.is_empty()) {
        description.network = "none".into();
    } else if !abilities.is_local() && description.allow_open_network {
        description.network = format!("open (meant: {})", description.network);
    }
    description.processes.take_if(|_| !abilities.guards_processes());
    ListedPool {
        name: pool.name().into(),
        is_offered: owner.as_deref() == Some(US) && is_offered(&pool.metadata),
        owner,
        project: pool.metadata.annotation(keys::PROJECT).map(String::from),
        user: pool.metadata.annotation(keys::APPLIED_BY).map(String::from),
        ready: pool.ready_replicas(),
        replicas: pool.spec.replicas,
        in_use: view.every().filter(uses_it).count(),
        description,
    }
}

/// How many of a pool's sandboxes can be busy at once: by the cores that they may use, or by the GPUs.
pub(crate) async fn capacity(cluster: &Connection, pool: &str) -> Result<usize> {
    let id = api::TEMPLATE.at(PROFILE_NAMESPACE, pool);
    let (template, abilities) = tokio::try_join!(cluster.get(&id, Detail::Whole), Abilities::read(cluster))?;
    let pool = template.as_ref().map(Description::of).unwrap_or_default();
    let efficient = abilities.efficient_cpus(None).filter(|_| pool.cores.as_deref() == Some("efficient"));
    let all = || abilities.typed_nodes().iter().map(|node| amount(node.allocatable("cpu")).round()).sum();
    let cores: f64 = efficient.map_or_else(all, |cpus| cpus.0.len() as f64);
    let count = (cores / amount(pool.cpu.as_deref()).max(1.0)) as usize;
    Ok(if pool.gpu { count.min(abilities.gpus() as usize) } else { count }.max(1))
}
