//! `up` for a local cluster: makes it, starts it again, or updates one that runs.

use std::{collections::BTreeMap, fs, net::TcpListener, os::fd::OwnedFd, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{
    containerd,
    containerd::load,
    logins, pki, ready,
    ready::logs,
    requirements,
    requirements::this_program_in_scope,
    teardown::{halt, remove},
};
use crate::{
    api::abilities::{DISK_GUARD, GATEWAY, GPU_SHARE, IMAGE_LOADER, KEEPS_FILES, PROCESS_GUARD},
    apply::{Report, mark_node},
    cluster::{
        abilities, access,
        disk::Disk,
        driver,
        driver::{Driver, Hardware},
        target::Target,
    },
    daemons::node::{
        cgroups::groups,
        folder::Folder,
        layout::{NODE_ADDRESS, PROXY_SETTINGS, REGISTRY_LOGINS},
        record::{NODE_REVISION, Process, Record},
    },
    finding::{Finding, Reason, adding},
    image::builtin::Builtin,
    sys::{
        child,
        child::Limit,
        cpus,
        cpus::{CpuSet, Efficiency},
        gpus, programs,
        progress::Activity,
        proxy,
        signal::Stop,
        state, variables,
        variables::variable,
    },
};

const CONTAINERD_RETURNS_WITHIN: Duration = Duration::from_secs(15);
const PODS_RETURN_WITHIN: Duration = Duration::from_secs(60);
const CERTIFICATE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

pub(crate) async fn up(target: &Target, hardware: Hardware, stop: &mut Stop) -> Result<Report> {
    driver::require(requirements::checks())?;
    let allowed = cpus::allowed()?;
    if let Some(cpus) = hardware.efficient.as_ref().filter(|cpus| !cpus.0.is_subset(&allowed.0)) {
        bail!("--efficient-cpus {cpus} names CPUs that are not available here; choose among {allowed}");
    }
    let mut report = Report::default();
    let (gpus, mig_gpus) = usable_gpus(&mut report)?;
    hardware.require_gpu_to_share(gpus > 0)?;
    let name = &target.cluster;
    let place = Folder::of(name)?;
    let folder = stop.or_interrupted(place.lock(target.timeout()), "nothing was changed").await?;
    let before = match folder.record()? {
        Some(record) => record,
        None => {
            // Access to an earlier cluster of this name, whose folder was deleted by hand, must not carry over.
            access::revoke(name)?;
            Record::new(name)
        }
    };
    let was_running = folder.init().is_some();
    let mut record = before.clone();
    record.online = hardware.online.unwrap_or(record.online);
    record.gpu_share = hardware.gpu_share.or(record.gpu_share).filter(|share| *share > 1);
    record.efficient_cpus = hardware.efficient.map(|cpus| cpus.to_string()).or(record.efficient_cpus);
    match requirements::outdated_services(&folder, name) {
        Some(outdated) => {
            let advice = format!("{}: {}: {}", outdated.name, outdated.detail, outdated.fix.unwrap_or_default());
            ensure!(record == before, "these flags take a restart, so nothing was changed\n{advice}");
            report.warn(advice);
        }
        None => {
            record.gpus = gpus;
            record.mig_gpus = mig_gpus;
            record.efficient_cpus = record.efficient_cpus.or(detected_among(&allowed));
        }
    }

    let mut warnings = Vec::new();
    let logins = if record.online { logins::of_user(&mut warnings)? } else { None };
    warnings.into_iter().for_each(|warning| report.warn(warning));

    let starting = bring_up(target, &folder, &before, &mut record, logins);
    let outcome = stop.or_interrupted(starting, "the cluster was not ready").await;
    if outcome.is_ok() && before.complete && !was_running {
        await_pods(target, &folder, stop, &mut report).await?;
    }
    let state = match outcome {
        Ok(changed) if was_running && !changed => "is already up",
        Ok(_) if was_running => "is updated",
        Ok(_) if before.complete => "is up again",
        Ok(_) => "is up",
        Err(error) => {
            // Before the removal frees the disk.
            let error = with_disk_as_cause(error);
            let left = match (before.complete, was_running) {
                (false, _) => remove(&folder).await.map(|()| "Nothing of the cluster is left")?,
                (true, false) => halt(&folder).await.map(|()| "The cluster is stopped and keeps its objects")?,
                (true, true) => "The cluster still runs; `k3d-gpu logs` shows its services' logs",
            };
            return Err(adding(error, &format!("\n{left}.")));
        }
    };
    if let Some(cpus) = &record.efficient_cpus
        && !groups::can_pin(&record.cgroups)
    {
        report.warn(format!(
            "the cluster has no cpuset controller, so sandboxes run on any core and not on {cpus} alone"
        ));
    }
    let of_access = access::grant(name, Driver::Local, &folder.read_kubeconfig()?)?;
    report.summary =
        Some(format!("cluster {name} {state}; its kubeconfig is {}{of_access}", place.kubeconfig().display()));
    Ok(report.with("kubeconfig", place.kubeconfig().to_string_lossy()))
}

/// So that the next command finds its sandbox running. A pod that does not come back is no fault of the cluster's.
async fn await_pods(target: &Target, folder: &Folder, stop: &mut Stop, report: &mut Report) -> Result<()> {
    let cluster = target.connect_to(&folder.read_kubeconfig()?)?.within(PODS_RETURN_WITHIN.min(target.timeout()));
    if let Err(error) = stop.or_interrupted(ready::pods_restarted(&cluster), "the cluster runs").await {
        report.warn(format!("not every pod runs again yet: {error:#}"));
    }
    Ok(())
}

/// On a disk that is too small the services fail or hang, each in its own way.
fn with_disk_as_cause(error: anyhow::Error) -> anyhow::Error {
    let Some(disk) =
        Disk::of_state_folder().filter(|disk| disk.is_short() && Reason::of(&error) != Reason::Interrupted)
    else {
        return error;
    };
    Finding::new(Reason::DiskFull, format!("{}, and try again.\nThe start failed: {error:#}", disk.complaint())).into()
}

fn detected_among(allowed: &CpuSet) -> Option<String> {
    let Efficiency::Cpus(found) = cpus::of_host() else { return None };
    let usable = CpuSet(&found.0 & &allowed.0);
    (!usable.0.is_empty()).then(|| usable.to_string())
}

/// How many there are, and the numbers of those that are left out.
fn usable_gpus(report: &mut Report) -> Result<(usize, Vec<usize>)> {
    let mut warnings = Vec::new();
    let all = driver::count_gpus(&mut warnings)?;
    let in_mig_mode = if all > 0 { gpus::in_mig_mode()? } else { Vec::new() };
    warnings.extend(in_mig_mode.iter().map(|gpu| {
        format!("GPU {gpu} is in MIG mode, so it is not offered; `nvidia-smi -i {gpu} -mig 0` makes it one GPU again")
    }));
    warnings.into_iter().for_each(|warning| report.warn(warning));
    let count = all.saturating_sub(in_mig_mode.len());
    if count > 0
        && let Err(error) = gpus::make_uvm_device()
    {
        report.warn(format!("CUDA will fail in sandboxes, as /dev/nvidia-uvm cannot be made: {error:#}"));
    }
    Ok((count, in_mig_mode))
}

/// Returns whether anything had to change.
async fn bring_up(
    target: &Target,
    folder: &Folder,
    before: &Record,
    record: &mut Record,
    logins: Option<Vec<u8>>,
) -> Result<bool> {
    let step = Activity::start("starting Kubernetes");
    let began = jiff::Timestamp::now();
    let running = folder.init();
    // The folder is k3d-gpu's only once it has a record.
    if running.is_none() {
        halt(folder).await?;
        folder.save(record)?;
    }
    let has_new_proxy = hand_to_node(folder, PROXY_SETTINGS, record.online.then(proxy_settings))?;
    let has_new_access = hand_to_node(folder, REGISTRY_LOGINS, logins)? || has_new_proxy;
    match &running {
        None => start(target, folder, record)?,
        Some(init) if record != before || has_new_access => {
            folder.save(record)?;
            reconfigure(target, folder, record, init).await?;
        }
        Some(_) => {}
    }
    let builtin = Builtin::of_this_binary()?;
    let import = async {
        if record.images.as_ref() != Some(&builtin.runtime) {
            while std::os::unix::net::UnixStream::connect(containerd::socket(folder)?).is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let folder = folder.clone();
            let builtin = builtin.clone();
            tokio::task::spawn_blocking(move || load(&folder, &builtin.images()?)).await??;
        }
        anyhow::Ok(())
    };
    let cluster =
        Target { timeout: Some(target.timeout()), ..target.clone() }.connect_to(&folder.read_kubeconfig()?)?;
    let ready = ready::node(&cluster, folder, record, before.gpus > 0, running.is_none().then_some(began));
    let (node, ()) = tokio::select! {
        both = async { tokio::try_join!(ready, import) } => both?,
        error = ready::failure(folder) => return Err(error),
    };
    let marked = mark_node(&cluster, &node, &marks_of(folder, record, &builtin)?).await?;
    record.images = Some(builtin.runtime);
    record.complete = true;
    if record != before {
        folder.save(record)?;
    }
    step.done();
    Ok(marked || record != before || has_new_access)
}

/// The labels and annotations that show what the node can do.
fn marks_of(folder: &Folder, record: &Record, builtin: &Builtin) -> Result<Value> {
    let pinned_to = record.efficient().filter(|_| groups::can_pin(&record.cgroups));
    let mut marks = abilities::cpu_marks(pinned_to.as_ref());
    let annotations = &mut marks["annotations"];
    json_patch::merge(annotations, &abilities::image_marks(builtin)["annotations"]);
    // Not a merge, which would drop each null that is to remove a mark.
    annotations[IMAGE_LOADER] = json!(containerd::loader_on_node(folder)?).to_string().into();
    annotations[GATEWAY] = json!(record.online.then_some(NODE_ADDRESS));
    annotations[GPU_SHARE] = json!(record.gpu_share.map(|share| share.to_string()));
    if !record.has_outdated_services() {
        annotations[DISK_GUARD] = "true".into();
        annotations[PROCESS_GUARD] = "true".into();
        annotations[KEEPS_FILES] = json!((folder.snapshotter() == "overlayfs").then_some("true"));
    }
    Ok(marks)
}

/// The first process restarts containerd, and until kubelet has found the new one no command can run in a pod.
async fn reconfigure(target: &Target, folder: &Folder, record: &Record, init: &Process) -> Result<()> {
    let socket = containerd::socket(folder)?;
    let made_at = || socket.metadata().and_then(|socket| socket.modified()).ok();
    let old = made_at();
    init.signal(Signal::SIGHUP);
    let cluster = target.connect_to(&folder.read_kubeconfig()?)?.within(CONTAINERD_RETURNS_WITHIN);
    // kubelet asks containerd afresh for this.
    let statistics = format!("/api/v1/nodes/{}/proxy/stats/summary?only_cpu_and_memory=true", record.node());
    let is_back = async {
        while made_at().is_none_or(|new| Some(new) == old) || cluster.fetch(&statistics).await.is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    // If it does not come back, the wait for the node says why.
    let _ = tokio::time::timeout_at(cluster.deadline, is_back).await;
    Ok(())
}

fn start(target: &Target, folder: &Folder, record: &mut Record) -> Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", record.port)).or_else(|_| TcpListener::bind("127.0.0.1:0"))?;
    record.port = listener.local_addr()?.port();
    record.node_revision = NODE_REVISION;
    folder.save(record)?;
    pki::prepare(folder, &target.own_context(), record.port)?;
    fs::create_dir_all(folder.join("log"))?;
    let log = fs::File::create(folder.log("init"))?;
    let mut launcher = this_program_in_scope(&record.name)?;
    launcher
        .args(["local", "launch"])
        .current_dir(folder.join("."))
        .stdin(OwnedFd::from(listener))
        .stdout(log.try_clone()?)
        .stderr(log);
    launcher
        .env_clear()
        .env("PATH", programs::search_path())
        .env(variables::TOOLS.name(), std::path::absolute(programs::tools())?);
    launcher.env(variables::SYSROOT.name(), std::path::absolute(variables::sysroot())?);
    let launched = child::status(&mut launcher, Limit::Query)?.success();
    ensure!(launched, "cannot start the cluster: {}", logs(folder, Some("init"), 5)?.trim());
    // Only the launcher knows where it was placed, and it has added its cgroups.
    *record = folder.record()?.context("the state folder was emptied")?;
    Ok(())
}

/// The user's settings for proxies and certificates.
fn proxy_settings() -> Vec<u8> {
    let names = proxy::VARIABLES.into_iter().chain(CERTIFICATE_VARIABLES);
    json!(BTreeMap::from_iter(names.filter_map(|name| Some((name, variable(name)?))))).to_string().into_bytes()
}

/// Returns whether `content` has changed. It may hold a password, so it goes by a private file, and to no service that does
/// not need it.
fn hand_to_node(folder: &Folder, name: &str, content: Option<Vec<u8>>) -> Result<bool> {
    let file = folder.join(name);
    if fs::read(&file).ok() == content {
        return Ok(false);
    }
    content.map_or_else(|| state::remove_if_there(&file), |content| state::write_private(&file, content))?;
    Ok(true)
}
