//! The built-in images, made of this binary, busybox and the host's Python, with no registry.

use std::{
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    archive::{self, Image},
    layer::{Layer, LayerWriter, hex},
};
use crate::{
    host::programs,
    process::child::{self, Limit},
};

pub const PAUSE: &str = "localhost/k3d-gpu/pause:1";
pub const CONTROLLER: &str = "localhost/k3d-gpu/agent-sandbox-controller";
const RUNTIME: &str = "localhost/k3d-gpu/python-runtime";
const PROGRAM: &str = "/usr/local/bin/k3d-gpu";
const THIS_BINARY: &str = "/proc/self/exe";
/// Of no use in a sandbox, or not part of the standard library.
const LEFT_OUT: [&str; 8] =
    ["test", "idlelib", "tkinter", "turtledemo", "ensurepip", "lib2to3", "site-packages", "dist-packages"];

/// NVIDIA's files load these parts of glibc, which Python no longer links.
const FOR_NVIDIA: [&str; 5] = ["libpthread.so.0", "libdl.so.2", "librt.so.1", "libm.so.6", "libutil.so.1"];

#[derive(Clone, Debug, PartialEq)]
pub struct Builtin {
    pub controller: String,
    pub runtime: String,
}

/// Whether it is the built-in runtime image, of any version.
pub(crate) fn is_runtime(image: &str) -> bool {
    image.split(':').next() == Some(RUNTIME)
}

/// The system's own comes first: one on PATH may be a shim or a virtual environment.
pub fn python() -> Option<PathBuf> {
    Some(PathBuf::from("/usr/bin/python3")).filter(|python| python.exists()).or_else(|| programs::find("python3"))
}

impl Builtin {
    /// The tag changes with the binary and with Python, so that `up` after an upgrade loads new images.
    pub fn of_this_binary() -> Result<Self> {
        ensure!(
            cfg!(target_os = "linux"),
            "the built-in images are made of this machine's programs, so they need Linux; use upstream's images here"
        );
        let mut hash = Sha256::new();
        for file in [Some(THIS_BINARY.into()), python()].into_iter().flatten() {
            let facts = file.metadata()?;
            hash.update(format!("{} {} {}\n", facts.len(), facts.mtime(), facts.mtime_nsec()));
        }
        let tag = format!("{}-{:.8}", crate::VERSION, hex(hash));
        Ok(Self { controller: format!("{CONTROLLER}:{tag}"), runtime: format!("{RUNTIME}:{tag}") })
    }

    pub fn images(&self) -> Result<[Image; 3]> {
        self.images_of(THIS_BINARY.as_ref())
    }

    /// The pause, controller and runtime images, around a given k3d-gpu binary.
    pub fn images_of(&self, binary: &Path) -> Result<[Image; 3]> {
        let shell = shell_layer()?;
        let program = program_layer(binary)?;
        let python = python_layer()?;
        let image = |name: &str, layers: &[&Rc<Layer>], mut config: serde_json::Value| {
            config["Env"] = json!(["PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8"]);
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
                &[&shell, &program, &python],
                json!({"Cmd": [PROGRAM, "runtime"], "User": "1000", "WorkingDir": "/app"}),
            ),
        ])
    }

    pub fn write(&self, to: &mut dyn Write) -> Result<()> {
        archive::write(&self.images()?, to)
    }
}

/// Returns the libraries' paths.
fn add_libraries(layer: &mut LayerWriter, of: &[PathBuf]) -> Result<Vec<PathBuf>> {
    // ldd fails on a static program, which needs nothing.
    let listing = child::output(programs::command("ldd")?.args(of), Limit::Question)?.stdout;
    let libraries = libraries_in(&String::from_utf8_lossy(&listing));
    for library in &libraries {
        layer.copy(library, library)?;
    }
    Ok(libraries)
}

/// Both sides of ldd's `=>`: on Arch the left is the loader as programs name it, and the right is where it lies.
fn libraries_in(listing: &str) -> Vec<PathBuf> {
    let found = listing.lines().filter(|line| line.starts_with('\t')).filter_map(|line| line.rsplit_once(" ("));
    let paths = found.flat_map(|(paths, _address)| paths.split("=>")).map(|path| PathBuf::from(path.trim()));
    paths.filter(|path| path.is_absolute()).collect()
}

fn shell_layer() -> Result<Rc<Layer>> {
    let mut layer = LayerWriter::new()?;
    let busybox = programs::find("busybox").context("busybox is not installed")?;
    layer.copy(&busybox, "/bin/busybox".as_ref())?;
    for applet in programs::output(Command::new(&busybox).arg("--list"))?.lines() {
        layer.link(&format!("/bin/{applet}"), "busybox")?;
    }
    add_libraries(&mut layer, &[busybox])?;
    layer.link("/usr/bin/env", "/bin/busybox")?;
    layer.text("/etc/passwd", "root:x:0:0::/root:/bin/sh\nsandbox:x:1000:1000::/tmp:/bin/sh\n")?;
    layer.text("/etc/group", "root:x:0:\nsandbox:x:1000:\n")?;
    layer.folder("/tmp", 0o1777, 0)?;
    layer.folder("/app", 0o755, 1000)?;
    layer.finish()
}

fn program_layer(binary: &Path) -> Result<Rc<Layer>> {
    let mut layer = LayerWriter::new()?;
    layer.copy(binary, PROGRAM.as_ref())?;
    add_libraries(&mut layer, &[binary.canonicalize()?])?;
    layer.finish()
}

fn python_layer() -> Result<Rc<Layer>> {
    const ASK: &str = "import os, sys; print(os.path.realpath(sys.executable)); print(os.path.dirname(os.__file__))";
    let answer =
        programs::output(Command::new(python().context("python3 is not installed")?).args(["-I", "-S", "-c", ASK]))?;
    let (interpreter, library) = answer.trim_end().split_once('\n').context("python3 did not say where it is")?;
    let mut layer = LayerWriter::new()?;
    let mut linked = vec![PathBuf::from(interpreter)];
    let mut open = vec![PathBuf::from(library)];
    layer.copy(interpreter.as_ref(), interpreter.as_ref())?;
    while let Some(folder) = open.pop() {
        let mut entries = Vec::from_iter(folder.read_dir()?.flatten());
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = entry.path();
            if entry.file_type()?.is_dir() {
                if !LEFT_OUT.contains(&&*name) && !name.starts_with("config-") {
                    open.push(path);
                }
            } else if path.is_file()
                && !name.contains(".opt-")
                && !name.starts_with("_tkinter")
                && !name.starts_with("sitecustomize")
            {
                layer.copy(&path, &path)?;
                if name.ends_with(".so") {
                    linked.push(path);
                }
            }
        }
    }
    let libraries = add_libraries(&mut layer, &linked)?;
    if let Some(libc) = libraries.iter().find(|library| library.ends_with("libc.so.6")) {
        for library in FOR_NVIDIA.map(|name| libc.with_file_name(name)).iter().filter(|library| library.exists()) {
            layer.copy(library, library)?;
        }
    }
    for name in ["/usr/bin/python3", "/usr/bin/python"] {
        layer.link(name, interpreter)?;
    }
    layer.finish()
}

#[test]
fn an_image_gets_the_loader_under_both_of_its_paths() {
    let on_arch = "/usr/bin/python3:\n\tlinux-vdso.so.1 (0x01)\n\tlibc.so.6 => /usr/lib/libc.so.6 (0x02)\n\
                   \tlibgone.so => not found\n\t/lib64/ld-linux-x86-64.so.2 => /usr/lib64/ld-linux-x86-64.so.2 (0x03)\n";
    let expected = ["/usr/lib/libc.so.6", "/lib64/ld-linux-x86-64.so.2", "/usr/lib64/ld-linux-x86-64.so.2"];
    assert_eq!(libraries_in(on_arch), expected.map(PathBuf::from));
    assert_eq!(libraries_in("\t/lib64/ld-linux-x86-64.so.2 (0x03)\n"), [Path::new("/lib64/ld-linux-x86-64.so.2")]);
}
