//! What makes the built-in image an ordinary Linux, copied from this machine as far as that has it.

use std::{
    collections::{BTreeMap, HashMap},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::{
    host_files::{add_libraries_of_many, copy_all, is_public, is_public_file, public_files},
    layer::LayerWriter,
    python::Python,
};
use crate::sys::programs;

/// `sh` is among them, since busybox's would prefer its own applets to these.
const PROGRAMS: &str = "sh bash git curl grep egrep fgrep sed awk find xargs diff cmp patch tar gzip gunzip zcat \
    [ b2sum base32 base64 basename cat chgrp chmod chown cksum comm cp csplit cut date dd df dirname du echo env expand \
    expr false fmt fold groups head id install join link ln ls md5sum mkdir mkfifo mktemp mv nice nl nohup nproc numfmt \
    od paste pr printenv printf pwd readlink realpath rm rmdir seq sha1sum sha224sum sha256sum sha384sum sha512sum shuf \
    sleep sort split stat stty sum sync tac tail tee test timeout touch tput tr true truncate tsort tty uname unexpand uniq \
    unlink wc whoami yes";
/// What a manylinux wheel may link without bringing it along.
const MANYLINUX: &str = "libstdc++.so.6 libgcc_s.so.1 libz.so.1 libexpat.so.1 libatomic.so.1 libGL.so.1 libX11.so.6 \
    libXext.so.6 libXrender.so.1 libICE.so.6 libSM.so.6 libglib-2.0.so.0 libgobject-2.0.so.0 libgthread-2.0.so.0";
/// Parts of glibc that are loaded by name, by NVIDIA's files too, and what many wheels take for granted.
const OTHER_LIBRARIES: &str = "libpthread.so.0 libdl.so.2 librt.so.1 libm.so.6 libmvec.so.1 libutil.so.1 libanl.so.1 \
    libnsl.so.1 libresolv.so.2 libnss_files.so.2 libnss_dns.so.2 libcrypt.so.1 libgomp.so.1";
const TIME_ZONES: &str = "/usr/share/zoneinfo";
/// Debian's and Arch's, then Fedora's. The image has it under all these names.
const CERTIFICATES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/cert.pem",
    "/usr/lib/ssl/cert.pem",
];
/// None of these says anything of this machine or its users.
const FILES: [&str; 4] = ["/etc/services", "/etc/protocols", "/etc/mime.types", "/etc/os-release"];
const FOLDERS: [&str; 4] =
    ["/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8", "/usr/share/git-core/templates", "/lib/terminfo"];
/// Of git's own programs the rest serve repositories or send mail, and each is megabytes.
const LARGEST_GIT_SCRIPT: u64 = 200_000;
/// A volume belongs to root where the node does not hand it over. `pool/fill.sh` gives other images the same.
const GIT_SETTINGS: &str = "[safe]\n\tdirectory = *\n[user]\n\tname = sandbox\n\temail = sandbox@localhost\n";

/// Never from PATH, which differs between a user and root.
fn program(name: &str) -> Option<PathBuf> {
    ["/usr/bin", "/bin"].iter().map(|folder| Path::new(folder).join(name)).find(|file| is_public_file(file))
}

fn certificates() -> Option<&'static Path> {
    CERTIFICATES.iter().map(Path::new).find(|file| is_public_file(file))
}

/// One of these changes, comes or goes with any file that the image takes, but for Python's.
pub(super) fn source_files() -> Vec<PathBuf> {
    let mut files = Vec::from_iter(PROGRAMS.split(' ').filter_map(program));
    files.push("/etc/ld.so.cache".into());
    // If they cannot be listed, making the layer says so.
    files.extend(data_files().unwrap_or_default());
    files
}

/// What the image would lack.
pub(crate) fn missing() -> Vec<&'static str> {
    let installed = installed_libraries();
    let mut missing = Vec::from_iter(["bash", "git", "curl"].into_iter().filter(|name| program(name).is_none()));
    for (name, is_there) in [
        ("pip", Python::of_host().is_ok_and(|python| python.pip.as_deref().is_some_and(is_public))),
        ("time zones", is_public(TIME_ZONES.as_ref())),
        ("CA certificates", certificates().is_some()),
    ] {
        if !is_there {
            missing.push(name);
        }
    }
    missing.extend(MANYLINUX.split(' ').filter(|name| !installed.contains_key(*name)));
    missing
}

/// `linked` are files in the layer whose libraries are still to be added.
pub(super) fn add_to(layer: &mut LayerWriter, mut linked: Vec<PathBuf>) -> Result<()> {
    linked.extend(add_programs(layer)?);
    let installed = installed_libraries();
    for library in MANYLINUX.split(' ').chain(OTHER_LIBRARIES.split(' ')).filter_map(|name| installed.get(name)) {
        layer.copy(&library.path, &library.path)?;
        linked.push(library.path.clone());
    }
    let present = [add_libraries_of_many(layer, &linked)?, linked].concat();
    // ctypes finds a library by asking this, and the real one's answer would be of this machine.
    let listed = installed.values().filter(|library| present.contains(&library.path));
    let listing = String::from_iter(listed.map(|library| format!("{}\n", library.line)));
    layer.text("/sbin/ldconfig", 0o755, &format!("#!/bin/sh\n[ \"$1\" != -p ] || cat <<'END'\n{listing}END\n"))?;
    add_data(layer)
}

struct Library {
    path: PathBuf,
    /// As `ldconfig -p` lists it.
    line: String,
}

/// By their names. Of two for different architectures, ldconfig lists the machine's own first.
fn installed_libraries() -> BTreeMap<String, Library> {
    let listing = programs::command("ldconfig").and_then(|mut ldconfig| programs::output(ldconfig.arg("-p")));
    let mut libraries = BTreeMap::new();
    for line in listing.unwrap_or_default().lines() {
        if let (Some(name), Some((_, path))) = (line.split_whitespace().next(), line.split_once(" => "))
            && is_public_file(path.as_ref())
        {
            libraries.entry(name.into()).or_insert(Library { path: path.into(), line: line.into() });
        }
    }
    libraries
}

/// The first file that was copied for each device and inode.
type Copied = HashMap<(u64, u64), PathBuf>;

/// A program of many names is copied once. Its hard links stay such, since Ubuntu's coreutils refuse to run under any other
/// name than their file's.
fn add_program(layer: &mut LayerWriter, copied: &mut Copied, source: &Path, path: &Path) -> Result<()> {
    let metadata = source.metadata()?;
    let real = source.canonicalize()?;
    let first = copied.entry((metadata.dev(), metadata.ino())).or_insert(real.clone());
    layer.copy(first, first)?;
    layer.hard_link(&real, first)?;
    layer.link(path, real)
}

/// Returns the files that it copied.
fn add_programs(layer: &mut LayerWriter) -> Result<Vec<PathBuf>> {
    let mut copied = Copied::new();
    let mut add = |source: &Path, path: &Path| add_program(layer, &mut copied, source, path);
    for (name, source) in PROGRAMS.split(' ').filter_map(|name| Some((name, program(name)?))) {
        // The second hides busybox's link.
        for folder in ["/usr/bin", "/bin"] {
            add(&source, &Path::new(folder).join(name))?;
        }
    }
    if let Some(git) = program("git") {
        let own = PathBuf::from(programs::output(Command::new(&git).env_clear().arg("--exec-path"))?.trim_end());
        let size_of_git = git.metadata()?.len();
        for file in public_files(&own, Path::is_file)? {
            let size = file.metadata()?.len();
            let is_for_http =
                file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("git-remote-http"));
            if size == size_of_git {
                add(&git, &file)?;
            } else if is_for_http || size <= LARGEST_GIT_SCRIPT {
                add(&file, &file)?;
            }
        }
    }
    let mut files = Vec::from_iter(copied.into_values());
    files.sort();
    Ok(files)
}

fn data_files() -> Result<Vec<PathBuf>> {
    let mut files = Vec::from_iter(FILES.map(PathBuf::from).into_iter().filter(|file| is_public_file(file)));
    for folder in FOLDERS {
        files.extend(public_files(folder.as_ref(), |_| true)?);
    }
    // The last is this machine's own zone.
    let is_zone = |path: &Path| !["posix", "right", "localtime"].iter().any(|name| path.ends_with(name));
    files.extend(public_files(TIME_ZONES.as_ref(), is_zone)?);
    files.extend(certificates().map(PathBuf::from));
    Ok(files)
}

fn add_data(layer: &mut LayerWriter) -> Result<()> {
    copy_all(layer, &data_files()?)?;
    if let Some(bundle) = certificates() {
        CERTIFICATES.iter().try_for_each(|name| layer.link(name, bundle))?;
    }
    layer.text("/etc/nsswitch.conf", 0o644, "passwd: files\ngroup: files\nhosts: files dns\n")?;
    layer.text("/etc/gitconfig", 0o644, GIT_SETTINGS)
}

#[test]
fn each_name_of_a_program_leads_to_a_file_of_that_name() {
    let [host, image] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let host = host.path().canonicalize().unwrap();
    std::fs::write(host.join("["), "coreutils").unwrap();
    std::fs::hard_link(host.join("["), host.join("ls")).unwrap();
    let (mut layer, mut copied) = (LayerWriter::new().unwrap(), Copied::new());
    for name in ["[", "ls"] {
        let link = host.join(format!("link-to-{name}"));
        std::os::unix::fs::symlink(name, &link).unwrap();
        add_program(&mut layer, &mut copied, &link, &Path::new("/bin").join(name)).unwrap();
    }
    let mut file = &layer.finish().unwrap().file.try_clone().unwrap();
    std::io::Seek::rewind(&mut file).unwrap();
    tar::Archive::new(file).unpack(image.path()).unwrap();
    for name in ["[", "ls"] {
        let target = image.path().join("bin").join(name).read_link().unwrap();
        let file = image.path().join(target.strip_prefix("/").unwrap()).symlink_metadata().unwrap();
        assert_eq!((target, file.is_file(), file.nlink()), (host.join(name), true, 2));
    }
}
