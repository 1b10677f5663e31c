//! The `local` driver: upstream's etcd, Kubernetes and containerd under a small supervisor, in namespaces of their own.

pub mod agent;
mod cgroups;
mod containerd;
mod folder;
pub mod images;
pub mod init;
pub mod namespaces;
pub mod network;
mod oci;
mod pki;
mod process;
mod ready;
mod services;

use std::{fs, net::TcpListener, os::fd::OwnedFd, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

pub use containerd::{EFFICIENT_CLASS, NVIDIA_CLASS};
pub use folder::Folder;
use folder::Record;
pub use oci::Image;

use super::{Target, abilities, doctor};
use crate::{
    apply::Report,
    finding::{Finding, Reason},
    host::{self, cpus::Efficiency, cpuset::CpuSet, programs},
    progress::Step,
    signal::Stop,
};

/// Where the cluster's own processes see its state folder.
const INSIDE: &str = "/run/k3d-gpu";

pub use cgroups::check as check_cgroups;

pub async fn up(target: &Target, efficient: Option<CpuSet>, stop: &mut Stop) -> Result<Report> {
    doctor::require(doctor::local_driver())?;
    let allowed = process::allowed_cpus()?;
    if let Some(cpus) = efficient.as_ref().filter(|cpus| !cpus.0.is_subset(&allowed.0)) {
        bail!("--efficient-cpus {cpus} names CPUs that are not available here; choose among {allowed}");
    }
    let folder = Folder::of(&target.cluster)?;
    let _lock =
        tokio::select! { lock = folder.lock(target.timeout()) => lock?, _ = stop.received() => bail!(interrupted()) };
    let mut report = Report::default();
    let mut record = folder.record()?.unwrap_or_else(|| Record::new(&target.cluster));
    let (before, was_running) = (record.clone(), folder.init().is_some());
    record.efficient_cpus = efficient.map(|cpus| cpus.to_string()).or(record.efficient_cpus);
    if let (None, Efficiency::Cpus(found)) = (&record.efficient_cpus, host::cpus::of_host()) {
        record.efficient_cpus =
            Some(CpuSet(&found.0 & &allowed.0)).filter(|cpus| !cpus.0.is_empty()).map(|cpus| cpus.to_string());
    }
    let gpus = host::gpus::detect().inspect_err(|why| report.warn(format!("no GPU is offered: {why}")));
    record.gpus = gpus.map_or(0, |gpus| gpus.len());

    let outcome = tokio::select! {
        outcome = bring_up(target, &folder, &before, &mut record) => outcome,
        _ = stop.received() => Err(interrupted().into()),
    };
    let name = &target.cluster;
    let state = match outcome {
        Ok(changed) if was_running && !changed => "is already up",
        Ok(_) if was_running => "is updated",
        Ok(_) if before.complete => "is up again",
        Ok(_) => "is up",
        Err(error) => {
            let left = match (before.complete, was_running) {
                (false, _) => remove(&folder).await.map(|()| "Nothing of the cluster is left")?,
                (true, false) => halt(&folder).await.map(|()| "The cluster is stopped and keeps its objects")?,
                (true, true) => "The cluster still runs; `k3d-gpu logs` shows its services' logs",
            };
            let finding = Finding::from(error);
            bail!(Finding { evidence: format!("{}\n{left}.", finding.evidence), ..finding });
        }
    };
    report.summary = Some(format!("cluster {name} {state}; its kubeconfig is {}", folder.kubeconfig().display()));
    Ok(report.with("kubeconfig", folder.kubeconfig().to_string_lossy()))
}

fn interrupted() -> Finding {
    Finding::new(Reason::Interrupted, "interrupted")
}

/// Returns whether anything had to change.
async fn bring_up(target: &Target, folder: &Folder, before: &Record, record: &mut Record) -> Result<bool> {
    let step = Step::start("starting Kubernetes");
    let (began, running) = (jiff::Timestamp::now(), folder.init());
    match &running {
        None => start(target, folder, record).await?,
        Some(init) if record != before => {
            folder.save(record)?;
            init.signal(Signal::SIGHUP);
        }
        Some(_) => {}
    }
    let builtin = images::Builtin::of_this_binary()?;
    let import = async {
        if record.images.as_ref() != Some(&builtin.runtime) {
            while std::os::unix::net::UnixStream::connect(containerd::socket(folder)?).is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let (folder, builtin) = (folder.clone(), builtin.clone());
            tokio::task::spawn_blocking(move || load(&folder, &builtin.images()?)).await??;
        }
        anyhow::Ok(())
    };
    let cluster = Target { timeout: Some(target.timeout()), ..target.at(folder.kubeconfig()) }.connect()?;
    let ready = ready::node(&cluster, folder, record, running.is_none().then_some(began));
    let (node, ()) = tokio::select! {
        both = async { tokio::try_join!(ready, import) } => both?,
        error = ready::failure(folder) => return Err(error),
    };
    let mut marks = abilities::cpu_marks(record.efficient().as_ref());
    json_patch::merge(&mut marks, &abilities::image_marks(&builtin));
    let marked = abilities::record(&cluster, &node, &marks).await?;
    (record.images, record.complete) = (Some(builtin.runtime), true);
    if record != before {
        folder.save(record)?;
    }
    step.done();
    Ok(marked || record != before)
}

async fn start(target: &Target, folder: &Folder, record: &mut Record) -> Result<()> {
    halt(folder).await?;
    let listener = TcpListener::bind(("127.0.0.1", record.port)).or_else(|_| TcpListener::bind("127.0.0.1:0"))?;
    (record.port, record.cgroups) = (listener.local_addr()?.port(), cgroups::paths(&record.name)?);
    // Saved before anything is made, so that `down` finds all that a killed `up` leaves.
    folder.save(record)?;
    pki::prepare(folder, &target.own_context(), record.port)?;
    cgroups::create(&record.cgroups)?;
    fs::create_dir_all(folder.join("log"))?;
    let log = fs::File::create(folder.log("init"))?;
    let mut launcher = Command::new("/proc/self/exe");
    launcher
        .args(["local", "launch"])
        .current_dir(folder.join("."))
        .stdin(OwnedFd::from(listener))
        .stdout(log.try_clone()?)
        .stderr(log);
    launcher
        .env_clear()
        .env("PATH", programs::search_path())
        .env("K3D_GPU_TOOLS", std::path::absolute(programs::tools())?);
    launcher.env("K3D_GPU_SYSROOT", std::path::absolute(host::sysroot())?);
    ensure!(launcher.status()?.success(), "cannot start the cluster: {}", logs(folder, Some("init"), 5)?.trim());
    Ok(())
}

/// Ending the first process of a PID namespace ends all in it, and its mounts and interfaces with them.
async fn halt(folder: &Folder) -> Result<()> {
    if let Some(init) = folder.init() {
        init.signal(Signal::SIGKILL);
    }
    cgroups::remove(&folder.record()?.map(|record| record.cgroups).unwrap_or_default()).await?;
    let _ = fs::remove_file(folder.join(ready::CRASHING));
    Ok(())
}

async fn remove(folder: &Folder) -> Result<()> {
    halt(folder).await?;
    folder.remove()
}

pub async fn down(target: &Target, folder: &Folder) -> Result<Report> {
    ensure!(nix::unistd::geteuid().is_root(), "a local cluster can only be removed by root; run this with sudo");
    let _lock = folder.lock(target.timeout()).await?;
    let step = Step::start(format!("removing cluster {}", target.cluster));
    remove(folder).await?;
    step.done();
    Ok(Report::saying(format!("cluster {} is removed", target.cluster)))
}

pub fn import(folder: &Folder, archive: &Path) -> Result<Vec<String>> {
    let mut file = fs::File::open(archive).with_context(|| format!("cannot read {}", archive.display()))?;
    let names = containerd::import(folder, |pipe| Ok(std::io::copy(&mut file, pipe).map(drop)?));
    let hint =
        || format!("cannot import {}; it must be a tar file as `docker save NAME:TAG` writes it", archive.display());
    names.and_then(|names| (!names.is_empty()).then_some(names).context("it names no image")).with_context(hint)
}

pub fn load(folder: &Folder, images: &[Image]) -> Result<()> {
    containerd::import(folder, |pipe| oci::write(images, pipe)).map(drop).context("cannot load the built-in images")
}

pub fn logs(folder: &Folder, service: Option<&str>, lines: usize) -> Result<String> {
    let tail = |name: &str| {
        programs::last_lines(&String::from_utf8_lossy(&fs::read(folder.log(name)).unwrap_or_default()), lines)
    };
    let names = Vec::from_iter(["init"].into_iter().chain(services::NAMES));
    match service {
        Some(name) if names.contains(&name) || name == "audit" => Ok(tail(name) + "\n"),
        Some(name) => bail!("there is no log named {name}; choose among {}, audit", names.join(", ")),
        None => Ok(names.iter().map(|name| format!("==> {name} <==\n{}\n", tail(name))).collect()),
    }
}
