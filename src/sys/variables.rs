//! Every environment variable that k3d-gpu takes a setting from.

use std::{fmt, path::PathBuf};

use anyhow::{Result, bail, ensure};
use nix::unistd::{Uid, geteuid};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Variable(&'static str);

impl Variable {
    pub(crate) fn name(self) -> &'static str {
        self.0
    }

    pub(crate) fn get(self) -> Option<String> {
        variable(self.0)
    }

    pub(crate) fn path(self) -> Option<PathBuf> {
        self.get().map(PathBuf::from)
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

// The target.
pub(crate) const CLUSTER: Variable = Variable("K3D_GPU_CLUSTER");
pub(crate) const KUBECONFIG: Variable = Variable("K3D_GPU_KUBECONFIG");
pub(crate) const CONTEXT: Variable = Variable("K3D_GPU_CONTEXT");
pub(crate) const TIMEOUT: Variable = Variable("K3D_GPU_SANDBOX_TIMEOUT");
pub(crate) const DEFAULT_CLUSTER: &str = "gpu";

// The machine.
pub(crate) const STATE_DIR: Variable = Variable("K3D_GPU_STATE_DIR");
pub(super) const XDG_STATE_HOME: Variable = Variable("XDG_STATE_HOME");
pub(super) const CACHE_DIR: Variable = Variable("K3D_GPU_CACHE_DIR");
pub(super) const XDG_CACHE_HOME: Variable = Variable("XDG_CACHE_HOME");
pub(crate) const TOOLS: Variable = Variable("K3D_GPU_TOOLS");
pub(crate) const SYSROOT: Variable = Variable("K3D_GPU_SYSROOT");
pub(crate) const VENDORS: Variable = Variable("K3D_GPU_VENDORS");
pub(crate) const COLUMNS: Variable = Variable("COLUMNS");
pub(crate) const DOCKER_CONFIG: Variable = Variable("DOCKER_CONFIG");
const SUDO_UID: Variable = Variable("SUDO_UID");

// Files and images that stand in for the built-in ones.
pub(crate) const SHARE: Variable = Variable("K3D_GPU_SHARE");
pub(crate) const MANIFEST: Variable = Variable("K3D_GPU_SANDBOX");
pub(crate) const PROFILE: Variable = Variable("K3D_GPU_SANDBOX_PROFILE");
pub(crate) const PLUGIN: Variable = Variable("K3D_GPU_PLUGIN");
pub(crate) const TEST_IMAGE: Variable = Variable("K3D_GPU_TEST_IMAGE");

// The k3d driver.
pub(crate) const NODE_IMAGE: Variable = Variable("K3D_GPU_IMAGE");
pub(crate) const K3S_ARGUMENTS: Variable = Variable("K3D_GPU_K3S_ARGS");
pub(crate) const NODE_LABELS: Variable = Variable("K3D_GPU_NODE_LABELS");
pub(crate) const VOLUMES: Variable = Variable("K3D_GPU_VOLUMES");
pub(crate) const BALLOONS: Variable = Variable("K3D_GPU_BALLOONS");
const MERGE_KUBECONFIG: Variable = Variable("K3D_GPU_MERGE_KUBECONFIG");

// The model endpoint of `--remote`.
/// The first that is set counts.
pub(crate) const REMOTE_URLS: [Variable; 3] =
    [Variable("OPENAI_BASE_URL"), Variable("OPENAI_API_BASE"), Variable("OPENAI_HOST")];
pub(crate) const REMOTE_KEY: Variable = Variable("OPENAI_API_KEY");
pub(crate) const REMOTE_MODEL: Variable = Variable("OPENAI_MODEL");

/// The folder that stands for `/` when hardware is read.
pub(crate) fn sysroot() -> PathBuf {
    SYSROOT.path().unwrap_or("/".into())
}

/// A value that is not text would count as unset, and so choose another cluster or folder.
pub(crate) fn require_text() -> Result<()> {
    for (name, value) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"K3D_GPU_")) {
        ensure!(value.to_str().is_some(), "{} is not UTF-8; correct it or unset it", name.display());
    }
    Ok(())
}

/// For the variables that take one of a few words, where any other would quietly count as a no.
pub(crate) fn require_known_words() -> Result<()> {
    for (variable, [off, on]) in [(BALLOONS, ["k3s", "external"]), (MERGE_KUBECONFIG, ["0", "1"])] {
        if let Some(value) = variable.get() {
            ensure!(value == off || value == on, "{variable} is {value:?}; write {off} or {on}");
        }
    }
    let words = vendor_words();
    for word in &words {
        let vendor = word.strip_prefix('-').unwrap_or(word);
        ensure!(
            ["auto", "none"].contains(&word.as_str()) || ["nvidia", "hybrid"].contains(&vendor),
            "{VENDORS} has {word:?}, which k3d-gpu does not know; write auto, none, or a list of nvidia and hybrid, \
             such as auto,-nvidia"
        );
        let contradicts = |other: &&String| match word.as_str() {
            "none" => *other != "none" && !other.starts_with('-'),
            _ => **other == format!("-{word}"),
        };
        if let Some(other) = words.iter().find(contradicts) {
            bail!("{VENDORS} has both {word} and {other}; leave one out");
        }
    }
    Ok(())
}

fn vendor_words() -> Vec<String> {
    let list = VENDORS.get().unwrap_or_default();
    list.split(',').map(str::trim).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// Whether `K3D_GPU_VENDORS` forces a kind of hardware on or off. `None` leaves it to detection.
pub(crate) fn vendor_choice(vendor: &str) -> Option<bool> {
    let words = vendor_words();
    let has = |wanted: &str| words.iter().any(|word| word == wanted);
    if has(&format!("-{vendor}")) {
        Some(false)
    } else if has(vendor) {
        Some(true)
    } else if has("auto") || words.iter().all(|word| word.starts_with('-')) {
        None
    } else {
        Some(false)
    }
}

/// The user for whom root runs this, through sudo.
pub(crate) fn sudo_caller() -> Option<Uid> {
    let caller = Uid::from_raw(SUDO_UID.get()?.parse().ok()?);
    (geteuid().is_root() && !caller.is_root()).then_some(caller)
}

pub(crate) fn balloons_are_external() -> bool {
    BALLOONS.get().as_deref() == Some("external")
}

pub(crate) fn merges_kubeconfig() -> bool {
    MERGE_KUBECONFIG.get().as_deref() == Some("1")
}

/// A variable's value; set but empty counts as unset, as in a shell script.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
