//! Checks of this machine and of its cluster, each with its fix.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;

use super::{Abilities, Existing, GPU, Target, abilities::gpus_of, k3d, local};
use crate::{
    apply::{Connection, Report, Source},
    finding::{Check, State},
    host::{
        cpus::{self, Efficiency},
        gpus, programs,
    },
    object::{Object, kinds, text},
};

pub const SETUP_SCRIPT: &str = include_str!("../../scripts/setup");
const SETUP: &str = "k3d-gpu doctor --setup-script | bash    (Debian or Ubuntu, with micromamba, mamba or conda)";
const LOCAL_PROGRAMS: &str = "etcd containerd ctr containerd-shim-runc-v2 runc kube-apiserver kube-controller-manager \
                              kube-scheduler kubelet kube-proxy ip iptables nft busybox ldd python3";

fn row(name: &str, found: Result<String, String>, fix: &str) -> Check {
    Check::new(if found.is_ok() { State::Ok } else { State::Fail }, name, found.unwrap_or_else(|why| why)).fix(fix)
}

pub fn local_driver() -> Vec<Check> {
    let mut missing = Vec::from_iter(LOCAL_PROGRAMS.split(' ').filter(|name| programs::find(name).is_none()));
    missing.extend(programs::cni_plugins().is_none().then_some("the CNI plugins"));
    let installed = if missing.is_empty() {
        Ok("all are installed".into())
    } else {
        Err(format!("missing: {}", missing.join(", ")))
    };
    let root = nix::unistd::geteuid().is_root();
    let user = if root { Ok("root".into()) } else { Err("the local driver needs root".into()) };
    let mut checks = vec![row("user", user, "run k3d-gpu with sudo"), row("programs", installed, SETUP)];
    let fix = "sudo systemd-run --scope -p Delegate=yes k3d-gpu up; in a container, run it with --privileged";
    checks.extend(
        root.then(|| row("cgroups", local::check_cgroups().map(Into::into).map_err(|error| format!("{error:#}")), fix)),
    );
    checks
}

pub fn k3d_driver() -> Vec<Check> {
    let Some(path) = programs::find("k3d") else {
        return vec![row("k3d", Err("not installed".into()), "install k3d 5 from https://k3d.io")];
    };
    let answers = k3d::find("").map(|_| "answers".into()).map_err(|error| programs::last_lines(&error.to_string(), 1));
    vec![Check::ok("k3d", path.to_string_lossy()), row("Docker", answers, "start Docker, and let this user reach it")]
}

/// Stops a command before it has started anything.
pub fn require(checks: Vec<Check>) -> Result<()> {
    let failed = checks
        .iter()
        .filter_map(|check| Some(format!("{}: {}\n  fix: {}", check.name, check.detail, check.fix.as_ref()?)));
    match Vec::from_iter(failed).join("\n") {
        problems if problems.is_empty() => Ok(()),
        problems => bail!("this machine is not ready, so nothing was started\n{problems}"),
    }
}

pub async fn run(target: &Target) -> Report {
    let (mut report, mut checks) = (Report::default(), Vec::new());
    let (k3d, local) = (k3d_driver(), local_driver());
    let works = |driver: &[Check]| driver.iter().all(|check| check.state == State::Ok);
    let (uses_k3d, local_works) = (works(&k3d), works(&local));
    // One driver is enough.
    for (driver, rows, needed) in [("k3d", k3d, false), ("local", local, !uses_k3d)] {
        let state = |check: &Check| if check.state == State::Fail && !needed { State::Warn } else { check.state };
        checks.extend(rows.into_iter().map(|check| Check {
            state: state(&check),
            name: format!("{driver} driver: {}", check.name),
            ..check
        }));
    }
    let (cpus, found) = (cpus::of_host(), gpus::detect());
    checks.push(match &cpus {
        Efficiency::Cpus(cpus) => Check::ok("efficiency cores", cpus.to_string()),
        Efficiency::Uniform => Check::ok("efficiency cores", "none; all cores are alike"),
        Efficiency::Unknown => Check::new(State::Warn, "efficiency cores", "unknown")
            .fix("name them with `k3d-gpu up --efficient-cpus LIST`"),
    });
    let names = |gpus: &Vec<gpus::Gpu>| {
        if gpus.is_empty() { "none".into() } else { Vec::from_iter(gpus.iter().map(|gpu| &*gpu.name)).join(", ") }
    };
    checks.push(row(
        "NVIDIA GPUs",
        found.as_ref().map(names).map_err(Clone::clone),
        "reinstall the driver or reboot, until nvidia-smi works",
    ));
    let found = found.unwrap_or_default();
    if !found.is_empty() && (uses_k3d || !local_works) {
        let toolkit = gpus::toolkit_runtime().map(|path| path.display().to_string()).ok_or("not installed".into());
        checks.push(row(
            "NVIDIA Container Toolkit",
            toolkit,
            "install it, run `nvidia-ctk runtime configure` and restart Docker",
        ));
    }
    let efficient = if let Efficiency::Cpus(cpus) = cpus { Some(cpus.to_string()) } else { None };
    report.details.insert("host".into(), json!({"efficiencyCpus": efficient, "gpus": found}));

    match of_cluster(target).await {
        Ok(rows) => checks.extend(rows),
        Err(error) => checks.push(row(
            "cluster",
            Err(format!("{error:#}")),
            "`k3d-gpu up` starts it; `k3d-gpu logs` shows why it stopped",
        )),
    }
    report.add_checks(checks);
    report
}

async fn of_cluster(target: &Target) -> Result<Vec<Check>> {
    if target.kubeconfig.is_none() && target.context.is_none() && Existing::find(&target.cluster)?.is_none() {
        return Ok(vec![Check::ok(
            "cluster",
            format!("there is none named {}; `k3d-gpu up` makes it", target.cluster),
        )]);
    }
    let cluster: Connection =
        Target { timeout: target.timeout.or(Some(Duration::from_secs(5))), ..target.clone() }.connect()?;
    let sets = Source::all(&kinds::DAEMON_SET);
    let (abilities, sets) = tokio::try_join!(Abilities::read(&cluster), cluster.list_whole(&sets))?;
    let mut checks = vec![Check::ok("cluster", format!("{} answers at {}", cluster.name, cluster.server()))];
    checks.extend(
        abilities
            .nodes
            .iter()
            .map(|node| Check::of(&node.id, node_health(node)).fix("`k3d-gpu logs` shows the node's log")),
    );
    for (what, is_one, fix) in [
        (
            "device plugins",
            k3d::addons::is_device_plugin as fn(&Object) -> bool,
            "the node image needs the NVIDIA toolkit; see K3D_GPU_IMAGE",
        ),
        (
            "NRI policies",
            k3d::addons::is_resource_policy,
            "the node needs /var/run/nri/nri.sock, which containerd 2 makes",
        ),
    ] {
        let running =
            Vec::from_iter(sets.iter().filter(|set| is_one(set) && set.number("/status/desiredNumberScheduled") > 0));
        for set in &running {
            let (ready, wanted) = (set.number("/status/numberReady"), set.number("/status/desiredNumberScheduled"));
            let count = format!("{ready} of {wanted} ready");
            checks.push(Check::of(&set.id, if ready >= wanted { Ok(count) } else { Err(count) }).fix(fix));
        }
        checks.extend(
            (running.len() > 1).then(|| row(what, Err(format!("{} run at once", running.len())), "remove all but one")),
        );
    }
    Ok(checks)
}

fn node_health(node: &Object) -> Result<String, String> {
    let withheld = |(name, count): &(&String, &serde_json::Value)| {
        name.contains('/') && *count != "0" && node.at("/status/allocatable")[name] == "0"
    };
    if !node.is("Ready") {
        Err(format!("not ready: {}", node.condition("Ready").map_or("", |condition| text(&condition["message"]))))
    } else if let Some((name, _)) = node.at("/status/capacity").as_object().into_iter().flatten().find(withheld) {
        Err(format!("has {name}, but none can be allocated"))
    } else {
        Ok(format!("ready, with {} {GPU}", gpus_of(node)))
    }
}
