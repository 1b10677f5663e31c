//! `up` for a k3d cluster: creates it or starts it, and leaves nothing of a creation that failed.

use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    add_ons, config, docker, files,
    files::{failure_log_path, kubeconfig_path},
    listed::find,
    program,
    program::k3d,
    requirements,
    teardown::Creation,
};
use crate::{
    apply::Report,
    cluster::{
        access, driver,
        driver::{Driver, Hardware},
        target::Target,
    },
    finding::{Reason, adding},
    sys::{
        child,
        child::Limit,
        cpus,
        cpus::{CpuSet, Efficiency},
        gpus, invocation, programs,
        programs::Version,
        progress::Activity,
        signal,
        signal::Stop,
        state, variables,
        variables::variable,
    },
};

const DEFAULT_START_SECONDS: u64 = 300;
/// k3d's entry point fills a dead node's log with its own retries, so the cause lies far from the end.
const SAVED_LINES: usize = 2000;
const SHOWN_LINES: usize = 5;

pub(crate) async fn up(target: &Target, hardware: Hardware, stop: &mut Stop) -> Result<Report> {
    driver::require(requirements::checks())?;
    hardware.efficient.iter().try_for_each(require_cpus)?;
    let nvidia = has_nvidia()?;
    hardware.require_gpu_to_share(nvidia)?;
    let name = &target.cluster;
    let _lock = stop.or_interrupted(files::lock(target), "nothing was changed").await?;
    let limit = format!("{}s", target.timeout.map_or(DEFAULT_START_SECONDS, |timeout| timeout.as_secs().max(1)));
    let state = match find(name, Limit::Query)? {
        None => create(name, nvidia, &limit).map(|()| "is up")?,
        Some(listed) => {
            listed.require_ours()?;
            if listed.running { "is already up" } else { start(name, &limit).map(|()| "is up again")? }
        }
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
    let detected = if let Efficiency::Cpus(cpus) = cpus::of_host() { Some(cpus) } else { None };
    let mut report = add_ons::install(&target.connect_to(&kubeconfig)?, nvidia, hardware, detected, stop).await?;
    report.summary =
        report.succeeded().then(|| format!("cluster {name} {state}; its kubeconfig is {}{of_access}", path.display()));
    Ok(report.with("kubeconfig", path.to_string_lossy()))
}

fn require_cpus(asked: &CpuSet) -> Result<()> {
    let here = cpus::online(&variables::sysroot()).or_else(|| cpus::online("/".as_ref()));
    let available = match docker::cpu_count() {
        Err(error) if child::was_cut_short(&error) => return Err(error),
        Err(_) => here,
        // Only this machine's own list shows the gaps that offline CPUs leave.
        Ok(count) if here.as_ref().is_some_and(|here| here.0.len() == count) => here,
        Ok(count) => format!("0-{}", count.saturating_sub(1)).parse().ok(),
    };
    if let Some(available) = available {
        let all_exist = asked.0.is_subset(&available.0);
        ensure!(
            all_exist,
            "--efficient-cpus {asked} names CPUs that are not available to Docker; choose among {available}"
        );
    }
    Ok(())
}

fn has_nvidia() -> Result<bool> {
    match gpus::ask_driver() {
        Ok(gpus) => Ok(!gpus.is_empty() || variables::vendor_choice("nvidia") == Some(true)),
        Err(error) if Reason::of(&error) == Reason::Interrupted => Err(error),
        Err(error) => Err(adding(error, "; repair the driver, or set K3D_GPU_VENDORS=auto,-nvidia to go without")),
    }
}

fn create(name: &str, nvidia: bool, limit: &str) -> Result<()> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut settings = config::settings(name, port, nvidia, limit, variable)?;
    if Version::of("k3d")?.is_some_and(|version| version < config::FIRST_K3D_WITH_FILES) {
        json_patch::merge(&mut settings, &json!({"files": null}));
    }
    let mut file = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    file.write_all(&serde_json::to_vec_pretty(&settings)?)?;
    let mut command = k3d(&["cluster", "create", "--config", &file.path().to_string_lossy()])?;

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
