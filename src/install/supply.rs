//! Gets the images of pools with packages, and the gateway's, into the cluster, before any of their objects is written.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};

use super::{gateway, loader::Loader, options::Options, outlook::Outlook, setup::Install};
use crate::{
    api::{self, PROFILE_NAMESPACE, SandboxTemplate, keys},
    apply::{converge::Mode, plan::Plan},
    cluster::abilities::Abilities,
    finding::{Finding, Reason},
    host::invocation::quoted,
    image::{
        archive::{self, Image},
        builtin::{self, Builtin},
        cache, packages,
    },
    k8s::{
        connection::Connection,
        kinds,
        meta::Meta,
        object::Object,
        pod::{ContainerFacts, PodFacts, StatusFacts},
        source::{Detail, Source},
        view::View,
    },
    process::signal::Stop,
    profile::{flags::Remote, pool_file::PoolFile, wanted::WantedPool},
};

/// Returns a refusal if the run cannot go on. A dry run installs the packages too, and loads nothing.
pub(super) async fn images(install: &Install, options: &Options, mode: Mode, stop: &mut Stop) -> Result<Option<Plan>> {
    let Some(file) = &install.profile.file else { return Ok(None) };
    let cluster = &install.cluster;
    let mut lacking = lacking_images(cluster, &file.pools).await?;
    if lacking.is_empty() {
        return Ok(None);
    }
    // Installing may take minutes, so a refusal comes first.
    let outlook = Outlook::of(install, options).await?;
    if is_refusal(&outlook.plan) {
        return Ok(Some(outlook.plan));
    }
    let Some(loader) = Loader::of(cluster, &outlook.abilities) else {
        lacking.retain(|pool| !is_on_every_node(pool, &outlook.abilities));
        return Ok(cannot_load(&cluster.name, file, &lacking));
    };
    let images: Vec<_> =
        lacking.iter().map(|pool| packages::image(&pool.name, &pool.packages)).collect::<Result<_>>()?;
    if mode == Mode::Execute {
        load(cluster, &loader, &images, stop).await?;
    }
    Ok(None)
}

/// For a k3d cluster that runs upstream's images. Its nodes are not marked, so its pools go on running those.
pub(super) async fn gateway_image(
    install: &Install,
    options: &mut Options,
    mode: Mode,
    stop: &mut Stop,
) -> Result<Option<Plan>> {
    let cluster = install.cluster.clone();
    if options.gateway_image.is_some() || !cfg!(target_os = "linux") || !needs_gateway(install, options).await? {
        return Ok(None);
    }
    let abilities = Abilities::read(&cluster).await?;
    if abilities.builtin().is_some() || !abilities.is_k3d() {
        return Ok(None);
    }
    let Some(loader) = Loader::of(&cluster, &abilities) else { return Ok(None) };
    let builtin = Builtin::of_this_binary()?;
    let running = cluster.get(&api::gateway_id(&kinds::DEPLOYMENT), Detail::Whole).await?;
    let running = running.as_ref().and_then(gateway::image_of);
    if running.is_some_and(|image| image == builtin.runtime || !builtin::is_runtime(&image)) {
        return Ok(None);
    }
    options.gateway_image = Some(builtin.runtime.clone());
    let plan = Outlook::of(install, options).await?.plan;
    if is_refusal(&plan) {
        return Ok(Some(plan));
    }
    if mode == Mode::Execute {
        let [_, _, runtime] = builtin.images()?;
        load(&cluster, &loader, &[runtime], stop).await?;
    }
    Ok(None)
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

fn is_refusal(plan: &Plan) -> bool {
    plan.steps.is_empty() && !plan.problems.is_empty()
}

async fn load(cluster: &Connection, loader: &Loader, images: &[Image], stop: &mut Stop) -> Result<()> {
    let scratch = cache::scratch().context("cannot create a temporary folder; check TMPDIR")?;
    let path = scratch.path().join("images.tar");
    archive::write(images, &mut std::fs::File::create(&path)?)
        .with_context(|| format!("cannot write {}", path.display()))?;
    loader.load(&cluster.within(cluster.timeout()), &path, stop).await
}

/// An image was loaded before any template named it, and `image rm` leaves it while one does. A pod shows if it is gone
/// all the same.
async fn lacking_images<'a>(cluster: &Connection, pools: &'a [WantedPool]) -> Result<Vec<&'a WantedPool>> {
    let mut lacking = Vec::from_iter(pools.iter().filter(|pool| !pool.packages.is_empty()));
    if lacking.is_empty() {
        return Ok(lacking);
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
    lacking.retain(|pool| pool.image.as_deref().is_some_and(|image| !is_named(image) || is_missed(image)));
    Ok(lacking)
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
