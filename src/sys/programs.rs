//! Finds the programs of this machine, and reads their output and their versions.

use std::{
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{child, child::Limit, variables};

/// Where `scripts/setup` installs.
pub fn tools() -> PathBuf {
    variables::TOOLS.path().unwrap_or("/opt/k3d-gpu".into())
}

/// The tools folder, then PATH, then the folders that sudo and cron leave out of it.
pub fn search_path() -> OsString {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let system = ["/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    let folders = [tools().join("bin")].into_iter().chain(std::env::split_paths(&path)).chain(system);
    std::env::join_paths(folders.filter_map(|folder| std::path::absolute(folder).ok())).unwrap_or(path)
}

pub(crate) fn find(name: &str) -> Option<PathBuf> {
    which::which_in_global(name, Some(search_path())).ok()?.next()
}

pub(crate) fn command(name: &str) -> Result<Command> {
    Ok(Command::new(
        find(name).with_context(|| format!("{name} is not installed; `k3d-gpu doctor` says how to get it"))?,
    ))
}

/// The folder that holds the CNI plugins.
pub(crate) fn cni_plugins() -> Option<PathBuf> {
    let beside_kubelet = find("kubelet").and_then(|kubelet| Some(kubelet.parent()?.parent()?.join("lib/cni")));
    let usual = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"].map(PathBuf::from);
    [tools().join("lib/cni")].into_iter().chain(beside_kubelet).chain(usual).find(|folder| folder.join("ptp").is_file())
}

/// Runs a command to its end and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = child::output(command, Limit::Query)?;
    ensure!(
        output.status.success(),
        "{name} failed ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(crate) fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// The major, minor and patch parts of a program's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u32, pub(crate) u32, pub(crate) u32);

impl Version {
    /// What `NAME --version` says; `None` if it names no version.
    pub(crate) fn of(name: &str) -> Result<Option<Self>> {
        let output = child::output(command(name)?.arg("--version"), Limit::Query)?;
        Ok(Self::find_in(&String::from_utf8_lossy(&output.stdout)))
    }

    pub(crate) fn find_in(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| {
            let mut parts = word.trim_start_matches('v').split(['.', '-', '+', '~']).map(|part| part.parse().ok());
            Some(Self(parts.next()??, parts.next()??, parts.next().flatten().unwrap_or(0)))
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(major, minor, 0) => write!(formatter, "{major}.{minor}"),
            Self(major, minor, patch) => write!(formatter, "{major}.{minor}.{patch}"),
        }
    }
}

/// The test of `sd_booted`. A container that shares the host's `/run` passes it too, but has another first process.
pub(crate) fn has_systemd() -> bool {
    let is_in_container = std::fs::read_to_string("/proc/1/comm").is_ok_and(|name| name.trim() != "systemd");
    Path::new("/run/systemd/system").is_dir() && !is_in_container
}

#[test]
fn finds_the_version_in_what_each_program_prints() {
    for (printed, expected) in [
        ("etcd Version: 3.3.25\nGo Version: go1.18.1", Some(Version(3, 3, 25))),
        ("containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1", Some(Version(1, 6, 20))),
        ("ctr github.com/containerd/containerd/v2 2.1.9+unknown", Some(Version(2, 1, 9))),
        ("ctr containerd.io v1.7.27", Some(Version(1, 7, 27))),
        ("Kubernetes v1.34.3", Some(Version(1, 34, 3))),
        ("k3d version v5.9.0\nk3s version v1.35.5-k3s1 (default)", Some(Version(5, 9, 0))),
        ("no space left", None),
    ] {
        assert_eq!(Version::find_in(printed), expected, "{printed}");
    }
}
