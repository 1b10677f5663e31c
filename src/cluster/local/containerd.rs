//! containerd's configuration, its runtime handlers, and loading images into it.

use std::{
    fs,
    io::Write,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use nix::sys::{stat, statfs};
use serde_json::{Value, json};

use super::{Folder, folder::Record, images, network};
use crate::host::{gpus, programs};

/// Each names a runtime handler and the RuntimeClass that chooses it.
pub const EFFICIENT_CLASS: &str = "efficient";
pub const NVIDIA_CLASS: &str = "nvidia";
/// Where CUDA images look for the driver.
const DRIVER_FILES: &str = "/usr/local/nvidia";

/// overlayfs cannot be stacked on itself, as it would be inside a container.
fn snapshotter(folder: &Path) -> &'static str {
    if statfs::statfs(folder).is_ok_and(|it| it.filesystem_type() == statfs::OVERLAYFS_SUPER_MAGIC) {
        "native"
    } else {
        "overlayfs"
    }
}

pub fn configure(record: &Record) -> Result<()> {
    let cri = r#"plugins."io.containerd.grpc.v1.cri""#;
    let mut config = format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[{cri}]
sandbox_image = "{}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = {{ bin_dir = "{}", conf_dir = "{}" }}
[{cri}.containerd]
snapshotter = "{}"
[{cri}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
"#,
        images::PAUSE,
        network::PLUGINS,
        network::CONFIGURATION,
        snapshotter(".".as_ref()),
    );
    let efficient = record.efficient_cpus.as_ref().map(|cpus| (EFFICIENT_CLASS, efficient_spec(cpus), None));
    let toolkit = gpus::toolkit_runtime();
    let nvidia = (record.gpus > 0).then(|| (NVIDIA_CLASS, nvidia_spec(toolkit.is_some()), toolkit));
    for (name, spec, program) in efficient.into_iter().chain(nvidia) {
        fs::write(format!("/run/{name}.json"), spec.to_string())?;
        config += &format!("[{cri}.containerd.runtimes.{name}]\nruntime_type = \"io.containerd.runc.v2\"\n");
        config += &format!("base_runtime_spec = \"/run/{name}.json\"\n");
        config.extend(program.map(|program| format!("options = {{ BinaryName = {} }}\n", json!(program))));
    }
    Ok(fs::write("/run/containerd.toml", config)?)
}

/// What containerd starts from when a handler has no spec; a handler's own replaces it whole.
fn base_spec() -> Value {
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
        "mounts": mounts,
        "linux": {"namespaces": namespaces, "resources": {"devices": [{"allow": false, "access": "rwm"}]}},
    })
}

fn efficient_spec(cpus: &str) -> Value {
    let mut spec = base_spec();
    spec["linux"]["resources"]["cpu"] = json!({"cpus": cpus});
    spec
}

/// The toolkit's runtime adds devices and libraries itself; without it the spec must name them.
fn nvidia_spec(toolkit: bool) -> Value {
    let mut spec = base_spec();
    if toolkit {
        spec["process"]["env"] = json!(["NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"]);
        return spec;
    }
    let mut add = |list: &str, item| spec.pointer_mut(list).and_then(Value::as_array_mut).map(|items| items.push(item));
    let mut devices = Vec::new();
    for file in gpus::device_files() {
        let Some(device) = file.metadata().ok().filter(|it| it.file_type().is_char_device()) else { continue };
        let (major, minor) = (stat::major(device.rdev()), stat::minor(device.rdev()));
        add(
            "/linux/resources/devices",
            json!({"allow": true, "type": "c", "major": major, "minor": minor, "access": "rw"}),
        );
        let path = Path::new("/dev").join(file.file_name().unwrap_or_default());
        devices.push(json!({"path": path, "type": "c", "major": major, "minor": minor, "fileMode": 0o666}));
    }
    let libraries =
        gpus::driver_libraries().into_iter().map(|library| (Path::new(DRIVER_FILES).join("lib64"), library));
    for (folder, file) in libraries.chain(gpus::smi().map(|smi| ("/usr/bin".into(), smi))) {
        let destination = folder.join(file.file_name().unwrap_or_default());
        add(
            "/mounts",
            json!({"destination": destination, "type": "bind", "source": file, "options": ["bind", "ro", "nosuid", "nodev"]}),
        );
    }
    spec["linux"]["devices"] = devices.into();
    spec["process"]["env"] = json!([format!("LD_LIBRARY_PATH={DRIVER_FILES}/lib64")]);
    spec
}

pub fn socket(folder: &Folder) -> Result<PathBuf> {
    let init = folder.init().context("the cluster is stopped; `k3d-gpu up` starts it")?;
    Ok(format!("/proc/{}/root/run/containerd/containerd.sock", init.pid).into())
}

/// Loads the archive that `write` produces, and returns the names of its images.
pub fn import(folder: &Folder, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Vec<String>> {
    let mut ctr = programs::command("ctr")?;
    ctr.arg("--address").arg(socket(folder)?).args([
        "--namespace=k8s.io",
        "images",
        "import",
        "--snapshotter",
        snapshotter(&folder.0),
        "-",
    ]);
    let mut ctr = ctr.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let written = write(&mut ctr.stdin.take().context("ctr has no stdin")?);
    let output = ctr.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    // ctr stops reading at the archive's end mark, which padding may follow.
    written.or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe) {
            Ok(())
        } else {
            Err(error)
        }
    })?;
    let is_name = |word: &&str| word.contains('/') && word.contains(':');
    Ok(String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| line.split_whitespace().find(is_name))
        .map(Into::into)
        .collect())
}
