//! Finds the kubeconfig of a target. Never the ambient current context, never in-cluster credentials.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::{
    access::{Grant, is_listening},
    driver::{Driver, stopped},
    existing::Found,
    k3d,
    target::Target,
};
use crate::{
    daemons::node::folder::Folder,
    finding::Reason,
    k8s::{Connection, Kubeconfig},
    sys::{child, child::Limit, state},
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
        let file = kubeconfig.file_of(&context);
        Connection::from_file(file, context, config, self.timeout(), self.outage())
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
            if !kubeconfig.has(&context) {
                bail!(
                    "{} has no context {context}; name one of these with --context: {}",
                    file.display(),
                    kubeconfig.contexts().join(", ")
                );
            }
            return Ok((kubeconfig, context));
        }
        let context = self.context.clone().unwrap_or_else(|| self.own_context());
        Ok((self.search(&context)?, context))
    }

    /// A cluster of this machine comes before the user's files, which may be left from an earlier one of its name.
    fn search(&self, context: &str) -> Result<Kubeconfig> {
        let files = Vec::from_iter(std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default()));
        let listed = existing_files(&files);
        let home = existing_files(&Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))));
        let is_in_a_file = [&listed, &home].into_iter().flatten().any(|kubeconfig| kubeconfig.has(context));
        let name = cluster_name_in(context);
        let limit = if is_in_a_file { Limit::Optional } else { Limit::Query };
        match name.map_or(Ok(None), |name| of_this_machine(name, limit)) {
            Ok(Some(own)) => {
                return Ok(listed.ok().filter(|listed| self.prefers(listed, &own, context)).unwrap_or(own));
            }
            Err(error) if !is_in_a_file || Reason::of(&error) == Reason::Interrupted => return Err(error),
            _ => {}
        }
        let stored = name.and_then(|name| stored(name).ok()).unwrap_or_default();
        let mut seen = Vec::new();
        for kubeconfig in [listed, Ok(stored), home] {
            let kubeconfig = kubeconfig?;
            if kubeconfig.has(context) {
                return Ok(kubeconfig);
            }
            seen.extend(kubeconfig.contexts().into_iter().map(String::from));
        }
        let others = if seen.is_empty() { String::new() } else { format!(" (found: {})", seen.join(", ")) };
        bail!(
            "there is no context {context} in KUBECONFIG, the state folder or ~/.kube/config{others}; \
             `k3d-gpu up` makes a cluster, and --context or --kubeconfig names one that exists"
        )
    }

    /// `KUBECONFIG` may lead to the same cluster as another user, or, for a context that was asked for, to another machine.
    fn prefers(&self, listed: &Kubeconfig, own: &Kubeconfig, context: &str) -> bool {
        let (Ok(listed), Ok(own)) = (listed.config(context), own.config(context)) else { return false };
        match loopback_port(&listed.cluster_url) {
            Some(port) => listed.root_cert == own.root_cert && Some(port) == own.cluster_url.port_u16(),
            None => self.context.is_some(),
        }
    }

    /// NAME, if the target's context is `k3d-NAME`.
    pub(super) fn name_in_context(&self) -> Option<String> {
        let context = match (&self.context, &self.kubeconfig) {
            (Some(context), _) => context.clone(),
            (None, None) => self.own_context(),
            // A pipe can be read only once.
            (None, Some(file)) => file.is_file().then(|| self.find().ok())??.1,
        };
        cluster_name_in(&context).map(String::from)
    }

    /// The `--cluster` that means the same as the target. Another machine's cluster may have the same context.
    pub(crate) fn name_on_this_machine(&self) -> Option<String> {
        let name = self.name_in_context()?;
        if self.kubeconfig.as_ref().is_some_and(|file| !file.is_file()) {
            return None;
        }
        let Ok((kubeconfig, context)) = self.find() else {
            // `up` would make it.
            return self.kubeconfig.is_none().then_some(name);
        };
        let own = of_this_machine(&name, Limit::Optional).ok()?.or_else(|| stored(&name).ok())?;
        (kubeconfig.config(&context).ok()?.root_cert == own.config(&context).ok()?.root_cert).then_some(name)
    }
}

fn cluster_name_in(context: &str) -> Option<&str> {
    context.strip_prefix("k3d-").filter(|name| !name.is_empty() && !name.contains('/'))
}

fn loopback_port(server: &http::Uri) -> Option<u16> {
    server.port_u16().filter(|_| matches!(server.host(), Some("127.0.0.1" | "0.0.0.0" | "localhost")))
}

/// The kubeconfig of the cluster that has this name now. `limit` is how long k3d may take to answer.
fn of_this_machine(name: &str, limit: Limit) -> Result<Option<Kubeconfig>> {
    let context = format!("k3d-{name}");
    let stored = stored(name)?;
    if stored.has(&context) {
        let is_local = Folder::of(name).is_ok_and(|folder| folder.kubeconfig().exists())
            || Grant::find(name).is_ok_and(|grant| grant.is_some_and(|grant| grant.driver == Driver::Local));
        // k3d may have made its cluster anew since that was stored.
        let port = stored.config(&context).ok().and_then(|config| loopback_port(&config.cluster_url));
        if is_local || port.is_some_and(is_listening) {
            return Ok(Some(stored));
        }
    }
    match k3d::program::kubeconfig(name, limit) {
        Ok(text) => Ok(Some(Kubeconfig::of_text(&text)?).filter(|kubeconfig| kubeconfig.has(&context))),
        Err(error) if child::was_cut_short(&error) => Err(error),
        Err(_) => Ok(None),
    }
}

fn existing_files(files: &[PathBuf]) -> Result<Kubeconfig> {
    Kubeconfig::read(&Vec::from_iter(files.iter().filter(|file| file.exists()).cloned()))
}

/// What either driver stored for this user, and then what root granted.
fn stored(name: &str) -> Result<Kubeconfig> {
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
    let (Some(name), Some(port)) = (cluster_name_in(context), loopback_port(server)) else { return Ok(()) };
    if Folder::of(name).is_ok_and(|folder| folder.init().is_some()) || is_listening(port) {
        return Ok(());
    }
    match Found::look_up(name, Limit::Optional).ok().and_then(|found| found.start_command(name)) {
        Some(start_command) => bail!(stopped(name, &start_command)),
        None => Ok(()),
    }
}
