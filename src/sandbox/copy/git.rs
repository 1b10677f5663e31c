//! Which files of a download git would take orders from: settings, hooks, and whatever makes a folder a repository.
//! History is only data, and may come.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::transfer::resolved;
use crate::sys::programs;

/// Of a repository's own folder, these hold history and nothing else. So does a name that ends in `HEAD`.
const HISTORY: [&str; 9] =
    ["objects", "refs", "packed-refs", "reftable", "logs", "index", "shallow", "lfs", "COMMIT_EDITMSG"];
/// A folder with all of either is a repository, whatever its name.
const REPOSITORY_FILES: [&[&str]; 2] = [&["HEAD", "objects", "refs"], &["HEAD", "commondir"]];

/// What a file or a folder is to git.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Ordinary,
    Repository,
    History,
    Config,
}

pub(crate) struct GitGuard {
    /// Only a folder that the download makes may gain a repository, which then has no settings and no hooks.
    is_target_new: bool,
    /// The hooks and the included settings of this machine's repositories, wherever they are. In lower case.
    configured: Vec<PathBuf>,
}

impl GitGuard {
    pub(crate) fn new(target: &Path) -> Self {
        let mut guard = Self { is_target_new: !exists(target), configured: Vec::new() };
        target.ancestors().skip(1).for_each(|folder| guard.enter(folder));
        guard
    }

    /// The role of the folder that holds the target.
    pub(super) fn role_above(target: &Path) -> Role {
        // A work tree may be inside its bare repository.
        let mut above = target.ancestors().take_while(|folder| !exists(&folder.join(".git"))).skip(1);
        if above.any(|folder| is_dot_git(name_of(folder)) || is_repository(&[folder])) {
            Role::Config
        } else {
            Role::Ordinary
        }
    }

    /// Must be told each folder of this machine before its entries are judged.
    pub(crate) fn enter(&mut self, folder: &Path) {
        if exists(&folder.join(".git")) {
            self.configured.extend(configured_in(folder).iter().map(|path| lower_case(&resolved(path))));
        }
    }

    /// Of `staged`, which is to become `target` in a folder of the role `above`.
    pub(crate) fn role(&self, above: Role, staged: &Path, target: &Path) -> Role {
        let name = name_of(target);
        let is_link = staged.is_symlink();
        let is_executed = match above {
            Role::Config => true,
            Role::Repository => is_link || !is_history(name),
            // It names more folders to read objects from.
            Role::History => is_link || name.eq_ignore_ascii_case("alternates") || completes_repository(staged, target),
            Role::Ordinary => completes_repository(staged, target),
        };
        if is_executed || self.is_configured(target, is_link) {
            return Role::Config;
        }
        let is_new_repository = self.is_target_new && is_repository(&[staged]) && (name == ".git" || !is_dot_git(name));
        if !is_link && staged.is_dir() && (is_new_repository || is_repository(&[target])) {
            Role::Repository
        } else if is_dot_git(name) {
            Role::Config
        } else if above == Role::Ordinary {
            Role::Ordinary
        } else {
            Role::History
        }
    }

    fn is_configured(&self, target: &Path, is_link: bool) -> bool {
        let target = lower_case(target);
        self.configured.iter().any(|path| target.starts_with(path) || (is_link && path.starts_with(&target)))
    }
}

fn name_of(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn lower_case(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

/// Also each name that a file system of macOS or Windows takes for it.
fn is_dot_git(name: &OsStr) -> bool {
    let is_ignored = |letter| matches!(letter, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name = name.to_string_lossy().replace(is_ignored, "").to_ascii_lowercase();
    [".git", "git~1"].contains(&name.trim_end_matches(['.', ' ']))
}

fn is_history(name: &OsStr) -> bool {
    name.to_str()
        .is_some_and(|name| HISTORY.contains(&name) || name.ends_with("HEAD") || name.starts_with("sharedindex."))
}

/// Whether these folders, laid over each other, are one.
fn is_repository(folders: &[&Path]) -> bool {
    REPOSITORY_FILES
        .iter()
        .any(|signs| signs.iter().all(|sign| folders.iter().any(|folder| exists(&folder.join(sign)))))
}

/// Whether it is one of the signs of a repository in a folder that would have all the others.
fn completes_repository(staged: &Path, target: &Path) -> bool {
    let name = name_of(target);
    let is_there = |sign: &&str| {
        name.eq_ignore_ascii_case(sign) || [staged, target].iter().any(|path| exists(&path.with_file_name(sign)))
    };
    REPOSITORY_FILES
        .iter()
        .any(|signs| signs.iter().any(|sign| name.eq_ignore_ascii_case(sign)) && signs.iter().all(is_there))
}

/// Asks git, with commands that run nothing. Where there is no git, nothing takes orders.
fn configured_in(work_tree: &Path) -> Vec<PathBuf> {
    let ask = |words: &[&str]| {
        let mut git = programs::command("git").ok()?;
        git.current_dir(work_tree).env_remove("GIT_DIR").args(["-c", "safe.directory=*"]).args(words);
        // Not `programs::output`, which runs nothing after a Ctrl-C; a download follows that too.
        let answer = git.output().ok().filter(|answer| answer.status.success())?;
        Some(String::from_utf8_lossy(&answer.stdout).into_owned())
    };
    let mut paths = Vec::new();
    if let Some(hooks) = ask(&["rev-parse", "--git-path", "hooks"]) {
        let hooks = work_tree.join(hooks.trim_end_matches('\n'));
        // A hook may be a link into the work tree.
        paths.extend(hooks.read_dir().into_iter().flatten().flatten().map(|hook| hook.path()));
        // Husky's hooks in `.husky/_` run their namesakes in `.husky`.
        paths.push(if hooks.ends_with(".husky/_") { hooks.with_file_name("") } else { hooks });
    }
    let includes = ask(&["config", "-z", "--show-origin", "--type=path", "--get-regexp", r"^include(if\..*)?\.path$"]);
    let includes = includes.unwrap_or_default();
    for include in Vec::from_iter(includes.split('\0')).chunks_exact(2) {
        if let (Some(origin), Some((_, path))) = (include[0].strip_prefix("file:"), include[1].split_once('\n')) {
            paths.push(work_tree.join(origin).with_file_name(path));
        }
    }
    paths
}
