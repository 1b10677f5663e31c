//! The files of this machine that may go into an image, with their shared libraries. Only what every user of the machine
//! may read does, since any sandbox can read it there.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::layer::{LayerWriter, files_below};
use crate::sys::{child, child::Limit, programs};

const OTHERS_READ: u32 = 0o004;
const OTHERS_ENTER: u32 = 0o001;
/// What ldd does, without the several programs that it starts for each file. A static program may crash the loader.
const TRACE_EACH: &str = r#"ulimit -c 0; for file; do LD_TRACE_LOADED_OBJECTS=1 "$0" "$file"; done"#;

fn allows(path: &Path, bits: u32) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & bits == bits)
}

fn is_world_readable(path: &Path) -> bool {
    allows(path, if path.is_dir() { OTHERS_READ | OTHERS_ENTER } else { OTHERS_READ })
}

/// Of a link, whether its target is.
pub(super) fn is_public(path: &Path) -> bool {
    let Ok(real) = path.canonicalize() else { return false };
    is_world_readable(&real) && real.ancestors().skip(1).all(|folder| allows(folder, OTHERS_ENTER))
}

pub(super) fn is_public_file(path: &Path) -> bool {
    path.is_file() && is_public(path)
}

/// For what no image can do without.
pub(super) fn require_public(path: &Path) -> Result<()> {
    ensure!(
        is_public(path),
        "the built-in image needs {}, but takes only what every user of this machine may read; install it from your \
         distribution, or open it and its folders with `chmod o+rX`",
        path.display()
    );
    Ok(())
}

/// As `files_below`.
pub(super) fn public_files(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    if !is_public(folder) {
        return Ok(Vec::new());
    }
    // The walk has seen the folders above an entry, but not those above a link's target.
    files_below(folder, |path| {
        is_wanted(path) && if path.is_symlink() { is_public(path) } else { is_world_readable(path) }
    })
}

/// Each goes where it lies on this machine.
pub(super) fn copy_all(layer: &mut LayerWriter, files: &[PathBuf]) -> Result<()> {
    files.iter().try_for_each(|file| layer.copy(file, file))
}

/// Of a program that may be static. Returns the libraries' paths.
pub(super) fn add_libraries(layer: &mut LayerWriter, program: &Path) -> Result<Vec<PathBuf>> {
    add(layer, of_program(program)?)
}

/// The same, for the machine's own programs and libraries by the hundred.
pub(super) fn add_libraries_of_many(layer: &mut LayerWriter, files: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_loader = |file: &PathBuf| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld"));
    let loader =
        of_program("/bin/sh".as_ref())?.into_iter().find(is_loader).context("ldd names no loader for /bin/sh")?;
    add(layer, listed_by(Command::new("/bin/sh").args(["-c", TRACE_EACH]).arg(loader).args(files))?)
}

fn add(layer: &mut LayerWriter, mut libraries: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    libraries.retain(|library| is_public(library));
    copy_all(layer, &libraries)?;
    Ok(libraries)
}

fn of_program(program: &Path) -> Result<Vec<PathBuf>> {
    listed_by(programs::command("ldd")?.arg(program))
}

/// It fails on a script or a static program, which needs nothing.
fn listed_by(command: &mut Command) -> Result<Vec<PathBuf>> {
    Ok(libraries_in(&String::from_utf8_lossy(&child::output(command, Limit::Work)?.stdout)))
}

/// Both sides of ldd's `=>`: on Arch the left is the loader as programs name it, and the right is where it lies.
fn libraries_in(listing: &str) -> Vec<PathBuf> {
    let found = listing.lines().filter(|line| line.starts_with('\t')).filter_map(|line| line.rsplit_once(" ("));
    let paths = found.flat_map(|(paths, _address)| paths.split("=>")).map(|path| PathBuf::from(path.trim()));
    paths.filter(|path| path.is_absolute()).collect()
}

#[test]
fn an_image_gets_the_loader_under_both_of_its_paths() {
    let on_arch = "/usr/bin/python3:\n\tlinux-vdso.so.1 (0x01)\n\tlibc.so.6 => /usr/lib/libc.so.6 (0x02)\n\
                   \tlibgone.so => not found\n\t/lib64/ld-linux-x86-64.so.2 => /usr/lib64/ld-linux-x86-64.so.2 (0x03)\n";
    let expected = ["/usr/lib/libc.so.6", "/lib64/ld-linux-x86-64.so.2", "/usr/lib64/ld-linux-x86-64.so.2"];
    assert_eq!(libraries_in(on_arch), expected.map(PathBuf::from));
    assert_eq!(libraries_in("\t/lib64/ld-linux-x86-64.so.2 (0x03)\n"), [PathBuf::from("/lib64/ld-linux-x86-64.so.2")]);
}
