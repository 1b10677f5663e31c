//! Which cluster a command talks to. Never the ambient current context, never in-cluster credentials.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};

use super::{Kubeconfig, k3d, local};
use crate::apply::Connection;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);
/// Unless a timeout was asked for, a cluster that is simply down should not cost the whole default.
const DEFAULT_OUTAGE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Target {
    pub cluster: String,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub timeout: Option<Duration>,
}

impl Target {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub fn own_context(&self) -> String {
        format!("k3d-{}", self.cluster)
    }

    /// The cluster that this kubeconfig file names as current.
    pub fn at(&self, kubeconfig: PathBuf) -> Self {
        Self { kubeconfig: Some(kubeconfig), context: None, ..self.clone() }
    }

    /// Reads the kubeconfig, once: later edits to it do not move a running command.
    pub fn connect(&self) -> Result<Connection> {
        let (kubeconfig, context) = self.find()?;
        let config = kubeconfig.config(&context)?;
        Connection::new(context, config, self.timeout(), self.timeout.unwrap_or(DEFAULT_OUTAGE))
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
        let listed =
            std::env::var_os("KUBECONFIG").map_or_else(Vec::new, |list| std::env::split_paths(&list).collect());
        let name = context.strip_prefix("k3d-").filter(|name| !name.contains('/')).unwrap_or(&self.cluster);
        let ours = [local::Folder::of(name).map(|folder| folder.kubeconfig()), k3d::kubeconfig_path(name)]
            .into_iter()
            .flatten()
            .collect();
        let home = Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")));
        let mut seen = Vec::new();
        for mut files in [listed, ours, home] {
            files.retain(|file| file.exists());
            let kubeconfig = Kubeconfig::read(&files)?;
            if kubeconfig.contexts().contains(&&*context) {
                return Ok((kubeconfig, context));
            }
            seen.extend(kubeconfig.contexts().into_iter().map(String::from));
        }
        if let Some(Ok(text)) = (context == format!("k3d-{name}")).then(|| k3d::kubeconfig(name)) {
            let mut kubeconfig = Kubeconfig::default();
            kubeconfig.add(&text, "k3d's kubeconfig".as_ref())?;
            return Ok((kubeconfig, context));
        }
        let others = if seen.is_empty() { String::new() } else { format!(" (found: {})", seen.join(", ")) };
        bail!(
            "there is no context {context} in KUBECONFIG, the state folder or ~/.kube/config{others}; \
             `k3d-gpu up` makes a cluster, and --context or --kubeconfig names one that exists"
        )
    }
}
