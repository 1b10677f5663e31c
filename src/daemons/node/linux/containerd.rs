//! containerd's configuration, with a runtime handler for each RuntimeClass.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::gpus::DRIVER_LIBRARIES;
use crate::{
    api::abilities::NVIDIA_CLASS,
    daemons::node::{
        cgroups::{groups, hierarchy::hierarchies},
        classes::runtime_classes,
        folder::Folder,
        layout::{CNI_CONFIGURATION, CNI_PLUGINS, CONTAINERD_CONFIGURATION},
        record::Record,
        requests::PROGRAM,
    },
    image::builtin,
    sys::{gpus, invocation::quoted, programs, programs::Version, variables},
};

const HANDLER_SCRIPT: &str = include_str!("handler.sh");
const DISTRIBUTIONS_CRUN: &str = "/usr/bin/crun";
/// Older ones refuse the version of the OCI spec that containerd 2 writes.
const OLDEST_CRUN: Version = Version(1, 14, 3);
const CRUN_SCRIPT: &str = include_str!("crun.sh");

pub(super) fn configure(record: &Record) -> Result<()> {
    let plain = handler_named("runc", &plain_runtime()?)?;
    let mut runtimes = json!({"runc": plain});
    for class in runtime_classes(record) {
        let (mut handler, spec) = if class == NVIDIA_CLASS {
            (handler_named(class, &running(gpus::toolkit_runtime())?)?, nvidia_spec())
        } else {
            (plain.clone(), efficient_spec(record)?)
        };
        let spec_file = format!("/run/{class}.json");
        fs::write(&spec_file, spec.to_string())?;
        handler["base_runtime_spec"] = spec_file.into();
        runtimes[class] = handler;
    }
    let cri = json!({
        "sandbox_image": builtin::PAUSE,
        "restrict_oom_score_adj": true,
        "disable_hugetlb_controller": true,
        "disable_apparmor": true,
        "cni": {"bin_dir": CNI_PLUGINS, "conf_dir": CNI_CONFIGURATION},
        "containerd": {"snapshotter": Folder::at(".").snapshotter(), "runtimes": runtimes},
    });
    let configuration = json!({
        "version": 2,
        "disabled_plugins": ["io.containerd.internal.v1.opt"],
        "plugins": {
            "io.containerd.grpc.v1.cri": cri,
            // From 2.1 on, pulls go through a service that knows no snapshotter but overlayfs (containerd/containerd#11606).
            "io.containerd.cri.v1.images": {"use_local_image_pull": true},
        },
    });
    Ok(fs::write(CONTAINERD_CONFIGURATION, toml::to_string(&configuration)?)?)
}

/// What containerd starts from when a handler has no spec; a handler's own replaces it whole.
fn base_spec(more_mounts: Vec<Value>) -> Value {
    let capabilities = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE";
    let capabilities = Vec::from_iter(capabilities.split(' ').map(|name| format!("CAP_{name}")));
    let mounts = [
        ("/proc", "proc", "nosuid,noexec,nodev"),
        ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        ("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=65536k"),
        ("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        ("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
    ];
    let mounts = mounts.map(|(at, kind, options)| json!({"destination": at, "type": kind, "source": kind, "options": Vec::from_iter(options.split(','))}));
    let namespaces = ["pid", "ipc", "uts", "mount", "network"].map(|kind| json!({"type": kind}));
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"cwd": "/", "user": {"uid": 0, "gid": 0}, "capabilities": {"bounding": capabilities, "permitted": capabilities, "effective": capabilities}},
        "mounts": Vec::from_iter(mounts.into_iter().chain(more_mounts)),
        "linux": {"namespaces": namespaces, "resources": {"devices": [{"allow": false, "access": "rwm"}]}},
    })
}

/// Without cpuset the handler stays, so that a sandbox from a time with it can still start.
fn efficient_spec(record: &Record) -> Result<Value> {
    let mut spec = base_spec(Vec::new());
    let own_cgroups = Vec::from_iter(hierarchies()?.iter().map(|hierarchy| hierarchy.mount_point().into()));
    if groups::can_pin(&own_cgroups) {
        spec["linux"]["resources"]["cpu"] = json!({"cpus": record.efficient_cpus});
    }
    Ok(spec)
}

/// A handler has one spec for all its containers, so `create::run` fits each one first. `runtime` is the end of its script.
fn handler_named(name: &str, runtime: &str) -> Result<Value> {
    let script = format!("/run/{name}-runtime");
    let fit = format!("handler={name} program={PROGRAM}\n{HANDLER_SCRIPT}");
    write_script(&script, &format!("{fit}\n{runtime}"))?;
    Ok(json!({"runtime_type": "io.containerd.runc.v2", "options": {"BinaryName": script}}))
}

/// A script's line that runs this runtime, or else runc.
fn running(runtime: Option<PathBuf>) -> Result<String> {
    let runtime = runtime.or(programs::find("runc")).context("runc is not installed")?;
    Ok(format!("exec {} \"$@\"\n", quoted(&runtime.to_string_lossy())))
}

/// The toolkit's runtime adds the driver's files itself; without it the spec must name them.
fn nvidia_spec() -> Value {
    if gpus::toolkit_runtime().is_none() {
        return base_spec(driver_mounts());
    }
    let mut spec = base_spec(Vec::new());
    spec["process"]["env"] = json!(["NVIDIA_DRIVER_CAPABILITIES=compute,utility"]);
    spec
}

fn driver_mounts() -> Vec<Value> {
    let mut mounts = Vec::new();
    for library in gpus::driver_libraries() {
        let inside = Path::new(DRIVER_LIBRARIES).join(library.file_name().unwrap_or_default());
        mounts.push(read_only(&library, &inside));
    }
    if let Some(smi) = gpus::smi() {
        mounts.push(read_only(&smi, Path::new("/usr/bin/nvidia-smi")));
    }
    let driver_store = variables::sysroot().join(gpus::WSL_DRIVER_STORE);
    if driver_store.is_dir() {
        mounts.push(read_only(&driver_store, &Path::new("/").join(gpus::WSL_DRIVER_STORE)));
    }
    mounts
}

fn read_only(source: &Path, destination: &Path) -> Value {
    json!({"source": source.to_string_lossy(), "destination": destination.to_string_lossy(), "type": "bind", "options": ["bind", "ro", "nosuid", "nodev"]})
}

/// crun starts a container or a command sooner than runc, and with less CPU time.
fn plain_runtime() -> Result<String> {
    let Some(crun) = usable_crun() else { return running(None) };
    Ok(format!("crun={}\n{CRUN_SCRIPT}{}", quoted(&crun.to_string_lossy()), running(None)?))
}

/// conda-forge's lacks the eBPF that cgroup v2 needs, and many a distribution's refuses the hybrid cgroups of v1.
fn usable_crun() -> Option<PathBuf> {
    if !groups::version().needs_ebpf() {
        return Some(programs::tools().join("bin/crun")).filter(|crun| crun.is_file());
    }
    let version = programs::output(Command::new(DISTRIBUTIONS_CRUN).arg("--version")).ok()?;
    (Version::find_in(&version)? >= OLDEST_CRUN && version.contains("+EBPF")).then(|| DISTRIBUTIONS_CRUN.into())
}

/// For containerd to run in place of a program.
pub(super) fn write_script(path: impl AsRef<Path>, body: &str) -> Result<()> {
    fs::write(&path, format!("#!/bin/sh\n{body}"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

#[test]
fn the_base_spec_has_nothing_of_another_runtimes_defaults() {
    let spec = base_spec(Vec::new());
    let keys = |part: &Value| Vec::from_iter(part.as_object().unwrap().keys().cloned());
    assert_eq!(keys(&spec), ["linux", "mounts", "ociVersion", "process", "root"]);
    assert_eq!(keys(&spec["process"]), ["capabilities", "cwd", "user"]);
    assert_eq!(keys(&spec["linux"]), ["namespaces", "resources"]);
    assert_eq!(spec["root"], json!({"path": "rootfs"}));
    assert_eq!(spec["linux"]["resources"], json!({"devices": [{"allow": false, "access": "rwm"}]}));
    assert_eq!(spec["linux"]["namespaces"].as_array().unwrap()[3], json!({"type": "mount"}));
}
