//! Who ran this program, and the shell lines that would run it again.

use std::path::Path;

use nix::unistd::geteuid;

use super::{variables, variables::Variable};

const NAME: &str = "k3d-gpu";
/// On every distribution's `secure_path`.
const FOLDERS_OF_SUDO: [&str; 2] = ["/usr/bin", "/usr/sbin"];
/// The same, but for Red Hat's.
const LOCAL_FOLDER: &str = "/usr/local/bin";
/// They say which cluster is meant and what it is made of, and sudo drops them.
const SETTINGS: [Variable; 4] = [variables::STATE_DIR, variables::CLUSTER, variables::TOOLS, variables::VENDORS];

pub(crate) fn quoted(word: &str) -> String {
    // With NULs allowed it cannot fail. A shell drops them.
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}

/// `arguments` for this cluster, as they are typed.
pub(crate) fn on_cluster(arguments: &str, cluster: &str) -> String {
    let is_default = cluster == variables::CLUSTER.get().as_deref().unwrap_or(variables::DEFAULT_CLUSTER);
    if is_default { arguments.into() } else { format!("{arguments} --cluster {cluster}") }
}

/// A line that runs this very program with no sudo.
pub(crate) fn plain(arguments: &str) -> String {
    let on_path = which::which(NAME).is_ok_and(|found| is_this_program(&found));
    format!("{} {arguments}", if on_path { NAME.into() } else { own_path() })
}

/// A line that runs this very program on a cluster as it is run now: with sudo, or without.
pub(crate) fn as_now(arguments: &str, cluster: &str) -> String {
    if variables::sudo_caller().is_some() {
        as_root(arguments, cluster)
    } else {
        plain(&on_cluster(arguments, cluster))
    }
}

/// A line that runs this very program on a cluster as root, with the same folders.
pub(crate) fn as_root(arguments: &str, cluster: &str) -> String {
    as_root_on(None, &on_cluster(arguments, cluster))
}

/// The same, on a state folder that the caller's variables may not name.
pub(crate) fn as_root_on(state: Option<&str>, arguments: &str) -> String {
    if is_typed_by_root() {
        return plain(arguments);
    }
    let mut words = vec!["sudo".to_owned()];
    for name in SETTINGS {
        let value = state.filter(|_| name == variables::STATE_DIR).map(String::from).or(name.get());
        if let Some(value) = value {
            words.push(format!("{name}={}", quoted(&value)));
        }
    }
    let mut folders = Vec::from(FOLDERS_OF_SUDO);
    if !Path::new("/etc/redhat-release").exists() {
        folders.push(LOCAL_FOLDER);
    }
    let sudo_finds_it = folders.iter().any(|folder| is_this_program(&Path::new(folder).join(NAME)));
    words.push(if sudo_finds_it { NAME.into() } else { own_path() });
    words.push(arguments.into());
    words.join(" ")
}

/// This run's own command line, as root.
pub(crate) fn again_as_root() -> String {
    let words = Vec::from_iter(std::env::args_os().skip(1).map(|word| quoted(&word.to_string_lossy())));
    as_root_on(None, &words.join(" "))
}

/// A line that runs another program as root.
pub(crate) fn sudo(line: &str) -> String {
    if is_typed_by_root() { line.into() } else { format!("sudo {line}") }
}

fn is_typed_by_root() -> bool {
    geteuid().is_root() && variables::sudo_caller().is_none()
}

/// Whether the first word of a line that this module or a message has made stands for k3d-gpu.
pub(crate) fn names_this_program(word: &str) -> bool {
    word == NAME || (word.starts_with('/') && is_this_program(Path::new(word)))
}

fn is_this_program(path: &Path) -> bool {
    let this = std::env::current_exe().and_then(|this| this.canonicalize());
    this.is_ok_and(|this| path.canonicalize().is_ok_and(|path| path == this))
}

fn own_path() -> String {
    std::env::current_exe().map_or(NAME.into(), |path| quoted(&path.to_string_lossy()))
}

/// Whoever typed the command, also through sudo.
pub(crate) fn user_name() -> String {
    let id = variables::sudo_caller().unwrap_or_else(geteuid);
    nix::unistd::User::from_uid(id).ok().flatten().map_or_else(|| format!("user {id}"), |user| user.name)
}
