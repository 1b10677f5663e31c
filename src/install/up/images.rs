//! Loads the images of pools with packages, and the gateway's, into the cluster, before any of their objects is written.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::json;

use super::{gateway, options::Options, snapshot::Snapshot};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, SandboxTemplate, keys, share},
    apply::{Mode, Plan, create, delete_own},
    cluster::{abilities::Abilities, existing::Existing, k3d},
    finding::{Finding, Reason},
    id::Id,
    image::{archive, builtin, builtin::Builtin, cache, packages},
    install::observe::Install,
    k8s::{
        Connection, ContainerExt, ContainerStatusExt, Detail, Meta, Object, PodExt, Source, View, health, kinds,
        names::random_suffix,
    },
    pool::{file::PoolFile, profile::Remote, wanted::WantedPool},
    sandbox::{handle::Handle, runner::run_script},
    sys::{child::Limit, invocation::quoted, progress::Activity, signal::Stop},
};

/// After this, a pod that a killed run left ends by itself.
const LONGEST_LOAD: Duration = Duration::from_secs(3600);
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(10);

/// The built-in images, if the gateway needs them on a k3d cluster that runs upstream's. Its nodes are not marked, so its
/// pools go on running those.
pub(super) async fn for_gateway(install: &Install, options: &Options) -> Result<Option<Builtin>> {
    let cluster = &install.cluster;
    if options.gateway_image.is_some() || !cfg!(target_os = "linux") || !needs_gateway(install, options).await? {
        return Ok(None);
    }
    let abilities = Abilities::read(cluster).await?;
    if abilities.builtin().is_some() || !abilities.is_k3d() || Loader::of(cluster, &abilities).is_none() {
        return Ok(None);
    }
    let builtin = Builtin::of_this_binary()?;
    let running = cluster.get(&api::gateway_id(&kinds::DEPLOYMENT), Detail::Whole).await?;
    let running = running.as_ref().and_then(gateway::image_of);
    let stays = running.is_some_and(|image| image == builtin.runtime || !builtin::is_runtime(&image));
    Ok(Some(builtin).filter(|_| !stays))
}

/// Returns a refusal if the run cannot go on. A dry run installs the packages too, and loads nothing.
pub(super) async fn load(
    install: &Install,
    options: &Options,
    for_gateway: Option<Builtin>,
    mode: Mode,
    stop: &mut Stop,
) -> Result<Option<Plan>> {
    let cluster = &install.cluster;
    let mut missing = missing_images(cluster, install.profile.file_pools()).await?;
    if missing.is_empty() && for_gateway.is_none() {
        return Ok(None);
    }
    // Installing may take minutes, so a refusal comes first.
    let Snapshot { plan, abilities, .. } = Snapshot::of(install, options).await?;
    if plan.steps.is_empty() && !plan.problems.is_empty() {
        return Ok(Some(plan));
    }
    let Some(loader) = Loader::of(cluster, &abilities) else {
        missing.retain(|pool| !is_on_every_node(pool, &abilities));
        return Ok(install.profile.file.as_ref().and_then(|file| cannot_load(&cluster.name, file, &missing)));
    };
    let mut images: Vec<_> =
        missing.iter().map(|pool| packages::image(&pool.name, &pool.packages)).collect::<Result<_>>()?;
    if mode == Mode::DryRun {
        return Ok(None);
    }
    if let Some(builtin) = for_gateway {
        let [_, _, runtime] = builtin.images()?;
        images.push(runtime);
    }
    let scratch = cache::scratch().context("cannot create a temporary folder; check TMPDIR")?;
    let path = scratch.path().join("images.tar");
    archive::write(&images, &mut std::fs::File::create(&path)?)
        .with_context(|| format!("cannot write {}", path.display()))?;
    loader.load(&cluster.afresh(), &path, stop).await.map(|()| None)
}

async fn needs_gateway(install: &Install, options: &Options) -> Result<bool> {
    match (&install.profile.file, &options.pool.remote) {
        (Some(file), _) => Ok(file.pools.iter().any(|pool| !pool.network.is_empty())),
        (None, Remote::On(_)) => Ok(true),
        (None, Remote::Off) => Ok(false),
        (None, Remote::AsStored) => {
            let template =
                install.cluster.get(&api::TEMPLATE.at(PROFILE_NAMESPACE, api::CPU_POOL), Detail::Metadata).await?;
            let is_remote =
                |it: Object| [keys::NETWORK, keys::OLD_REMOTE_HOST].iter().any(|key| it.meta.annotation(key).is_some());
            Ok(template.is_some_and(is_remote))
        }
    }
}

/// An image was loaded before any template named it, and `image rm` leaves it while one does. A pod shows if it is gone
/// all the same.
async fn missing_images<'a>(cluster: &Connection, pools: &'a [WantedPool]) -> Result<Vec<&'a WantedPool>> {
    let mut missing = Vec::from_iter(pools.iter().filter(|pool| !pool.packages.is_empty()));
    if missing.is_empty() {
        return Ok(missing);
    }
    let [templates, pods] = [api::TEMPLATE, kinds::POD]
        .map(|kind| Source { labels: keys::POOL.into(), ..Source::within(&kind, PROFILE_NAMESPACE) });
    let (templates, pods) = tokio::try_join!(cluster.list_if_defined(&templates), cluster.list_whole(&pods))?;
    let view: View = templates.into_iter().chain(pods).collect();
    let is_named = |image: &str| {
        let mut containers = view.every::<SandboxTemplate>().filter_map(|it| it.spec.blueprint.own_container());
        containers.any(|container| container.image() == image)
    };
    let is_missed = |image: &str| {
        let mut pods = view.every::<Pod>().filter(|pod| pod.containers().iter().any(|it| it.image() == image));
        pods.any(misses_its_image)
    };
    missing.retain(|pool| pool.image.as_deref().is_some_and(|image| !is_named(image) || is_missed(image)));
    Ok(missing)
}

fn misses_its_image(pod: &Pod) -> bool {
    let mut reasons = pod.all_statuses().filter_map(|status| status.waiting()?.reason.as_deref());
    pod.cannot_pull() || reasons.any(|reason| reason == "ErrImageNeverPull")
}

/// As when the user has loaded the result of `image build`.
fn is_on_every_node(pool: &WantedPool, abilities: &Abilities) -> bool {
    let nodes = abilities.typed_nodes();
    let has_it = |node: &Node| {
        let images = node.status.iter().flat_map(|status| status.images.iter().flatten());
        images.flat_map(|image| image.names.iter().flatten()).any(|name| Some(name) == pool.image.as_ref())
    };
    !nodes.is_empty() && nodes.iter().all(has_it)
}

fn cannot_load(cluster: &str, file: &PoolFile, pools: &[&WantedPool]) -> Option<Plan> {
    if pools.is_empty() {
        return None;
    }
    let problem = |pool: &&WantedPool| {
        Finding::about(&api::POOL.at(PROFILE_NAMESPACE, &pool.name), Reason::Unhealthy, "its packages need an image")
    };
    let mut plan =
        Plan::refusal(format!("k3d-gpu cannot load images into {cluster}"), pools.iter().map(problem).collect());
    let path = quoted(&file.path.to_string_lossy());
    let builds = pools.iter().map(|pool| format!("k3d-gpu image build -f {path} {0} -o {0}.tar", pool.name));
    plan = plan.way_out(
        Vec::from_iter(builds).join(" && "),
        "then push it to your registry, and name it as image in place of packages",
    );
    Some(plan)
}

enum Loader {
    /// A local node's socket is root's, and so may Docker's be. The cluster's administrator need not be root, and packages
    /// must not be installed as root, whose index settings are not the user's. So a pod runs the node's own command.
    Pod {
        node: String,
        image: String,
        command: Vec<String>,
    },
    K3d(String),
}

impl Loader {
    /// `None` for a cluster that k3d-gpu cannot load images into from here.
    fn of(cluster: &Connection, abilities: &Abilities) -> Option<Self> {
        if abilities.is_local() {
            return Self::pod(abilities, abilities.image_loader()?);
        }
        let command = ["ctr", "--namespace=k8s.io", "images", "import", "-"].map(String::from);
        Self::k3d(cluster).or_else(|| Self::pod(abilities, command.into()).filter(|_| abilities.is_our_k3d()))
    }

    fn pod(abilities: &Abilities, command: Vec<String>) -> Option<Self> {
        let [node] = &abilities.nodes[..] else { return None };
        let image = abilities.builtin().map(|images| images.runtime).or_else(|| share::image("runtime").ok())?;
        Some(Self::Pod { node: node.id.name.clone(), image, command })
    }

    fn k3d(cluster: &Connection) -> Option<Self> {
        let name = cluster.name.strip_prefix("k3d-")?;
        let Ok(Some(Existing::K3d(listed))) = Existing::find(name) else { return None };
        listed.require_ours().ok()?;
        // A context of that name may be another machine's cluster.
        let here = Connection::of_kubeconfig(
            &k3d::program::kubeconfig(name, Limit::Query).ok()?,
            Duration::ZERO,
            Duration::ZERO,
        )
        .ok()?;
        (here.server() == cluster.server()).then(|| Self::K3d(name.into()))
    }

    async fn load(&self, cluster: &Connection, archive: &Path, stop: &mut Stop) -> Result<()> {
        let (node, image, command) = match self {
            Self::K3d(name) => return k3d::images::import(name, archive),
            Self::Pod { node, image, command } => (node, image, command),
        };
        let id = kinds::POD.at("kube-system", &format!("k3d-gpu-loader-{}", random_suffix(5)));
        let step = Activity::start("loading the packages' image");
        let outcome = stop
            .or_interrupted(through_pod(cluster, pod(id.clone(), node, image), command, archive), "no pool was changed")
            .await;
        let removed = delete_own(&cluster.within(CLEAN_UP_WITHIN), &id).await;
        outcome.and(removed)?;
        step.done();
        Ok(())
    }
}

fn pod(id: Id, node: &str, image: &str) -> Object {
    let container = json!({
        "name": "loader",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", format!("trap 'exit 0' TERM; sleep {} & wait", LONGEST_LOAD.as_secs())],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "node", "mountPath": "/node", "readOnly": true}],
    });
    let spec = json!({
        "nodeName": node,
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": "node", "hostPath": {"path": "/"}}],
    });
    Object::new(id, json!({"spec": spec}))
}

async fn through_pod(cluster: &Connection, pod: Object, command: &[String], archive: &Path) -> Result<()> {
    let id = pod.id.clone();
    create(cluster, pod)
        .await
        .map_err(|error| error.finding(Reason::WriteFailed, "create the pod that loads images"))?;
    let view = health::pod_ready("the pod that loads images", id.clone()).discreet().met(cluster).await?;
    let handle =
        Handle::new(cluster, view.read::<Pod>(&id).context("the pod that loads images is gone")?.clone(), None);
    let words = Vec::from_iter(command.iter().map(String::as_str));
    let archive = tokio::fs::File::open(archive).await?;
    let loading = run_script(
        &handle,
        r#"exec chroot /node "$@""#,
        &words,
        tokio::io::BufReader::with_capacity(1 << 20, archive),
        tokio::io::sink(),
    );
    let loaded =
        tokio::time::timeout(LONGEST_LOAD, loading).await.context("the node did not finish loading the image")?;
    loaded.context("cannot load the packages' image; check that the disk has room")
}
