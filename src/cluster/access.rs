//! Lets the user who called sudo use root's cluster. `docs/reference/installation.md` describes the files.
//!
//! They lie in a folder of root's, so root never writes to a user's folders. It never reads a user's copy either.

use std::{
    fs,
    fs::Permissions,
    io::Write,
    net::{Ipv4Addr, SocketAddr, TcpStream},
    os::unix::fs::{PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::driver::Driver;
use crate::{
    k8s::Kubeconfig,
    sys::{
        digest::sha256,
        invocation,
        state::{entries_of, roots_default_folder, state_folder},
        variables,
    },
};

const USERS: &str = "/var/lib/k3d-gpu/users";
const GRANT_FILE: &str = "cluster.json";
const KUBECONFIG: &str = "kubeconfig";

/// One user's access to one of root's clusters.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Grant {
    pub(super) name: String,
    pub(super) driver: Driver,
    port: u16,
    /// Root's state folder, if `K3D_GPU_STATE_DIR` named it.
    state_folder: Option<String>,
    #[serde(skip)]
    folder: PathBuf,
}

/// Two state folders may each hold a cluster of one name.
fn folder_name(cluster: &str) -> Result<String> {
    let hash = sha256(state_folder()?.components().as_path().as_os_str().as_encoded_bytes());
    Ok(format!("{cluster}-{hash:.8}"))
}

/// The users who have access to the cluster.
fn users_of(folder_name: &str) -> Vec<u32> {
    let users = entries_of(USERS.as_ref()).into_iter().filter(|user| user.join(folder_name).exists());
    users.filter_map(|user| user.file_name()?.to_str()?.parse().ok()).collect()
}

/// Gives the caller of sudo access, and renews that of earlier callers, since the port may have changed.
/// Returns what to add to the summary.
pub(super) fn grant(cluster: &str, driver: Driver, kubeconfig: &str) -> Result<String> {
    let mut for_caller = String::new();
    if !geteuid().is_root() {
        return Ok(for_caller);
    }
    let folder_name = folder_name(cluster)?;
    let mut users = users_of(&folder_name);
    if let Some(caller) = variables::sudo_caller().filter(|caller| !users.contains(&caller.as_raw())) {
        users.push(caller.as_raw());
    }
    for user in users {
        let grant = Grant {
            name: cluster.into(),
            driver,
            port: port_in(kubeconfig)?,
            state_folder: variables::STATE_DIR.get().and(Some(state_folder()?.to_string_lossy().into())),
            folder: Path::new(USERS).join(user.to_string()).join(&folder_name),
        };
        let written = grant.write(user, kubeconfig);
        written.with_context(|| format!("cannot write {}, so using the cluster needs sudo", grant.folder.display()))?;
        if variables::sudo_caller().is_some_and(|caller| caller.as_raw() == user) {
            for_caller = format!("\nYou can use it without sudo; your kubeconfig is {}", grant.kubeconfig().display());
        }
    }
    Ok(for_caller)
}

fn port_in(kubeconfig: &str) -> Result<u16> {
    let parsed = Kubeconfig::of_text(kubeconfig)?;
    let config = parsed.config(parsed.current.as_deref().unwrap_or_default())?;
    config.cluster_url.port_u16().context("the cluster's kubeconfig names no port")
}

/// Takes away every user's access.
pub(super) fn revoke(cluster: &str) -> Result<()> {
    if !geteuid().is_root() {
        return Ok(());
    }
    let folder_name = folder_name(cluster)?;
    for user in users_of(&folder_name) {
        let folder = Path::new(USERS).join(user.to_string()).join(&folder_name);
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
        for above in folder.ancestors().skip(1).take(3) {
            // Stays while it holds others.
            let _ = fs::remove_dir(above);
        }
    }
    Ok(())
}

/// Whether anything listens on this port of the machine's loopback.
pub(super) fn is_listening(port: u16) -> bool {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let refusal = TcpStream::connect_timeout(&address, Duration::from_secs(1)).err();
    refusal.is_none_or(|error| error.kind() != std::io::ErrorKind::ConnectionRefused)
}

impl Grant {
    /// This user's. Root has none.
    pub(super) fn all() -> Vec<Self> {
        let read = |folder: PathBuf| {
            let grant: Self = serde_json::from_slice(&fs::read(folder.join(GRANT_FILE)).ok()?).ok()?;
            Some(Self { folder, ..grant })
        };
        entries_of(&Path::new(USERS).join(geteuid().to_string())).into_iter().filter_map(read).collect()
    }

    /// sudo drops the state folder's variable, so a cluster that was made without it is found with or without.
    pub(crate) fn find(cluster: &str) -> Result<Option<Self>> {
        let mut grants = Self::all();
        grants.retain(|grant| grant.name == cluster);
        let named = variables::STATE_DIR.get().and(state_folder().ok());
        let exact = grants.iter().position(|grant| grant.state_folder.as_ref().map(PathBuf::from) == named);
        if let Some(index) = exact.or(grants.iter().position(|grant| grant.state_folder.is_none())) {
            return Ok(Some(grants.swap_remove(index)));
        }
        if named.is_some() {
            return Ok(None);
        }
        if grants.len() > 1 {
            let folders = Vec::from_iter(grants.into_iter().filter_map(|grant| grant.state_folder)).join(" or ");
            bail!("root has several clusters named {cluster}; set {} to {folders}", variables::STATE_DIR);
        }
        Ok(grants.pop())
    }

    fn write(&self, user: u32, kubeconfig: &str) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        // Whatever the umask.
        for folder in self.folder.ancestors().take(4) {
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        self.replace(KUBECONFIG, kubeconfig.as_bytes(), user, 0o400)?;
        self.replace(GRANT_FILE, &serde_json::to_vec_pretty(self)?, 0, 0o644)
    }

    fn replace(&self, name: &str, content: &[u8], owner: u32, mode: u32) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(content)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        fchown(file.as_file(), Some(owner), None)?;
        file.persist(self.folder.join(name))?;
        Ok(())
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.folder.join(KUBECONFIG)
    }

    /// Root's processes may be hidden from this user, but the port is not.
    pub(super) fn runs(&self) -> bool {
        is_listening(self.port)
    }

    pub(super) fn roots_state_folder(&self) -> Option<PathBuf> {
        self.state_folder.as_ref().map(PathBuf::from).or_else(|| roots_default_folder().ok())
    }

    /// The line that runs a command on this cluster as root.
    pub(super) fn with_sudo(&self, arguments: &str) -> String {
        self.with_sudo_on_state(&invocation::on_cluster(arguments, &self.name))
    }

    /// The same for a command that takes no `--cluster`.
    pub(super) fn with_sudo_on_state(&self, arguments: &str) -> String {
        invocation::as_root_on(self.state_folder.as_deref(), arguments)
    }

    pub(super) fn needs_sudo(&self, arguments: &str) -> anyhow::Error {
        anyhow::anyhow!("cluster {} is root's, so this needs sudo: {}", self.name, self.with_sudo(arguments))
    }
}
