//! Finds and runs other programs.

use std::{
    ffi::OsString,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::variable;

/// Where `scripts/setup` installs.
pub fn tools() -> PathBuf {
    variable("K3D_GPU_TOOLS").map_or("/opt/k3d-gpu".into(), PathBuf::from)
}

/// The tools folder, then PATH, then the folders that sudo and cron leave out of it.
pub fn search_path() -> OsString {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let system = ["/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    let folders = [tools().join("bin")].into_iter().chain(std::env::split_paths(&path)).chain(system);
    std::env::join_paths(folders.filter_map(|folder| std::path::absolute(folder).ok())).unwrap_or(path)
}

pub fn find(name: &str) -> Option<PathBuf> {
    which::which_in_global(name, Some(search_path())).ok()?.next()
}

pub fn command(name: &str) -> Result<Command> {
    Ok(Command::new(
        find(name).with_context(|| format!("{name} is not installed; `k3d-gpu doctor` says how to get it"))?,
    ))
}

/// The folder that holds the CNI plugins.
pub fn cni_plugins() -> Option<PathBuf> {
    let beside_kubelet = find("kubelet").and_then(|kubelet| Some(kubelet.parent()?.parent()?.join("lib/cni")));
    let usual = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"].map(PathBuf::from);
    [tools().join("lib/cni")].into_iter().chain(beside_kubelet).chain(usual).find(|folder| folder.join("ptp").is_file())
}

/// Runs a command to its end and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
