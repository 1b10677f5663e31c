//! Loads an image archive into the cluster that a command talks to.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::{
    apply::{
        send::{discard, perform},
        write::Write,
    },
    cluster::{abilities::Abilities, existing::Existing, k3d},
    finding::{Finding, Reason},
    id::Id,
    k8s::{
        connection::Connection, error::ApiError, health, kinds, names::random_suffix, object::Object,
        readiness::Readiness, source::Source, wait::Wait,
    },
    process::{progress::Activity, signal::Stop},
    sandbox::{exec::feed, handle::Handle},
};

/// After this, a pod that a killed run left ends by itself.
const LONGEST_LOAD: Duration = Duration::from_secs(3600);
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(10);

pub(super) enum Loader {
    /// A local node's socket is root's. Its administrator need not be root, and packages must not be installed as root,
    /// whose index settings are not the user's. So a pod runs the node's own command.
    Pod {
        node: String,
        image: String,
        command: Vec<String>,
    },
    K3d(String),
}

impl Loader {
    /// `None` for a cluster that k3d-gpu cannot load images into from here.
    pub(super) fn of(cluster: &Connection, abilities: &Abilities) -> Option<Self> {
        if abilities.is_local() {
            let node = abilities.nodes.first()?.id.name.clone();
            return Some(Self::Pod { node, image: abilities.builtin()?.runtime, command: abilities.image_loader()? });
        }
        let name = cluster.name.strip_prefix("k3d-")?;
        let Ok(Some(Existing::K3d(listed))) = Existing::find(name) else { return None };
        listed.require_ours().ok()?;
        // A context of that name may be another machine's cluster.
        let here =
            Connection::of_kubeconfig(&k3d::program::kubeconfig(name).ok()?, Duration::ZERO, Duration::ZERO).ok()?;
        (here.server() == cluster.server()).then(|| Self::K3d(name.into()))
    }

    pub(super) async fn load(&self, cluster: &Connection, archive: &Path, stop: &mut Stop) -> Result<()> {
        let (node, image, command) = match self {
            Self::K3d(name) => return k3d::images::import(name, archive),
            Self::Pod { node, image, command } => (node, image, command),
        };
        let id = kinds::POD.at("kube-system", &format!("k3d-gpu-loader-{}", random_suffix(5)));
        let step = Activity::start("loading the packages' image");
        let outcome = tokio::select! {
            outcome = through_pod(cluster, pod(id.clone(), node, image), command, archive) => outcome,
            _ = stop.received() => Err(Finding::new(Reason::Interrupted, "interrupted; no pool was changed").into()),
        };
        let removed = discard(&cluster.within(CLEAN_UP_WITHIN), &id).await;
        outcome.and(removed)?;
        step.done();
        Ok(())
    }
}

fn pod(id: Id, node: &str, image: &str) -> Object {
    let container = json!({
        "name": "loader",
        "image": image,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", format!("trap 'exit 0' TERM; sleep {} & wait", LONGEST_LOAD.as_secs())],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "node", "mountPath": "/node", "readOnly": true}],
    });
    let spec = json!({
        "nodeName": node,
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": "node", "hostPath": {"path": "/"}}],
    });
    Object::new(id, json!({"spec": spec}))
}

async fn through_pod(cluster: &Connection, pod: Object, command: &[String], archive: &Path) -> Result<()> {
    let id = pod.id.clone();
    match perform(cluster, &Write::create(pod)).await {
        // Our own request, sent twice.
        Ok(_) | Err(ApiError { code: 409, .. }) => {}
        Err(rejection) => bail!(rejection.finding(Reason::WriteFailed, "create the pod that loads images")),
    }
    let watched = id.clone();
    let running = Wait::new("the pod that loads images", vec![Source::one(&id)], move |view| {
        view.read::<Pod>(&watched).map_or(Readiness::Vanished(watched.clone()), health::of_pod)
    });
    let view = running.discreet().met(cluster).await?;
    let handle = Handle::new(view.read::<Pod>(&id).context("the pod that loads images is gone")?.clone(), None);
    let words = Vec::from_iter(["chroot", "/node"].into_iter().chain(command.iter().map(String::as_str)));
    let archive = tokio::fs::File::open(archive).await?;
    let loading =
        feed(cluster, &handle, &words, tokio::io::BufReader::with_capacity(1 << 20, archive), tokio::io::sink());
    let loaded =
        tokio::time::timeout(LONGEST_LOAD, loading).await.context("the node did not finish loading the image")?;
    loaded.context("cannot load the packages' image; check that the disk has room")
}
