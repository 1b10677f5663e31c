//! The runtime handlers. Each has a RuntimeClass of its name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oci_spec::runtime::{LinuxCpuBuilder, Mount, MountBuilder, Spec};
use serde_json::json;

use super::{
    cgroups::{groups, hierarchy::hierarchies},
    record::Record,
    script,
};
use crate::{
    api::abilities::{EFFICIENT_CLASS, NVIDIA_CLASS},
    sys::{gpus, invocation::quoted, programs, variables},
};

/// Where CUDA images look for the driver.
const DRIVER_FILES: &str = "/usr/local/nvidia";
const GPU_RUNTIME: &str = "/run/gpu-runtime";

pub(crate) struct Handler {
    pub(crate) class: &'static str,
    is_wanted: fn(&Record) -> bool,
    /// What each of its containers starts from.
    pub(super) spec: fn(&Record) -> Result<Spec>,
    /// Writes a program that stands in for runc, and returns its path.
    pub(super) runtime: Option<fn() -> Result<&'static str>>,
}

const HANDLERS: [Handler; 2] = [
    Handler {
        class: EFFICIENT_CLASS,
        is_wanted: |record| record.efficient_cpus.is_some(),
        spec: efficient_spec,
        runtime: None,
    },
    Handler {
        class: NVIDIA_CLASS,
        is_wanted: |record| record.gpus > 0,
        spec: nvidia_spec,
        runtime: Some(write_gpu_runtime),
    },
];

pub(crate) fn wanted_by(record: &Record) -> impl Iterator<Item = Handler> {
    HANDLERS.into_iter().filter(|handler| (handler.is_wanted)(record))
}

/// What containerd starts from when a handler has no spec; a handler's own replaces it whole.
fn base_spec() -> Result<Spec> {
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
    // Not `Spec::default`, which is another runtime's: it has a read-only root, for one.
    Ok(serde_json::from_value(json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"cwd": "/", "user": {"uid": 0, "gid": 0}, "capabilities": {"bounding": capabilities, "permitted": capabilities, "effective": capabilities}},
        "mounts": mounts,
        "linux": {"namespaces": namespaces, "resources": {"devices": [{"allow": false, "access": "rwm"}]}},
    }))?)
}

/// Without cpuset the handler stays, so that a sandbox from a time with it can still start.
fn efficient_spec(record: &Record) -> Result<Spec> {
    let mut spec = base_spec()?;
    let own_cgroups = Vec::from_iter(hierarchies()?.iter().map(|hierarchy| hierarchy.mount_point().into()));
    if let Some(cpus) = &record.efficient_cpus
        && groups::can_pin(&own_cgroups)
        && let Some(resources) = spec.linux_mut().as_mut().and_then(|linux| linux.resources_mut().as_mut())
    {
        resources.set_cpu(Some(LinuxCpuBuilder::default().cpus(cpus).build()?));
    }
    Ok(spec)
}

/// A handler has one spec for all its containers, so `cards` adds each one's own GPUs as it is created.
fn write_gpu_runtime() -> Result<&'static str> {
    let runtime = gpus::toolkit_runtime().or(programs::find("runc")).context("runc is not installed")?;
    let body = format!(
        "case \" $* \" in *\" create \"*) /proc/1/exe local gpus \"$@\" </dev/null || exit ;; esac\nexec {} \"$@\"\n",
        quoted(&runtime.to_string_lossy())
    );
    script::write(GPU_RUNTIME, &body)?;
    Ok(GPU_RUNTIME)
}

/// The toolkit's runtime adds the driver's files itself; without it the spec must name them.
fn nvidia_spec(_: &Record) -> Result<Spec> {
    let mut spec = base_spec()?;
    let variables = if gpus::toolkit_runtime().is_some() {
        vec!["NVIDIA_VISIBLE_DEVICES=all".into(), "NVIDIA_DRIVER_CAPABILITIES=compute,utility".into()]
    } else {
        spec.mounts_mut().get_or_insert_default().extend(driver_mounts()?);
        vec![format!("LD_LIBRARY_PATH={DRIVER_FILES}/lib64")]
    };
    if let Some(process) = spec.process_mut() {
        process.set_env(Some(variables));
    }
    Ok(spec)
}

fn driver_mounts() -> Result<Vec<Mount>> {
    let mut mounts = Vec::new();
    for library in gpus::driver_libraries() {
        let inside = Path::new(DRIVER_FILES).join("lib64").join(library.file_name().unwrap_or_default());
        mounts.push(read_only(library, inside)?);
    }
    if let Some(smi) = gpus::smi() {
        mounts.push(read_only(smi, "/usr/bin/nvidia-smi".into())?);
    }
    let driver_store = variables::sysroot().join(gpus::WSL_DRIVER_STORE);
    if driver_store.is_dir() {
        mounts.push(read_only(driver_store, Path::new("/").join(gpus::WSL_DRIVER_STORE))?);
    }
    Ok(mounts)
}

fn read_only(source: PathBuf, destination: PathBuf) -> Result<Mount> {
    let options = ["bind", "ro", "nosuid", "nodev"].map(String::from);
    Ok(MountBuilder::default().source(source).destination(destination).typ("bind").options(options).build()?)
}

#[test]
fn the_base_spec_has_nothing_of_another_runtimes_defaults() {
    let spec = json!(base_spec().unwrap());
    let keys = |part: &serde_json::Value| Vec::from_iter(part.as_object().unwrap().keys().cloned());
    assert_eq!(keys(&spec), ["linux", "mounts", "ociVersion", "process", "root"]);
    assert_eq!(keys(&spec["process"]), ["capabilities", "cwd", "user"]);
    assert_eq!(keys(&spec["linux"]), ["namespaces", "resources"]);
    assert_eq!(spec["root"], json!({"path": "rootfs"}));
    assert_eq!(spec["linux"]["resources"], json!({"devices": [{"allow": false, "access": "rwm"}]}));
    assert_eq!(spec["linux"]["namespaces"].as_array().unwrap()[3], json!({"type": "mount"}));
}
