//! Carries TCP to a port of a sandbox, through the API server.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ObjectMeta, Portforwarder};
use tokio::{
    io,
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    find::FilesGone,
    handle,
    handle::{Handle, Loss},
};
use crate::{
    api,
    id::Kind,
    k8s::{Connection, Detail, Typed, controller_of},
};

/// Kubernetes cannot pass on that a caller has finished sending. So it then gets the answer until that pauses this long.
const LAST_PAUSE: Duration = Duration::from_secs(5);

/// Its connection ends with it.
pub(crate) struct Forward(Portforwarder);

impl Drop for Forward {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Fails if what answers on the pod's ports is not the sandbox that was claimed.
pub(crate) async fn require_reachable(cluster: &Connection, sandbox: &Handle) -> Result<()> {
    let is_own = sandbox.pod.spec.as_ref().is_none_or(|spec| spec.host_network != Some(true));
    ensure!(is_own, "sandbox {} shares its node's network, so its ports are the node's", sandbox.pod.name());
    let Some(claim) = claim_of(cluster, sandbox).await? else { return Ok(()) };
    if let Some(Loss::All(why)) = handle::loss_of(&claim, Some(sandbox)) {
        bail!(FilesGone(why));
    }
    Ok(())
}

pub(crate) async fn claim_of(cluster: &Connection, sandbox: &Handle) -> Result<Option<ObjectMeta>> {
    let Some(owner) = owner_of(cluster, &sandbox.pod.metadata, &api::SANDBOX).await? else { return Ok(None) };
    owner_of(cluster, &owner, &api::CLAIM).await
}

async fn owner_of(cluster: &Connection, object: &ObjectMeta, kind: &Kind) -> Result<Option<ObjectMeta>> {
    let Some(owner) = controller_of(object).filter(|owner| kind.is_named_by(owner)) else { return Ok(None) };
    let id = kind.at(object.namespace.as_deref().unwrap_or_default(), &owner.name);
    Ok(cluster.get(&id, Detail::Metadata).await?.map(|owner| owner.meta))
}

pub(crate) async fn open(
    cluster: &Connection,
    sandbox: &Handle,
    port: u16,
) -> Result<(Forward, impl AsyncRead + AsyncWrite + Unpin + use<>)> {
    require_reachable(cluster, sandbox).await?;
    let id = sandbox.pod.id();
    let pods = kube::Api::<Pod>::namespaced(cluster.upgradable()?, id.namespace.as_deref().unwrap_or_default());
    let mut forward = Forward(pods.portforward(&id.name, &[port]).await?);
    let stream = forward.0.take_stream(port).context("the port-forward has no stream")?;
    Ok((forward, stream))
}

/// Until the sandbox closes the connection, or the caller has gone.
pub(crate) async fn join(near: impl AsyncRead + AsyncWrite, far: impl AsyncRead + AsyncWrite) -> io::Result<()> {
    let (mut from_caller, mut to_caller) = io::split(near);
    let (mut from_sandbox, mut to_sandbox) = io::split(far);
    let has_sent_all = CancellationToken::new();
    let inward = async {
        // What the sandbox has already answered must still be passed on.
        let _ = io::copy(&mut from_caller, &mut to_sandbox).await;
        has_sent_all.cancel();
        std::future::pending().await
    };
    let outward = async {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let paused = async {
                has_sent_all.cancelled().await;
                sleep(LAST_PAUSE).await;
            };
            tokio::select! {
                count = from_sandbox.read(&mut buffer) => match count? {
                    0 => return to_caller.shutdown().await,
                    count => to_caller.write_all(&buffer[..count]).await?,
                },
                () = paused => return Ok(()),
            }
        }
    };
    tokio::select! { outcome = outward => outcome, never = inward => never }
}

impl Forward {
    /// What the node said, as when nothing listens on the port.
    pub(crate) async fn node_error(mut self, port: u16) -> Option<String> {
        tokio::time::timeout(Duration::from_millis(200), self.0.take_error(port)?).await.ok()?
    }
}
