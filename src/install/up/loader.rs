//! Reaches the node of a cluster that k3d-gpu made, to load images and to read them.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, empty},
    sync::OnceCell,
};

use crate::{
    api::share,
    apply::{create, delete_own},
    cluster::{abilities::Abilities, existing::Existing, k3d},
    finding::Reason,
    id::Id,
    image::derived::Base,
    k8s::{
        Connection, ContainerExt, Object, PodExt, health, image_reference::in_full, items, kinds, names::random_suffix,
        text,
    },
    sandbox::{handle::Handle, runner::run_script},
    sys::{child::Limit, programs, progress::Activity},
};

/// After this, a pod that a killed run left ends by itself.
const LONGEST_LOAD: Duration = Duration::from_secs(3600);
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(10);

pub(super) enum Loader {
    /// A local node's socket is root's, and so may Docker's be. The cluster's administrator need not be root, and packages
    /// must not be installed as root, whose index settings are not the user's. So a pod runs the node's own ctr.
    Pod(Box<NodePod>),
    K3d(String),
}

pub(super) struct NodePod {
    cluster: Connection,
    pod: Object,
    /// The command line that loads an archive from stdin.
    import: Vec<String>,
    /// It is made when it is first needed.
    is_made: std::cell::Cell<bool>,
    handle: OnceCell<Handle>,
}

impl Loader {
    /// `None` for a cluster that k3d-gpu cannot load images into from here.
    pub(super) fn of(cluster: &Connection, abilities: &Abilities) -> Option<Self> {
        if abilities.is_local() {
            return Self::pod(cluster, abilities, abilities.image_loader()?);
        }
        let import = ["ctr", "--namespace=k8s.io", "images", "import", "-"].map(String::from);
        Self::k3d(cluster).or_else(|| Self::pod(cluster, abilities, import.into()).filter(|_| abilities.is_our_k3d()))
    }

    fn pod(cluster: &Connection, abilities: &Abilities, import: Vec<String>) -> Option<Self> {
        let [node] = &abilities.nodes[..] else { return None };
        let image = abilities.builtin().map(|images| images.runtime).or_else(|| share::image("runtime").ok())?;
        let pod =
            pod(kinds::POD.at("kube-system", &format!("k3d-gpu-loader-{}", random_suffix(5))), &node.id.name, &image);
        Some(Self::Pod(
            NodePod { cluster: cluster.clone(), pod, import, is_made: false.into(), handle: OnceCell::new() }.into(),
        ))
    }

    fn k3d(cluster: &Connection) -> Option<Self> {
        let name = cluster.name.strip_prefix("k3d-")?;
        let Ok(Some(Existing::K3d(listed))) = Existing::find(name) else { return None };
        listed.require_ours().ok()?;
        // A context of that name may be another machine's cluster.
        let here = Connection::of_kubeconfig(
            &k3d::program::kubeconfig(name, Limit::Query).ok()?,
            Duration::ZERO,
            Duration::ZERO,
        )
        .ok()?;
        (here.server() == cluster.server()).then(|| Self::K3d(name.into()))
    }

    pub(super) async fn load(&self, archive: &Path) -> Result<()> {
        let pod = match self {
            Self::K3d(name) => return k3d::images::import(name, archive),
            Self::Pod(pod) => pod,
        };
        let step = Activity::start("loading the image");
        let archive = tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(archive).await?);
        let import = Vec::from_iter(pod.import.iter().map(String::as_str));
        pod.run(&import, archive).await.context("cannot load the image; check that the disk has room")?;
        step.done();
        Ok(())
    }

    async fn ctr(&self, arguments: &[&str]) -> Result<String> {
        match self {
            Self::K3d(name) => programs::output(k3d::images::ctr_in(&format!("k3d-{name}-server-0"))?.args(arguments)),
            Self::Pod(pod) => {
                let ctr = pod.import.iter().map(String::as_str).take_while(|word| *word != "images");
                pod.run(&Vec::from_iter(ctr.chain(arguments.iter().copied())), empty()).await
            }
        }
    }

    /// The image that a sandbox runs, on a node of this `architecture`.
    pub(super) async fn image_of(&self, sandbox: &Handle, architecture: &str) -> Result<Base> {
        let id = sandbox.pod.status_of(&sandbox.container).map(|status| status.image_id.clone());
        let name = sandbox.pod.containers().first().map(|container| in_full(container.image()));
        let listing = self.ctr(&["images", "ls"]).await?;
        let digest_of = |name: &String| {
            let row = listing.lines().find(|row| row.split_whitespace().next() == Some(name))?;
            row.split_whitespace().nth(2)
        };
        let digest =
            id.iter().chain(&name).find_map(digest_of).context("the node does not list the sandbox's image")?;
        let read = async |digest: &str| {
            anyhow::Ok(serde_json::from_str::<Value>(&self.ctr(&["content", "get", digest]).await?)?)
        };
        let mut manifest = read(digest).await?;
        // An index, which may hold another.
        while !items(&manifest["manifests"]).is_empty() {
            let fits = |it: &&Value| it["platform"].is_null() || it["platform"]["architecture"] == architecture;
            let chosen =
                items(&manifest["manifests"]).iter().find(fits).context("the image is not for the node's CPU")?;
            manifest = read(text(&chosen["digest"])).await?;
        }
        Ok(Base { configuration: read(text(&manifest["config"]["digest"])).await?, manifest })
    }

    /// The device and the inode of what a local node has at each path, on a line each.
    pub(super) async fn identities(&self, paths: &[&str]) -> Result<String> {
        let Self::Pod(pod) = self else { anyhow::bail!("the node is not a local one") };
        let script = r#"for path; do stat -c %d:%i "$path" 2>/dev/null || echo; done"#;
        pod.run(&[&["sh", "-c", script, "sh"], paths].concat(), empty()).await
    }

    pub(super) async fn close(&self) -> Result<()> {
        match self {
            Self::Pod(pod) if pod.is_made.get() => delete_own(&pod.cluster.within(CLEAN_UP_WITHIN), &pod.pod.id).await,
            _ => Ok(()),
        }
    }
}

impl NodePod {
    async fn start(&self) -> Result<Handle> {
        let (cluster, id) = (self.cluster.afresh(), &self.pod.id);
        self.is_made.set(true);
        let made = create(&cluster, self.pod.clone()).await;
        made.map_err(|error| error.finding(Reason::WriteFailed, "create the pod that loads images"))?;
        let view = health::pod_ready("the pod that loads images", id.clone()).discreet().met(&cluster).await?;
        Ok(Handle::new(&cluster, view.read::<Pod>(id).context("the pod that loads images is gone")?.clone(), None))
    }

    /// Runs a program of the node's, and returns what it printed.
    async fn run(&self, words: &[&str], stdin: impl AsyncRead + Unpin) -> Result<String> {
        let handle = self.handle.get_or_try_init(|| self.start()).await?;
        let mut stdout = Vec::new();
        let running = run_script(handle, r#"exec chroot /node "$@""#, words, stdin, &mut stdout);
        tokio::time::timeout(LONGEST_LOAD, running).await.context("the node did not finish")??;
        Ok(String::from_utf8_lossy(&stdout).into_owned())
    }
}

fn pod(id: Id, node: &str, image: &str) -> Object {
    let container = json!({
        "name": "loader",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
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
