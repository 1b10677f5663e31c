//! A sandbox's files at one moment, for the sandboxes that start `--from` it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{changes::Changes, handle::Handle, node};
use crate::{
    api::keys,
    daemons::node::requests::Request,
    k8s::{ContainerExt, Meta, names::random_suffix},
};

const DELETE_WITHIN: Duration = Duration::from_secs(5);

pub(crate) struct Snapshot {
    /// As the user named it.
    name: String,
    pub(crate) pool: String,
    source: Handle,
    files: Files,
}

enum Files {
    /// A layer that a local node holds under this name.
    OnNode(String),
    Here(Changes),
}

impl Snapshot {
    /// If this process is killed, a node deletes it once it has not been used for `life`.
    pub(crate) async fn take(name: &str, source: Handle, life: Duration) -> Result<Self> {
        let pool = source.pod.metadata.label(keys::POOL);
        let pool =
            pool.with_context(|| format!("sandbox {name} is not of one of k3d-gpu's pools; keep a new one"))?.into();
        let files = if source.has_layer_on_node() {
            let snapshot = random_suffix(24);
            node::ask(&source, &Request::Save { snapshot: snapshot.clone(), life })
                .await
                .map(|()| Files::OnNode(snapshot))
        } else {
            Changes::of(&source, None).await.map(Files::Here)
        };
        let files = files.with_context(|| format!("cannot copy the files of sandbox {name}"))?;
        Ok(Self { name: name.into(), pool, source, files })
    }

    pub(super) fn on_node(&self) -> Option<&str> {
        if let Files::OnNode(name) = &self.files { Some(name) } else { None }
    }

    /// Changes to another image, or of another user, would give a sandbox that never was.
    pub(super) fn require_fit(&self, sandbox: &Handle) -> Result<()> {
        let basis = |sandbox: &Handle| {
            let user = sandbox.pod.spec.as_ref().and_then(|spec| spec.security_context.as_ref()?.run_as_user);
            (sandbox.container().map(|container| container.image().to_owned()), user)
        };
        let Self { name, pool, source, .. } = self;
        ensure!(
            basis(sandbox) == basis(source),
            "pool {pool} has got another image or user since sandbox {name} was made; prepare a new one"
        );
        Ok(())
    }

    pub(super) async fn restore(&self, sandbox: &Handle) -> Result<()> {
        self.require_fit(sandbox)?;
        let restored = match &self.files {
            Files::OnNode(name) => node::ask(sandbox, &Request::Restore { snapshot: name.clone() }).await,
            Files::Here(changes) => changes.apply(sandbox).await,
        };
        restored.with_context(|| format!("cannot give the new sandbox the files of {}", self.name))
    }

    pub(crate) async fn delete(&self) {
        if let Files::OnNode(name) = &self.files {
            let request = Request::Delete { snapshot: name.clone() };
            // If this fails, it expires.
            let _ = tokio::time::timeout(DELETE_WITHIN, node::ask(&self.source, &request)).await;
        }
    }
}
