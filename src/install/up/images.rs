//! Makes the images of pools with packages or a setup, and loads them and the built-in one into the cluster, before any of
//! their objects is written.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};

use super::{loader::Loader, options::Options, setup, setup::Setup, snapshot::Snapshot, validate, volumes};
use crate::{
    api,
    api::{PROFILE_NAMESPACE, SandboxTemplate, keys},
    apply::{Mode, Plan, Report},
    cluster::abilities::Abilities,
    finding::{Finding, Reason, reworded},
    id::Id,
    image::{archive, archive::Image, builtin::Builtin, cache, derived, packages},
    install::observe::Install,
    k8s::{Connection, ContainerExt, ContainerStatusExt, Object, PodExt, Source, View, kinds},
    ownership::image_of,
    pool,
    pool::{file::PoolFile, wanted::WantedPool},
    sandbox::{
        changes::{Changes, Listing},
        handle::Handle,
    },
    sys::{
        invocation::{quoted, user_name},
        progress::say,
        signal::Stop,
    },
};

const UNCHANGED: &str = "no pool was changed";

/// Loads the built-in image if the gateway or the router needs it on a k3d cluster that runs upstream's, and returns its
/// name. The nodes are not marked, so the pools go on running upstream's. A dry run loads nothing.
pub(super) async fn load_builtin(
    install: &Install,
    options: &Options,
    mode: Mode,
    stop: &mut Stop,
) -> Result<Option<String>> {
    let cluster = &install.cluster;
    if options.gateway_image.is_some() || !cfg!(target_os = "linux") {
        return Ok(None);
    }
    let abilities = Abilities::read(cluster).await?;
    let lacks_it = abilities.builtin().is_none() && abilities.is_k3d();
    let Some(loader) = lacks_it.then(|| Loader::of(cluster, &abilities)).flatten() else { return Ok(None) };
    let builtin = Builtin::of_this_binary()?;
    let options = Options { loaded_image: Some(builtin.runtime.clone()), ..options.clone() };
    let Snapshot { live, plan, .. } = Snapshot::of(install, &options).await?;
    let is_new_to = |id: Id| {
        let runs_it = |deployment: &Object| deployment.id == id && image_of(deployment) == builtin.runtime;
        validate::written(&plan).any(runs_it) && !live.object(&id).is_some_and(runs_it)
    };
    let is_for_gateway = is_new_to(api::gateway_id(&kinds::DEPLOYMENT));
    // A plan with problems writes nothing. It refuses, and is to give the same reasons again; or it waits, and may then need it.
    if plan.is_refusal() || mode == Mode::DryRun {
        return Ok(options.loaded_image);
    } else if plan.problems.is_empty() && !is_for_gateway && !is_new_to(api::router_deployment()) {
        return Ok(None);
    }
    let loading = async {
        let [_, _, runtime] = builtin.images()?;
        load_with(&loader, |file| archive::write(&[runtime], file)).await
    };
    let loaded = stop.or_interrupted(loading, UNCHANGED).await;
    loader.close().await?;
    match loaded {
        // Nobody has asked for the router, so all else goes on without it.
        Err(error) if !is_for_gateway && Reason::of(&error) != Reason::Interrupted => {
            say(format!(
                "warning: the SDK's router is not installed, but `k3d-gpu sandbox proxy` can stand in: {error:#}"
            ));
            Ok(None)
        }
        loaded => loaded.map(|()| options.loaded_image),
    }
}

/// Names the image of each pool that has a setup. That depends on the cluster, which may have imported another base.
pub(super) async fn name_images(install: &mut Install) -> Result<()> {
    let pools = install.profile.file.iter_mut().flat_map(|file| &mut file.pools);
    let pools = Vec::from_iter(pools.filter(|pool| pool.needs_setup()));
    if !pools.is_empty() {
        let abilities = Abilities::read(&install.cluster).await?;
        for pool in pools {
            pool.image = Some(pool::setup::image_name(pool, &pool::setup::digest(pool)?, &abilities)?);
        }
    }
    Ok(())
}

/// The report has what had to be installed for a setup to run, or else why the run cannot go on. A dry run installs wheels
/// on this machine too, runs no setup, and loads nothing.
pub(super) async fn load(install: &Install, options: &Options, mode: Mode, stop: &mut Stop) -> Result<Report> {
    let (cluster, pools) = (&install.cluster, install.profile.file_pools());
    let (mut missing, new_folders) =
        tokio::try_join!(missing_images(cluster, pools), volumes::new_folders(cluster, pools))?;
    if missing.is_empty() && new_folders.is_empty() {
        return Ok(Report::default());
    }
    // Installing may take minutes, so a refusal comes first.
    let Snapshot { plan, abilities, .. } = Snapshot::of(install, options).await?;
    if plan.is_refusal() {
        return Ok(Report::of_dry_run(plan));
    }
    if let Some(refusal) = validate::refusal_by_pod_security(cluster, &plan).await {
        return Ok(Report::of_dry_run(refusal));
    }
    let Some(loader) = Loader::of(cluster, &abilities) else {
        missing.retain(|pool| !is_on_every_node(pool, &abilities));
        let refusal = install.profile.file.as_ref().and_then(|file| cannot_load(&cluster.name, file, &missing));
        return Ok(refusal.map(Report::of_dry_run).unwrap_or_default());
    };
    let loading = async {
        if mode == Mode::Execute && abilities.is_local() {
            stop.or_interrupted(volumes::require_visible(&loader, &new_folders), UNCHANGED).await?;
        }
        let builds: Vec<_> = missing.iter().map(|pool| Build::of(pool, &abilities)).collect::<Result<_>>()?;
        if mode == Mode::DryRun {
            return Ok(Report::default());
        }
        let images = Vec::from_iter(builds.iter().filter_map(|build| build.made_here.clone()));
        if !images.is_empty() {
            stop.or_interrupted(load_with(&loader, |file| archive::write(&images, file)), UNCHANGED).await?;
        }
        let mut report = Report::default();
        for setup in builds.iter().filter_map(|build| build.setup.as_ref()) {
            let node = abilities.nodes.first().map_or("", |node| node.text("/status/nodeInfo/architecture"));
            let made = setup
                .in_sandbox(install, options, stop, async |sandbox| add_layer(setup, sandbox, &loader, node).await);
            let made = made.await?;
            report = Report { changes: [report.changes, made.changes].concat(), ..made };
            if !report.succeeded() {
                break;
            }
        }
        anyhow::Ok(report)
    };
    let outcome = loading.await;
    let closed = loader.close().await;
    outcome.and_then(|report| closed.map(|()| report))
}

/// What it takes to make one pool's image.
struct Build<'a> {
    /// The pool's image, or else the one that its setup starts from, unless the nodes have that.
    made_here: Option<Image>,
    setup: Option<Setup<'a>>,
}

impl<'a> Build<'a> {
    fn of(pool: &'a WantedPool, abilities: &Abilities) -> Result<Self> {
        if let Some(base) = &pool.base_image {
            return Ok(Self { made_here: None, setup: Some(Setup::new(pool, base.clone(), true)?) });
        }
        let with_wheels = if pool.packages.is_empty() { None } else { packages::image(&pool.name, &pool.packages)? };
        if let Some(image) = with_wheels {
            let setup = (!pool.setup.is_empty()).then(|| Setup::new(pool, image.name.clone(), false)).transpose()?;
            return Ok(Self { made_here: Some(image), setup });
        }
        let builtin = Builtin::of_this_binary()?;
        let is_on_nodes = abilities.builtin().is_some_and(|images| images == builtin);
        let made_here = (!is_on_nodes).then(|| builtin.images()).transpose()?.map(|[_, _, runtime]| runtime);
        Ok(Self { made_here, setup: Some(Setup::new(pool, builtin.runtime, true)?) })
    }
}

async fn load_with(loader: &Loader, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let scratch = cache::scratch().context("cannot create a temporary folder; check TMPDIR")?;
    let path = scratch.path().join("images.tar");
    write(&mut File::create(&path)?).with_context(|| format!("cannot write {}", path.display()))?;
    loader.load(&path).await
}

/// The sandbox is needed also if the layer is cached, as it has made the node pull the base.
async fn add_layer(setup: &Setup<'_>, sandbox: &Handle, loader: &Loader, architecture: &str) -> Result<()> {
    let base =
        loader.image_of(sandbox, architecture).await.context("cannot read the image that the setup starts from")?;
    let digest = pool::setup::digest(setup.pool)?;
    let layer = match base.cached_layer(&digest) {
        Some(layer) => layer,
        None => {
            let before = Listing::of(sandbox).await?;
            setup.run(sandbox).await?;
            let changes = Changes::of(sandbox, Some(&before)).await?;
            ensure!(pool::setup::digest(setup.pool)? == digest, "a volume changed during the setup; run this again");
            base.new_layer(&digest, changes.archive()?, &changes.deleted_since(&before))?
        }
    };
    let name = setup.pool.image.as_deref().unwrap_or_default();
    load_with(loader, |file| base.write_with(&layer, name, file)).await
}

/// A pool's image as a whole, for a registry. `connect` is called only if that takes a sandbox.
pub(crate) async fn build(
    pool: &WantedPool,
    connect: impl FnOnce() -> Result<Install>,
    stop: &mut Stop,
) -> Result<Result<Image, Report>> {
    let mut build = Build::of(pool, &Abilities::default())?;
    let Some(setup) = build.setup else { return build.made_here.map(Ok).context("there is nothing to build") };
    // A sandbox does not show the built-in image's entry point and user.
    let builtins = build.made_here.as_ref().map(|base| base.config.clone());
    let why = "has a setup, an image or a package with no wheel, so it is built in a sandbox";
    let install =
        connect().map_err(|error| reworded(error, |cause| format!("pool {} {why}, but {cause}", pool.name)))?;
    let abilities = Abilities::read(&install.cluster).await?;
    if let Some(base) =
        build.made_here.take().filter(|base| abilities.builtin().is_none_or(|it| it.runtime != base.name))
    {
        let advice = "so name an `image` that it can pull, or build this on a cluster from `k3d-gpu up`";
        let loader = Loader::of(&install.cluster, &abilities);
        let loader =
            loader.with_context(|| format!("{} cannot get the built-in image, {advice}", install.cluster.name))?;
        let loaded = stop.or_interrupted(load_with(&loader, |file| archive::write(&[base], file)), UNCHANGED).await;
        loader.close().await.and(loaded)?;
    }
    // It installs no controller beside another installer's.
    let adopt = install.owner().await?.details["owner"] == "other";
    let options = Options { adopt, wait: true, user: user_name(), ..Options::default() };
    let name = pool::setup::exported_name(pool, &abilities)?;
    let mut image = None;
    let export = async |sandbox: &Handle| {
        setup.run(sandbox).await?;
        let all = Changes::of(sandbox, Some(&Listing::default())).await?;
        let config = builtins.unwrap_or(setup::configuration_of(sandbox).await?);
        image = Some(derived::flat(name, config, all.archive()?)?);
        Ok(())
    };
    let report = setup.in_sandbox(&install, &options, stop, export).await?;
    Ok(image.ok_or(report))
}

/// An image was loaded before any template named it, and `image rm` leaves it while one does. A pod shows if it is gone
/// all the same.
async fn missing_images<'a>(cluster: &Connection, pools: &'a [WantedPool]) -> Result<Vec<&'a WantedPool>> {
    let mut missing = Vec::from_iter(pools.iter().filter(|pool| pool.needs_image_built()));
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
        Finding::about(&api::POOL.at(PROFILE_NAMESPACE, &pool.name), Reason::Unhealthy, "it needs an image of its own")
    };
    let mut plan =
        Plan::refusal(format!("k3d-gpu cannot load images into {cluster}"), pools.iter().map(problem).collect());
    let path = quoted(&file.path.to_string_lossy());
    let builds = pools.iter().map(|pool| format!("k3d-gpu image build -f {path} {0} -o {0}.tar", pool.name));
    plan = plan.way_out(
        Vec::from_iter(builds).join(" && "),
        "then push it to your registry, and name it as image in place of packages and setup",
    );
    Some(plan)
}
