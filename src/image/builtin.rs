//! The built-in images, made of this binary and this machine's own programs, with no registry.

use std::{fs::Metadata, os::unix::fs::MetadataExt, path::Path, process::Command, rc::Rc, sync::LazyLock};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    archive::Image,
    cache,
    host_files::{add_libraries, require_public},
    layer::{Layer, LayerWriter},
    python::Python,
    system,
};
use crate::{
    api::SANDBOX_GROUP,
    sys::{digest::sha256, programs},
};

pub const PAUSE: &str = "localhost/k3d-gpu/pause:1";
pub(crate) const CONTROLLER: &str = "localhost/k3d-gpu/agent-sandbox-controller";
const RUNTIME: &str = "localhost/k3d-gpu/python-runtime";
const PROGRAM: &str = "/usr/local/bin/k3d-gpu";
const THIS_BINARY: &str = "/proc/self/exe";
/// A sandbox's home is `/tmp`, and pip installs below that.
const ENVIRONMENT: [&str; 2] = ["PATH=/tmp/.local/bin:/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8"];
/// `lend_tools.sh` reads it.
const LIBRARIES_OF_PROGRAM: &str = "/etc/k3d-gpu/libraries";

#[derive(Clone, Debug, PartialEq)]
pub struct Builtin {
    pub controller: String,
    pub runtime: String,
}

/// Whether it is the built-in runtime image, of any version.
pub(crate) fn is_runtime(image: &str) -> bool {
    image.split(':').next() == Some(RUNTIME)
}

pub(crate) fn is_of_this_release(image: &str) -> bool {
    image.starts_with(&format!("{RUNTIME}:{}-", crate::VERSION))
}

impl Builtin {
    /// The tag changes with the binary and with the machine's programs, so that `up` after an upgrade loads new images.
    pub(crate) fn of_this_binary() -> Result<Self> {
        ensure!(
            cfg!(target_os = "linux"),
            "the built-in images are made of this machine's programs, so they need Linux; use upstream's images here"
        );
        let tag = format!("{}-{:.8}", crate::VERSION, sha256(fingerprint_of_sources(THIS_BINARY.as_ref())));
        Ok(Self { controller: format!("{CONTROLLER}:{tag}"), runtime: format!("{RUNTIME}:{tag}") })
    }

    pub(crate) fn images(&self) -> Result<[Image; 3]> {
        self.images_of(THIS_BINARY.as_ref())
    }

    /// The pause, controller and runtime images, around a given k3d-gpu binary.
    pub fn images_of(&self, binary: &Path) -> Result<[Image; 3]> {
        let shell = shell_layer()?;
        let program = program_layer(binary)?;
        let system = cache::layer(cache::SYSTEM, &fingerprint_of_sources(binary), |layer| {
            let linked = Python::of_host()?.add_to(layer)?;
            system::add_to(layer, linked)
        })?;
        let image = |name: &str, layers: &[&Rc<Layer>], mut config: serde_json::Value| {
            config["Env"] = json!(ENVIRONMENT);
            Image { name: name.into(), config, layers: layers.iter().copied().cloned().collect() }
        };
        Ok([
            image(
                PAUSE,
                &[&shell],
                json!({"Cmd": ["/bin/sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"]}),
            ),
            image(
                &self.controller,
                &[&shell, &program],
                json!({"Entrypoint": [PROGRAM, "controller"], "User": "65532"}),
            ),
            image(
                &self.runtime,
                &[&shell, &program, &system],
                json!({"Cmd": [PROGRAM, "runtime"], "User": "1000", "WorkingDir": "/app"}),
            ),
        ])
    }
}

/// It changes whenever a file that the images are made of may have, so no release uses the layer of another.
fn fingerprint_of_sources(binary: &Path) -> String {
    static OF_MACHINE: LazyLock<String> = LazyLock::new(|| {
        // Python writes its compiled files when it likes. If it is missing, making the layer says so.
        let of_python = Python::of_host().and_then(|python| python.files(|path| !path.ends_with("__pycache__")));
        let files = [of_python.unwrap_or_default(), system::source_files()].concat();
        files.iter().map(|file| format!("{file:?} {}", size_and_mtime(file))).collect()
    });
    size_and_mtime(binary) + &OF_MACHINE
}

fn size_and_mtime(file: &Path) -> String {
    let stamp = |metadata: Metadata| format!("{} {} {}\n", metadata.len(), metadata.mtime(), metadata.mtime_nsec());
    file.metadata().map(stamp).unwrap_or_default()
}

fn shell_layer() -> Result<Rc<Layer>> {
    let mut layer = LayerWriter::new()?;
    let busybox = programs::find("busybox").context("busybox is not installed")?;
    require_public(&busybox)?;
    layer.copy(&busybox, "/bin/busybox".as_ref())?;
    for applet in programs::output(Command::new(&busybox).arg("--list"))?.lines() {
        layer.link(format!("/bin/{applet}"), "busybox")?;
    }
    add_libraries(&mut layer, &busybox)?;
    layer.link("/usr/bin/env", "/bin/busybox")?;
    layer.text("/etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\nsandbox:x:1000:1000::/tmp:/bin/sh\n")?;
    layer.text("/etc/group", 0o644, &format!("root:x:0:\nsandbox:x:1000:\nk3d-gpu:x:{SANDBOX_GROUP}:\n"))?;
    for folder in ["/tmp", "/var/tmp", "/home", "/mnt", "/opt", "/srv"] {
        layer.folder(folder, 0o1777, 0)?;
    }
    for folder in ["/app", "/workspace"] {
        layer.folder(folder, 0o755, 1000)?;
    }
    layer.finish()
}

fn program_layer(binary: &Path) -> Result<Rc<Layer>> {
    let mut layer = LayerWriter::new()?;
    layer.copy(binary, PROGRAM.as_ref())?;
    let libraries = add_libraries(&mut layer, &binary.canonicalize()?)?;
    layer.text(
        LIBRARIES_OF_PROGRAM,
        0o644,
        &String::from_iter(libraries.iter().map(|it| format!("{}\n", it.display()))),
    )?;
    layer.finish()
}
