//! What the local driver needs of the machine, as rows of `doctor`. A fix is a line that can be pasted.

use std::process::Command;

use anyhow::Result;
use nix::unistd::geteuid;

use crate::{
    daemons::node::{
        cgroups::{groups, groups::PREFIX},
        folder::Folder,
    },
    finding::{Check, State},
    image::system,
    k8s::names::random_suffix,
    sys::{child, invocation, programs, programs::Version},
};

const PROGRAMS: &str = "etcd containerd ctr containerd-shim-runc-v2 runc kube-apiserver kube-controller-manager \
                        kube-scheduler kubelet kube-proxy ip iptables nft busybox du find prlimit ldd python3";
/// etcd 3.3 lacks the logging flags.
const OLDEST_ETCD: Version = Version(3, 4, 0);
const OLDEST_CONTAINERD: Version = Version(1, 6, 0);
/// Before it, a process that passes its memory limit under cgroup v2 takes its container along.
const FIRST_WITH_SINGLE_PROCESS_OOM_KILL: Version = Version(1, 32, 0);
const FIRST_TO_NEED_CONTAINERD_2: Version = Version(1, 36, 0);

pub(crate) fn checks() -> Vec<Check> {
    of_user().into_iter().chain(of_machine()).collect()
}

/// All but who runs it.
pub(crate) fn of_machine() -> Vec<Check> {
    if !cfg!(target_os = "linux") {
        return vec![Check::new(State::Fail, "system", "the local driver needs Linux; use k3d here")];
    }
    [vec![installed()], versions(), controllers()].concat()
}

fn setup() -> String {
    invocation::plain("doctor --setup-script | bash")
}

pub(crate) fn of_user() -> Option<Check> {
    let check = if geteuid().is_root() {
        Check::ok("user", "root")
    } else {
        Check::new(State::Fail, "user", "the local driver needs root").fix(invocation::again_as_root())
    };
    cfg!(target_os = "linux").then_some(check)
}

fn installed() -> Check {
    let mut missing = Vec::from_iter(PROGRAMS.split(' ').filter(|name| programs::find(name).is_none()));
    if programs::cni_plugins().is_none() {
        missing.push("the CNI plugins");
    }
    if missing.is_empty() {
        return Check::ok("programs", "all are installed");
    }
    let detail = format!("missing: {}; the setup script needs micromamba, mamba or conda", missing.join(", "));
    Check::new(State::Fail, "programs", detail).fix(setup())
}

fn versions() -> Vec<Check> {
    let mut checks = Vec::new();
    let mut version_of = |name: &str| {
        programs::find(name)?;
        match Version::of(name) {
            Ok(Some(version)) => return Some(version),
            Ok(None) => checks.push(Check::new(State::Warn, name, "it does not say its version")),
            Err(error) => checks.push(Check::new(State::Fail, name, format!("{error:#}"))),
        }
        None
    };
    let etcd = version_of("etcd");
    let containerd = version_of("containerd");
    let kubelet = version_of("kubelet");
    checks.extend(etcd.map(of_etcd));
    checks.extend(containerd.map(of_containerd));
    checks.extend(kubelet.map(|kubelet| of_kubelet(kubelet, containerd)));
    checks
}

fn of_etcd(version: Version) -> Check {
    if version >= OLDEST_ETCD {
        return Check::ok("etcd", version.to_string());
    }
    Check::new(State::Fail, "etcd", format!("{version} is too old; {OLDEST_ETCD} or newer is needed")).fix(setup())
}

fn of_containerd(version: Version) -> Check {
    if version >= OLDEST_CONTAINERD {
        return Check::ok("containerd", version.to_string());
    }
    let detail = format!("{version} is too old; upgrade its package to {OLDEST_CONTAINERD} or newer");
    Check::new(State::Fail, "containerd", detail)
}

/// The setup script installs a Kubernetes that suits every containerd, where k3d-gpu looks first.
fn of_kubelet(version: Version, containerd: Option<Version>) -> Check {
    let has_containerd_1 = containerd.is_some_and(|containerd| containerd < Version(2, 0, 0));
    if version >= FIRST_TO_NEED_CONTAINERD_2 && has_containerd_1 {
        return Check::new(State::Fail, "kubelet", format!("{version} needs containerd 2")).fix(setup());
    }
    if version < FIRST_WITH_SINGLE_PROCESS_OOM_KILL {
        let detail = format!("{version} restarts a sandbox in which a command passes the memory limit");
        return Check::new(State::Warn, "kubelet", detail).fix(setup());
    }
    Check::ok("kubelet", version.to_string())
}

/// Root asks a process that is placed as a cluster's would be. Others can only see what the machine has.
fn offered_to_a_cluster() -> Result<Vec<String>> {
    if !geteuid().is_root() {
        return groups::version().of_machine();
    }
    groups::require_writable()?;
    if !programs::has_systemd() {
        return groups::offered();
    }
    let answer = programs::output(this_program_in_scope("probe")?.args(["local", "controllers"]))?;
    Ok(serde_json::from_str(&answer)?)
}

fn controllers() -> Vec<Check> {
    let offered = offered_to_a_cluster().and_then(|offered| groups::require_controllers(&offered).map(|()| offered));
    let offered = match offered {
        Ok(offered) => offered,
        Err(error) if child::was_cut_short(&error) => {
            return vec![Check::new(State::Fail, "cgroups", format!("{error:#}"))];
        }
        Err(error) => {
            let advice = "a container must be privileged, and a kernel's command line must not turn controllers off";
            return vec![Check::new(State::Fail, "cgroups", format!("{error:#}; {advice}"))];
        }
    };
    let place = if programs::has_systemd() { "in a systemd unit of its own" } else { "below the caller's" };
    let cpuset = if offered.iter().any(|controller| controller == "cpuset") {
        Check::ok("cpuset", "sandboxes can be pinned")
    } else {
        Check::new(State::Warn, "cpuset", "the cluster cannot have this controller, so sandboxes run on any core")
    };
    vec![Check::ok("cgroups", format!("{}, {place}", groups::version().name())), cpuset]
}

pub(crate) fn outdated_services(folder: &Folder, cluster: &str) -> Option<Check> {
    let record = folder.open().ok()?.record().ok()??;
    if folder.init().is_none() || !record.has_outdated_services() {
        return None;
    }
    let [stop, up] = ["stop", "up"].map(|verb| invocation::as_root(verb, cluster));
    let detail = "an earlier k3d-gpu started them; a restart updates them";
    Some(Check::new(State::Warn, "the cluster's services", detail).fix(format!("{stop} && {up}")))
}

/// A cluster runs without these, so the row only warns.
pub(crate) fn of_image() -> Check {
    const NAME: &str = "built-in image";
    let missing = system::missing();
    if missing.is_empty() {
        return Check::ok(NAME, "this machine has all that it copies");
    }
    Check::new(State::Warn, NAME, format!("it will lack what this machine lacks: {}", missing.join(", "))).fix(setup())
}

/// A command that runs this program where a cluster's processes belong. Under systemd that is a delegated scope: there it
/// gets every controller, outlives the login that started it, and cannot bring its caller's unit down by running out of
/// memory. A scope, unlike a service, hands on the working directory and the open files.
pub(super) fn this_program_in_scope(cluster: &str) -> Result<Command> {
    if !programs::has_systemd() {
        return Ok(Command::new("/proc/self/exe"));
    }
    let mut command = programs::command("systemd-run")?;
    command
        .args(["--scope", "--quiet", "--collect", "--no-ask-password"])
        .args(["--property=Delegate=yes", "--property=TasksMax=infinity"])
        .arg(format!("--unit={PREFIX}{cluster}-{}.scope", random_suffix(8)))
        .arg(format!("--description=k3d-gpu cluster {cluster}"))
        .arg(format!("/proc/{}/exe", std::process::id()));
    Ok(command)
}
