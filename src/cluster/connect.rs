//! Finds the kubeconfig of a target. Never the ambient current context, never in-cluster credentials.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::{
    absence::stopped,
    access::{Grant, is_listening},
    existing::Found,
    k3d,
    target::Target,
};
use crate::{
    config::state,
    k8s::{connection::Connection, kubeconfig::Kubeconfig},
    node::folder::Folder,
    process::child::{self, Limit},
};

/// Where another program finds the target.
pub(crate) struct Origin {
    pub(crate) file: Option<PathBuf>,
    pub(crate) context: String,
}

impl Target {
    /// Reads the kubeconfig, once: later edits to it do not move a running command.
    pub(crate) fn connect(&self) -> Result<Connection> {
        let (kubeconfig, context) = self.find()?;
        let config = kubeconfig.config(&context)?;
        refuse_if_stopped(&context, &config.cluster_url)?;
        Connection::new(context, config, self.timeout(), self.outage())
    }

    pub(crate) fn origin(&self) -> Result<Origin> {
        let (kubeconfig, context) = self.find()?;
        Ok(Origin { file: kubeconfig.only_file().map(Into::into), context })
    }

    fn find(&self) -> Result<(Kubeconfig, String)> {
        if let Some(file) = &self.kubeconfig {
            let kubeconfig = Kubeconfig::read(std::slice::from_ref(file))?;
            let context = self.context.clone().or(kubeconfig.current.clone());
            let context = context
                .with_context(|| format!("{} has no current-context; name one with --context", file.display()))?;
            if !kubeconfig.contexts().contains(&&*context) {
                bail!(
                    "{} has no context {context}; name one of these with --context: {}",
                    file.display(),
                    kubeconfig.contexts().join(", ")
                );
            }
            return Ok((kubeconfig, context));
        }
        let context = self.context.clone().unwrap_or_else(|| self.own_context());
        let listed: Vec<PathBuf> =
            std::env::var_os("KUBECONFIG").map_or_else(Vec::new, |list| std::env::split_paths(&list).collect());
        let name = context.strip_prefix("k3d-").filter(|name| !name.contains('/')).unwrap_or(&self.cluster);
        let home = Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")));
        let sources: [&dyn Fn() -> Result<Kubeconfig>; 3] =
            [&|| existing_files(&listed), &|| of_our_clusters(name), &|| existing_files(&home)];
        let mut seen = Vec::new();
        for source in sources {
            let kubeconfig = source()?;
            if kubeconfig.contexts().contains(&&*context) {
                return Ok((kubeconfig, context.clone()));
            }
            seen.extend(kubeconfig.contexts().into_iter().map(String::from));
        }
        if context == format!("k3d-{name}") {
            match k3d::program::kubeconfig(name) {
                Ok(text) => return Ok((Kubeconfig::of_text(&text)?, context)),
                Err(error) if child::was_cut_short(&error) => return Err(error),
                Err(_) => {}
            }
        }
        let others = if seen.is_empty() { String::new() } else { format!(" (found: {})", seen.join(", ")) };
        bail!(
            "there is no context {context} in KUBECONFIG, the state folder or ~/.kube/config{others}; \
             `k3d-gpu up` makes a cluster, and --context or --kubeconfig names one that exists"
        )
    }
}

fn existing_files(files: &[PathBuf]) -> Result<Kubeconfig> {
    Kubeconfig::read(&Vec::from_iter(files.iter().filter(|file| file.exists()).cloned()))
}

/// What either driver stored for this user, and then what root granted.
fn of_our_clusters(name: &str) -> Result<Kubeconfig> {
    let mut merged = Kubeconfig::default();
    // Without a home folder there is no state folder, and the other sources may still do.
    if let Ok(folder) = Folder::of(name)
        && folder.kubeconfig().exists()
    {
        merged.add(&folder.read_kubeconfig()?, &folder.kubeconfig())?;
    }
    if let Ok(file) = k3d::files::kubeconfig_path(name)
        && let Some(text) = state::read_trusted(&file)?
    {
        merged.add(&text, &file)?;
    }
    if merged.contexts().is_empty()
        && let Some(grant) = Grant::find(name)?
    {
        return Kubeconfig::read(&[grant.kubeconfig()]);
    }
    Ok(merged)
}

/// Spares a command on a stopped cluster of this machine the retries that an outage gets.
fn refuse_if_stopped(context: &str, server: &http::Uri) -> Result<()> {
    let Some(name) = context.strip_prefix("k3d-").filter(|name| !name.contains('/')) else { return Ok(()) };
    let is_here = matches!(server.host(), Some("127.0.0.1" | "0.0.0.0" | "localhost"));
    let Some(port) = server.port_u16().filter(|_| is_here) else { return Ok(()) };
    if Folder::of(name).is_ok_and(|folder| folder.init().is_some()) || is_listening(port) {
        return Ok(());
    }
    match Found::look_up(name, Limit::Glance).ok().and_then(|found| found.way_to_start(name)) {
        Some(way_to_start) => bail!(stopped(name, &way_to_start)),
        None => Ok(()),
    }
}
