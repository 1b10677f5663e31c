//! `up` for a k3d cluster: creates it or starts it, and leaves nothing of a creation that failed.

use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    add_ons, config, docker,
    docker::Engine,
    files,
    files::{failure_log_path, kubeconfig_path},
    listed::{Listed, find},
    network, program,
    program::k3d,
    requirements,
    teardown::Creation,
};
use crate::{
    api::abilities::FOLDERS,
    apply::Report,
    cluster::{
        abilities::Abilities,
        access, driver,
        driver::{Driver, Hardware},
        target::Target,
    },
    finding::{Reason, adding},
    sys::{
        child::Limit, cpus, cpus::Efficiency, invocation, programs, progress::Activity, signal, signal::Stop, state,
        variables, variables::variable,
    },
};

const DEFAULT_START_SECONDS: u64 = 300;
/// k3d's entry point fills a dead node's log with its own retries, so the cause lies far from the end.
const SAVED_LINES: usize = 2000;
const SHOWN_LINES: usize = 5;

pub(crate) async fn up(target: &Target, hardware: Hardware, stop: &mut Stop) -> Result<Report> {
    driver::require(requirements::checks())?;
    let engine = Engine::read()?;
    if let Some((asked, available)) = hardware.efficient.as_ref().zip(engine.cpus()) {
        let why =
            format!("--efficient-cpus {asked} names CPUs that are not available to Docker; choose among {available}");
        ensure!(asked.0.is_subset(&available.0), why);
    }
    let name = &target.cluster;
    let _lock = stop.or_interrupted(files::lock(target), "nothing was changed").await?;
    let listed = find(name, Limit::Query)?;
    listed.iter().try_for_each(Listed::require_ours)?;
    let mut warnings = Vec::new();
    let nvidia = uses_gpu(&engine, listed.as_ref(), &mut warnings)?;
    hardware.require_gpu_to_share(nvidia)?;
    let limit = format!("{}s", target.timeout.map_or(DEFAULT_START_SECONDS, |timeout| timeout.as_secs().max(1)));
    let mut folders = listed.as_ref().map_or_else(|| config::volumes(variable), |it| Ok(it.volumes.clone()))?;
    // The others are Docker's own volumes.
    folders.retain(|volume| volume.starts_with('/'));
    let state = match listed {
        None => create(name, nvidia, &limit, &engine).map(|()| "is up")?,
        Some(listed) if listed.running => "is already up",
        Some(_) => start(name, &limit).map(|()| "is up again")?,
    };
    Creation::finish(name)?;
    state::remove_if_there(&failure_log_path(name)?)?;

    let path = kubeconfig_path(name)?;
    let kubeconfig = program::kubeconfig(name, Limit::Query)?;
    state::write_private(&path, &kubeconfig)?;
    let of_access = access::grant(name, Driver::K3d, &kubeconfig)?;
    if variables::merges_kubeconfig() {
        let merge = ["kubeconfig", "merge", name, "--kubeconfig-merge-default", "--kubeconfig-switch-context=false"];
        program::run(&mut k3d(&merge)?, Limit::Query, "merge the kubeconfig")?;
    }
    // A virtual machine's CPUs are not tied to any of this one's.
    let detected = match cpus::of_host() {
        Efficiency::Cpus(cpus) if engine.shares_this_kernel() => Some(cpus),
        _ => None,
    };
    let cluster = target.connect_to(&kubeconfig)?;
    let mut report = add_ons::install(&cluster, nvidia, hardware, detected, stop).await?;
    if report.succeeded() && !folders.is_empty() {
        let marks = json!({"annotations": {FOLDERS: json!(folders).to_string()}});
        Abilities::read(&cluster).await?.mark_nodes(&cluster, &marks).await?;
    }
    if report.succeeded() {
        warnings.extend(network::keep_machine_address(name, &cluster).await?);
    }
    warnings.into_iter().for_each(|warning| report.warn(warning));
    report.summary =
        report.succeeded().then(|| format!("cluster {name} {state}; its kubeconfig is {}{of_access}", path.display()));
    Ok(report.with("kubeconfig", path.to_string_lossy()))
}

/// A cluster is of use without its GPU, so whatever is in the way of that is only a warning.
fn uses_gpu(engine: &Engine, listed: Option<&Listed>, warnings: &mut Vec<String>) -> Result<bool> {
    if variables::vendor_choice("nvidia") == Some(true) {
        return Ok(true);
    }
    if driver::count_gpus(warnings)? == 0 {
        return Ok(false);
    }
    let why_not = match (listed, engine.why_no_gpu()) {
        (Some(listed), _) if listed.has_gpu => return Ok(true),
        (None, None) => return Ok(true),
        (_, Some(why)) => format!("{why}. K3D_GPU_VENDORS=nvidia,hybrid tries all the same"),
        (Some(listed), None) => {
            let [down, up] = ["down", "up"].map(|verb| invocation::as_now(verb, &listed.name));
            format!("it was created without one. `{down} && {up}` replaces it, and all that is in it")
        }
    };
    warnings.push(format!("the cluster has no GPU, as {why_not}; K3D_GPU_VENDORS=auto,-nvidia silences this"));
    Ok(false)
}

fn create(name: &str, nvidia: bool, limit: &str, engine: &Engine) -> Result<()> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let proxies = network::proxy_variables(engine)?;
    let names = Vec::from_iter(proxies.iter().map(|(name, _)| *name));
    let settings = config::settings(name, port, nvidia, limit, &names, variable)?;
    let mut file = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    file.write_all(&serde_json::to_vec_pretty(&settings)?)?;
    let mut command = k3d(&["cluster", "create", "--config", &file.path().to_string_lossy()])?;
    command.envs(proxies.iter().map(|(name, value)| (format!("{}{name}", config::FOR_NODE), value)));

    // Access to an earlier cluster of this name, which was deleted with k3d, must not carry over.
    access::revoke(name)?;
    let creation = Creation::begin(name)?;
    let step = Activity::start("k3d cluster create");
    let Err(error) = program::run(&mut command, Limit::Work, &format!("create cluster {name}")) else {
        step.done();
        return Ok(());
    };
    drop(step);
    signal::forget();
    let error = with_node_log(error, name);
    let _step = Activity::start("removing what k3d had made");
    let left = match creation.roll_back(name, Limit::CleanUp) {
        Ok(()) => "Nothing of the cluster is left".into(),
        Err(_) => format!("`k3d-gpu {}` removes what k3d had made", invocation::on_cluster("down", name)),
    };
    Err(adding(error, &format!("\n{left}.")))
}

fn start(name: &str, limit: &str) -> Result<()> {
    let step = Activity::start("k3d cluster start");
    let mut command = k3d(&["cluster", "start", name, "--timeout", limit])?;
    program::run(&mut command, Limit::Work, &format!("start cluster {name}"))
        .map_err(|error| with_node_log(error, name))?;
    step.done();
    Ok(())
}

/// Saves the node's log, which would go with the node, and adds its most telling lines to the error.
fn with_node_log(error: anyhow::Error, name: &str) -> anyhow::Error {
    if Reason::of(&error) == Reason::Interrupted {
        return error;
    }
    let listed = find(name, Limit::CleanUp).ok().flatten().filter(|listed| listed.marked);
    let log = listed.and_then(|listed| docker::node_log(&listed, SAVED_LINES, Limit::CleanUp).ok());
    let Some(log) = log.filter(|log| !log.trim().is_empty()) else { return error };
    let errors = program::errors_in(&log);
    let telling = if errors.is_empty() { log.clone() } else { errors.join("\n") };
    let mut more = format!("\nThe node said:\n{}", programs::last_lines(&telling, SHOWN_LINES));
    if failure_log_path(name).and_then(|path| state::write_private(&path, &log)).is_ok() {
        more += &format!(
            "\n`k3d-gpu {}` shows its log.",
            invocation::on_cluster(&format!("logs --tail {SAVED_LINES}"), name)
        );
    }
    adding(error, &more)
}
